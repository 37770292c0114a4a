// The output of `memtrack ab`.
#pragma once

#include "profile/rounds.h"
#include "views/view.h"

struct ab_result {
	const char *commands[SIDES];
	const struct round *rounds;
	size_t round_count;
	struct comparison comparisons[MEASURE_KINDS];
	struct rules rules;
};

typedef void ab_writer(const struct view *view, const struct ab_result *result);

ab_writer ab_write; // as text or Markdown
ab_writer ab_write_json;
ab_writer ab_write_tsv;

static inline bool ab_trips(const struct ab_result *result, const struct threshold *rule)
{
	return comparison_trips(&result->comparisons[rule->subject], rule);
}

bool ab_failed(const struct ab_result *result);
