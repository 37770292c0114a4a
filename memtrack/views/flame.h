// A standalone SVG flame graph, which is drawn in full without its script. It grows downwards, so
// that a few deep stacks do not push the wide frames off the first screen.
#pragma once

#include "profile/call_tree.h"

// Each array has an inclusive cost for each node of the tree.
struct flame {
	const struct call_tree *tree;
	const uint64_t *widths;
	const uint64_t *base, *head; // for a differential graph; otherwise NULL
	enum unit unit;
	const char *title, *subtitle;
	const char *warning; // shown instead of the subtitle; or NULL
};

void flame_write(FILE *out, const struct flame *flame);
