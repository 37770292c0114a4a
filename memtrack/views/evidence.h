// The lists of stacks in a report.
#pragma once

#include "profile/blame.h"
#include "profile/failures.h"
#include "profile/growing.h"
#include "views/outline.h"

// What a report is made from.
struct evidence {
	struct document *document;
	const struct profile *profile;
	struct call_graph graph;
	struct blame *blame;
	struct growth growth;
	uint32_t *growth_sources; // beside its stacks; see growth_source.h
	struct failure_list failures;
	bool has_stacks;
};

void evidence_init(struct evidence *evidence, struct document *document,
		   const struct profile *profile);
void evidence_free(struct evidence *evidence);

// These have at most `count` entries. Unless every stack is asked for, those that are charged to
// one line and caller make one entry.
struct section evidence_by_metric(struct evidence *evidence, enum metric metric, size_t count);
struct section evidence_of_growth(struct evidence *evidence, enum growth_kind kind, size_t count);
struct section evidence_of_failures(struct evidence *evidence, size_t count);

// The entry for one of the culprits of a metric.
struct entry evidence_entry(struct evidence *evidence, const struct culprit *culprit,
			    enum metric metric, wide whole);

// Growing stacks, added up as `by` says. The fastest stands for each sum.
struct growing_sum {
	struct growing_stack sum;
	size_t members;
};

typedef VEC(struct growing_sum) growing_sums;

// Fastest first. The caller frees them.
growing_sums evidence_sum_growth(struct evidence *evidence, enum growth_kind kind,
				 enum blame_by by);
