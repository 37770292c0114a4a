// Numbers as people read them. Each result is a value, so that it can be an argument of printf.
#pragma once

#include "profile/metric.h"

struct amount {
	char text[48];
};

// "1.50 MiB", "12,345" or "20.0 ms".
struct amount amount(uint64_t value, enum unit unit);
// "+1.50 MiB", "-3" or "0".
struct amount amount_change(uint64_t base, uint64_t head, enum unit unit);
// "+12.5%", "0%", or "new" for growth from zero.
struct amount amount_relative_change(uint64_t base, uint64_t head);
struct amount amount_percent(uint64_t part, uint64_t whole);
// "1 allocation" or "1,200 allocations".
struct amount amount_of(uint64_t count, const char *noun);

#define BYTES(value) amount(value, UNIT_BYTES).text
#define COUNT(value) amount(value, UNIT_COUNT).text
#define DURATION(value) amount(value, UNIT_NANOSECONDS).text
