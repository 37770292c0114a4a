// The `--fail-on` rules of `memtrack diff` and `memtrack report`.
#pragma once

#include "profile/diff.h"

struct ruling {
	bool fails;
	bool is_within_noise; // it passes only because what meets it does not stand out
	double margin;        // growth below this would not stand out
	// It tests a peak that depends on how threads happen to overlap, with nothing to show how
	// much that varies.
	bool lacks_runs;
	bool is_spared;   // it passes only because of that
	bool lacks_names; // it tests each stack, and some cannot be told apart
};

struct subject gate_subject(size_t subject);
bool gate_parse_rule(struct threshold *rule, const char *text, bool is_budget);
// Whether the rule can be judged at all. Logs why not.
bool gate_can_judge(const struct diff *diff, const struct threshold *rule);
struct ruling gate_judge(const struct diff *diff, const struct threshold *rule);
// Whether a function's share grew by the rule's amount, noise aside.
bool share_exceeds(const struct share_change *share, const struct threshold *rule);
