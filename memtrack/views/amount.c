#include "views/amount.h"

#include <inttypes.h>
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

static struct amount scaled(uint64_t value, double step, const char *const *units)
{
	double number = (double)value;

	if (number < step)
		return format("%" PRIu64 " %s", value, *units);
	for (; number >= step - 0.5 && units[1]; units++)
		number /= step;
	return format("%.*f %s", (number < 9.995) + (number < 99.95), number, *units);
}

struct amount amount(uint64_t value, enum unit unit)
{
	static const char *const sizes[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", NULL};
	static const char *const times[] = {"ns", "us", "ms", "s", NULL};

	if (unit == UNIT_BYTES)
		return scaled(value, 1024, sizes);
	if (unit == UNIT_NANOSECONDS)
		return value ? scaled(value, 1000, times) : format("0 s");
	return with_separators(value);
}

struct amount amount_change(uint64_t base, uint64_t head, enum unit unit)
{
	if (base == head)
		return format("0");
	return format("%c%s", head > base ? '+' : '-',
		      amount(MAX(base, head) - MIN(base, head), unit).text);
}

struct amount amount_relative_change(uint64_t base, uint64_t head)
{
	if (base == head)
		return format("0%%");
	if (!base)
		return format("new");
	return format("%+.1f%%", 100 * ((double)head - (double)base) / (double)base);
}

struct amount amount_percent(uint64_t part, uint64_t whole)
{
	return format("%.1f%%", whole ? 100 * (double)part / (double)whole : 0);
}

struct amount amount_of(uint64_t count, const char *noun)
{
	const char *ending = noun[strlen(noun) - 1] == 's' ? "es" : "s";

	return format("%s %s%s", with_separators(count).text, noun, count == 1 ? "" : ending);
}
