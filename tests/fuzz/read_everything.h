// Takes a trace's bytes through the reader, the ledger, the call tree and the reports.
#pragma once

#include "fuzz.h"
#include "profile/replay.h"
#include "views/report.h"

// The flame graph is linked with the diff's views, but never drawn here.
const char asset_flame_js[] = "";

static inline void read_everything(const void *bytes, size_t size)
{
	static const struct fold_rules folds = {.folds_runtime = true};
	static const struct filter everything = {.fold_rules = &folds, .keeps_lives = true};
	struct trace_reader *reader =
		size ? trace_reader_new(fmemopen((void *)bytes, size, "r"), "input") : NULL;

	if (!reader)
		return;

	AUTO_REPLAY struct replay *replay = replay_new(reader, "input", &everything);
	AUTO_FCLOSE FILE *out = fopen("/dev/null", "w");
	const struct profile *profile = replay_finish(replay);
	struct view view = {.out = out, .top = 3, .depth = 8};
	struct costs sum = {0};

	// However odd the events, the stacks add up to the totals.
	vec_for_each (stack, &profile->stacks)
		costs_add(&sum, &stack->costs);
	REQUIRE(!memcmp(&sum, &profile->totals.costs, sizeof(sum)));
	report_write(&view, profile);
	view.full = true;
	report_write(&view, profile);
	report_write_json(&view, profile, NULL, (struct rules){0});
}
