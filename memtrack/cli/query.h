// What report, export and diff share: the flags that choose what is counted and how it is shown.
#pragma once

#include "cli/flags.h"
#include "cli/output.h"
#include "profile/replay.h"
#include "profile/selection.h"
#include "profile/suppressions.h"
#include "views/view.h"

#define NOT_GIVEN UINT32_MAX

struct query {
	const char *output_path, *metric_name;
	word_list suppression_paths, hidden;
	uint32_t top, depth;
	bool fold, no_fold;
	struct debug_search debug_search;

	struct filter filter;
	struct suppressions suppressions;
	struct fold_rules fold_rules;
	struct output output;
	struct view view;
};

#define QUERY_DEFAULTS {.top = NOT_GIVEN, .depth = NOT_GIVEN}

// clang-format off
#define QUERY_FLAGS(query) \
	{"output", 'o', .text = &(query).output_path}, \
	{"metric", .text = &(query).metric_name}, \
	{"region", .text = &(query).filter.region}, \
	{"process", .text = &(query).filter.process}, \
	{"module", .text = &(query).filter.module}, \
	{"function", .text = &(query).filter.function}, \
	{"min-size", .size = &(query).filter.min_size}, \
	{"max-size", .size = &(query).filter.max_size}, \
	{"min-age", .duration_ns = &(query).filter.min_age_ns}, \
	{"max-age", .duration_ns = &(query).filter.max_age_ns}, \
	{"at", .text = &(query).filter.times.at}, \
	{"from", .text = &(query).filter.times.from}, \
	{"to", .text = &(query).filter.times.to}, \
	{"suppressions", .list = &(query).suppression_paths}, \
	QUERY_FOLD_FLAGS(query)

#define QUERY_FOLD_FLAGS(query) \
	{"fold", .is_set = &(query).fold}, \
	{"no-fold", .is_set = &(query).no_fold}, \
	{"hide", .list = &(query).hidden}, \
	{"debug-dir", .list = &(query).debug_search.folders}, \
	{"debuginfod", .is_set = &(query).debug_search.use_debuginfod}

// Pids and tids differ between recordings, so diff has no use for them.
#define QUERY_ID_FLAGS(query) \
	{"pid", .number = &(query).filter.pid}, \
	{"tid", .number = &(query).filter.tid}

#define QUERY_LIST_FLAGS(query) \
	{"top", .number = &(query).top}, \
	{"depth", .number = &(query).depth}
// clang-format on

#define QUERY_HELP                                                                                 \
	"  -o, --output FILE    write to FILE rather than stdout\n"                                \
	"  --metric M           peak, leaked, live, growth, allocated, count or temporary; "       \
	"where\n"                                                                                  \
	"                       recorded, also held, unreachable, resident, pinned, mapped or\n"   \
	"                       samples\n"                                                         \
	"  --at TIME            what was live then: 90, 1.5m, 250ms, or -10s from the end\n"       \
	"  --from TIME          count only what happens after this\n"                              \
	"  --to TIME            and up to this\n"                                                  \
	"  --region NAME        count only what happens in a region\n"                             \
	"  --process NAME       only processes that run this program\n"                            \
	"  --module NAME        only stacks with a frame in this program or library\n"             \
	"  --function TEXT      only stacks with a function whose name holds TEXT\n"               \
	"  --min-size SIZE      only blocks of at least this size\n"                               \
	"  --max-size SIZE      or of at most this size\n"                                         \
	"  --min-age TIME       only blocks that live at least this long\n"                        \
	"  --max-age TIME       or at most this long\n"                                            \
	"  --suppressions FILE  hide the leaks that match its leak:PATTERN "                       \
	"lines\n" QUERY_FOLD_HELP

#define QUERY_FOLD_HELP                                                                            \
	"  --hide REGEX         fold matching functions, files or modules into their callers\n"    \
	"  --fold               fold standard libraries' frames, as views for people do anyway\n"  \
	"  --no-fold            show them, and whole template arguments\n"                         \
	"  --debug-dir DIR      take missing names from the debug files in DIR, by build id\n"     \
	"  --debuginfod         fetch those files from DEBUGINFOD_URLS\n"

#define QUERY_ID_HELP                                                                              \
	"  --pid PID            only this process\n"                                               \
	"  --tid TID            only this thread\n"

#define QUERY_LIST_HELP                                                                            \
	"  --top N              entries in each list; 0 for all\n"                                 \
	"  --depth N            frames of each stack in text, inlined ones aside (8); 0 for all\n"

// Each of these logs the cause when it fails.

// Checks the flags, loads the suppressions and opens the output. Views for people fold frames
// unless told otherwise.
bool query_prepare(struct query *query, size_t default_top, bool is_for_people);
// The part of that which `top` needs.
bool query_prepare_folding(struct query *query, bool is_for_people);
// Whether the output's name ends like this, in any case.
bool query_output_ends_with(const struct query *query, const char *extension);
// Opens a trace. The first one settles the metric if none was chosen; each must have it.
struct replay *query_open(struct query *query, const char *path);

void query_free(struct query *query);
#define AUTO_QUERY CLEANUP(query_free)

// For output that has no place for it: says on stderr what the trace is missing.
void warn_of_gaps(const struct profile *profile);
