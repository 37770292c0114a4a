// The options that all views share. A view does not report write errors; its caller checks the
// stream afterwards.
#pragma once

#include "profile/metric.h"

struct view {
	FILE *out;
	bool markdown, color;
	enum metric metric;
	bool metric_was_chosen; // rather than the trace's default
	size_t top;             // rows in each list
	bool top_was_chosen;
	bool full;         // report: every table
	size_t table_rows; // if not 0, what there is room for
	size_t frames;     // the same for a stack, inlined frames included
	size_t lines_used; // report: of its 50, by what else the command prints
	bool depth_was_chosen;
	size_t depth;      // frames of each stack, in text
	bool physical;     // codspeed: add RSS and process events
	bool without_heap; // codspeed: leave allocations out
};

// A row of a table takes less room than a stack, so by default there are more of them.
static inline size_t view_table_rows(const struct view *view)
{
	return view->table_rows ?: view->top_was_chosen ? view->top : 10;
}
