#include "util/quantity.h"

#include <ctype.h>
#include <string.h>

#define DIGITS "0123456789"
#define KIB 1024ULL

struct named_unit {
	const char *names; // separated by spaces
	uint64_t multiplier;
};

static const struct named_unit durations[] = {
	{"ns nsec", 1},
	{"us usec \xc2\xb5s \xce\xbcs", 1000},
	{"ms msec millisecond milliseconds", NS_PER_MS},
	{"s sec secs second seconds", NS_PER_SECOND},
	{"m min mins minute minutes", 60 * NS_PER_SECOND},
	{"h hr hrs hour hours", 3600 * NS_PER_SECOND},
	{"d day days", 86400 * NS_PER_SECOND},
	{0},
};

static const struct named_unit sizes[] = {
	{"b byte bytes", 1},     {"k ki kib", KIB},
	{"m mi mib", KIB << 10}, {"g gi gib", KIB << 20},
	{"t ti tib", KIB << 30}, {"kb", 1000},
	{"mb", 1000000},         {"gb", 1000000000},
	{"tb", 1000000000000},   {0},
};

static uint64_t find_unit(const struct named_unit *unit, const char *name, size_t length)
{
	for (; unit->names; unit++) {
		for (const char *known = unit->names; *known; known += strspn(known, " ")) {
			size_t known_length = strcspn(known, " ");

			if (known_length == length && !strncasecmp(known, name, length))
				return unit->multiplier;
			known += known_length;
		}
	}
	return 0;
}

uint64_t duration_unit_ns(const char *name, size_t length)
{
	return find_unit(durations, name, length);
}

uint64_t size_unit_bytes(const char *name, size_t length)
{
	return find_unit(sizes, name, length);
}

// Text that was copied from a page or saved on Windows brings no-break spaces and returns along.
static const char *skip_blanks(const char *text)
{
	while (isspace((unsigned char)*text) || !strncmp(text, "\xc2\xa0", 2))
		text += *text == '\xc2' ? 2 : 1;
	return text;
}

// Takes a decimal number and the blanks around it.
static bool take_number(const char **text, long double *number)
{
	const char *start = skip_blanks(*text);
	char *end;

	*number = strtold(start, &end);
	*text = skip_blanks(end);
	return end > start && strchr(DIGITS "+.", *start) &&
	       strspn(start, DIGITS "+-.eE") >= (size_t)(end - start);
}

// Takes a unit's name and the blanks after it, and returns its multiplier.
static uint64_t take_unit(const char **text, const struct named_unit *units)
{
	const char *name = *text, *end = name;

	while (*end && !strchr(DIGITS ".", *end) && skip_blanks(end) == end)
		end++;
	*text = skip_blanks(end);
	return find_unit(units, name, (size_t)(end - name));
}

static bool round_into(long double number, uint64_t *result)
{
	if (!(number < 0x1p63L))
		return false;
	*result = (uint64_t)(number + 0.5L);
	return true;
}

// Seconds, M:SS or H:MM:SS.
static bool parse_clock(const char *text, uint64_t *ns)
{
	long double seconds = 0, field;

	for (int fields = 0; fields < 3 && take_number(&text, &field); fields++) {
		if (fields && field >= 60)
			return false;
		seconds = seconds * 60 + field;
		if (!*text)
			return round_into(seconds * NS_PER_SECOND, ns);
		if (*text++ != ':')
			return false;
	}
	return false;
}

bool duration_parse(const char *text, uint64_t *ns)
{
	long double total = 0, number;

	if (parse_clock(text, ns))
		return true;
	// Each unit must be smaller than the one before it.
	for (uint64_t previous = UINT64_MAX; take_number(&text, &number);) {
		uint64_t unit = take_unit(&text, durations);

		if (!unit || unit >= previous)
			return false;
		total += number * (previous = unit);
		if (!*text)
			return round_into(total, ns);
	}
	return false;
}

bool size_parse(const char *text, uint64_t *bytes)
{
	long double number;

	if (!take_number(&text, &number))
		return false;

	uint64_t unit = *text ? take_unit(&text, sizes) : 1;

	// A fraction of a byte is more likely a forgotten unit.
	return unit && !*text && round_into(number * unit, bytes) && (unit > 1 || *bytes == number);
}
