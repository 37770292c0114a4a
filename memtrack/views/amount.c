#include "views/amount.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

static PRINTF_LIKE(1) struct amount format(const char *pattern, ...)
{
	struct amount result;
	va_list args;

	va_start(args, pattern);
	vsnprintf(result.text, sizeof(result.text), pattern, args);
	va_end(args);
	return result;
}

static struct amount with_separators(uint64_t value)
{
	if (value < 1000)
		return format("%" PRIu64, value);
	return format("%s,%03" PRIu64, with_separators(value / 1000).text, value % 1000);
}

static struct amount with_three_digits(double number, const char *unit)
{
	return format("%.*f %s", (number < 9.995) + (number < 99.95), number, unit);
}

static struct amount scaled(uint64_t value, double step, const char *const *units)
{
	double number = (double)value;

	if (number < step)
		return format("%" PRIu64 " %s", value, *units);
	for (; number >= step - 0.5 && units[1]; units++)
		number /= step;
	return with_three_digits(number, *units);
}

static struct amount long_time(double minutes)
{
	if (minutes < 120)
		return with_three_digits(minutes, "min");
	return minutes < 48 * 60 ? with_three_digits(minutes / 60, "h")
				 : with_three_digits(minutes / 60 / 24, "days");
}

struct amount amount(wide value, enum unit unit)
{
	static const char *const sizes[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", NULL};
	static const char *const times[] = {"ns", "us", "ms", "s", NULL};

	if (value < 0)
		return format("-%s", amount(-value, unit).text);
	if (unit == UNIT_BYTES)
		return scaled((uint64_t)value, 1024, sizes);
	if (unit == UNIT_NANOSECONDS && value >= 1000 * (wide)NS_PER_SECOND)
		return long_time((double)value / NS_PER_SECOND / 60);
	if (unit == UNIT_NANOSECONDS)
		return value ? scaled((uint64_t)value, 1000, times) : format("0 s");
	return with_separators((uint64_t)value);
}

struct amount amount_in(wide value, enum metric metric)
{
	return format("%s%s", metric == METRIC_GROWTH && value > 0 ? "+" : "",
		      amount(value, metrics[metric].unit).text);
}

static struct amount rounded(double value, enum unit unit)
{
	return amount(llround(fmax(fmin(value, 0x1p62), -0x1p62)), unit);
}

struct amount amount_rate(double per_second, enum unit unit)
{
	if (per_second && per_second < 0.995)
		return format("%.2f%s/s", per_second, unit == UNIT_BYTES ? " B" : "");
	return format("%s/s", rounded(per_second, unit).text);
}

struct amount amount_error(double variance, enum unit unit)
{
	return format("\xc2\xb1 %s", rounded(sqrt(variance), unit).text);
}

struct amount amount_change(wide base, wide head, enum unit unit)
{
	if (base == head)
		return format("0");
	return format("%s%s", head > base ? "+" : "", amount(head - base, unit).text);
}

struct amount amount_relative_change(wide base, wide head)
{
	if (base == head)
		return format("0%%");
	if (!base)
		return format("new");
	return format("%+.1f%%", 100 * (double)(head - base) / fabs((double)base));
}

struct amount amount_percent(wide part, wide whole)
{
	return format("%.1f%%", whole ? 100 * (double)part / (double)whole : 0);
}

struct amount amount_of(uint64_t count, const char *noun)
{
	const char *ending = noun[strlen(noun) - 1] == 's' ? "es" : "s";

	return format("%s %s%s", with_separators(count).text, noun, count == 1 ? "" : ending);
}
