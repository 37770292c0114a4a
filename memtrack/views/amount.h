// Formats sizes, counts and times for people. Each function returns its text in a struct, by value,
// so a call can be an argument of printf and nothing has to be freed.
#pragma once

#include "profile/metric.h"

struct amount {
	char text[48];
};

// "1.50 MiB", "-12,345" or "20.0 ms".
struct amount amount(wide value, enum unit unit);
// As above, but growth always has its sign.
struct amount amount_in(wide value, enum metric metric);
// "1.50 MiB/s".
struct amount amount_rate(double per_second, enum unit unit);
// A plus-minus sign and the standard error that belongs to a variance.
struct amount amount_error(double variance, enum unit unit);
// "+1.50 MiB", "-3" or "0".
struct amount amount_change(wide base, wide head, enum unit unit);
// "+12.5%", "0%", or "new" for growth from zero.
struct amount amount_relative_change(wide base, wide head);
struct amount amount_percent(wide part, wide whole);
// "1 allocation" or "1,200 allocations".
struct amount amount_of(uint64_t count, const char *noun);

#define BYTES(value) amount(value, UNIT_BYTES).text
#define COUNT(value) amount(value, UNIT_COUNT).text
#define DURATION(value) amount(value, UNIT_NANOSECONDS).text
