// A `--fail-on` rule, such as `peak>=1MiB`, `count>5%` or `self>=3pp`. Amounts are kept as exact
// fractions, so a change that is just at a threshold falls on the side that the rule names.
#pragma once

#include "profile/metric.h"

// Something that a command's rules may test.
struct subject {
	const char *name;
	enum unit unit;
};

// What a rule tests: a total, or each of these by itself, as in `stack:leaked>0`.
enum scope {
	SCOPE_TOTAL,
	SCOPE_STACK,
	SCOPE_REGION
};

struct threshold {
	const char *text;
	enum scope scope;
	size_t subject;         // an index
	bool or_equal;          // >= rather than >
	bool relative;          // in percent of the base
	uint64_t digits, scale; // the number is digits / scale
	uint64_t multiplier;    // of its unit
};

struct rules {
	const struct threshold *items;
	size_t count;
};

// Logs the cause and an example on failure. The threshold borrows `text`.
bool threshold_parse(struct threshold *threshold, const char *text, const struct subject *subjects,
		     size_t subject_count);
// The same for a rule that may start with a scope and a colon.
bool threshold_parse_scoped(struct threshold *threshold, const char *text,
			    const struct subject *subjects, size_t subject_count);
// Whether going from base to head trips the rule. Not for UNIT_SHARE.
bool threshold_trips(const struct threshold *threshold, wide base, wide head);
// For UNIT_SHARE: the same for a growth in percentage points.
bool threshold_trips_points(const struct threshold *threshold, double points);
