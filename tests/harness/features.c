#include "harness/features.h"

const char features_known[] =
	"events totals leaks leak-check holders sampling resident lines inlines inline-scopes "
	"entry cfi "
	"deep-stacks frame-limit debug-dir perf-map children attach static-program "
	"static-allocator musl regions allocator-api own-functions rss rmap rmap-addresses mmap";

const char *features_unknown(const char *list)
{
	const struct words *words = words_split(list);

	vec_for_each (word, words)
		if (!text_lists(features_known, *word))
			return *word;
	return NULL;
}
