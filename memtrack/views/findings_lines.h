// What the findings of a report share: the outline so far, and the sentences that name lines.
#pragma once

#include "views/evidence.h"

enum {
	MOST_LINES_NAMED = 3 // for one finding
};

struct findings {
	struct evidence *evidence;
	struct document *document;
	const struct profile *profile;
	struct outline outline;
	struct map named_lines;
	struct whereabouts just_named; // by the same finding, so it need not be named again
};

#define TEXT(...) document_format(findings->document, __VA_ARGS__)

void findings_say(struct findings *findings, enum tone tone, bool is_spare, const char *text);
size_t findings_most_entries(const struct findings *findings);
void findings_add_section(struct findings *findings, struct section section);
// Adds the section of a metric's top stacks.
void findings_add_stacks(struct findings *findings, enum metric metric);
const char *findings_figure(struct findings *findings, wide value, enum metric metric);
wide findings_total_of(const struct findings *findings, enum metric metric);
// The line and the process, which count as named from then on.
const char *findings_place_of(struct findings *findings, uint32_t node, bool is_only_caller,
			      struct whereabouts where);
const char *findings_place_of_culprit(struct findings *findings, const struct culprit *culprit);
const char *findings_share_of(struct findings *findings, const struct culprit *culprit,
			      enum metric metric, wide whole);
// "SHARE was allocated at ...".
const char *findings_share_clause(struct findings *findings, const struct culprit *culprit,
				  enum metric metric, const char *share);
bool findings_is_own(struct findings *findings, const struct culprit *culprit);
// Whether an estimate is within two errors of zero.
bool findings_is_noise(const struct findings *findings, wide cost, double variance);
// A few samples could have fallen on any line.
bool findings_is_chance(const struct findings *findings, const struct culprit *culprit,
			enum metric metric);
// Finishes a statement about a metric's total with the lines that most of it comes from.
void findings_say_lines(struct findings *findings, enum tone tone, const char *statement,
			enum metric metric);
