#include "profile/failures.h"

static int latest_first(const void *left, const void *right)
{
	const struct failure *a = left, *b = right;

	return (a->last_ns < b->last_ns) - (a->last_ns > b->last_ns);
}

struct failure_list failure_list_new(const struct profile *profile)
{
	struct failure_list list = {.count = profile->failures.count};

	if (!list.count)
		return list;
	list.failures = xcalloc(list.count, sizeof(*list.failures));
	list.nodes = xcalloc(list.count, sizeof(*list.nodes));
	memcpy(list.failures, profile->failures.items, list.count * sizeof(*list.failures));
	qsort(list.failures, list.count, sizeof(*list.failures), latest_first);
	for (size_t i = 0; i < list.count; i++)
		list.nodes[i] = list.failures[i].stack;
	call_tree_init(&list.tree, MERGE_BY_LINE);
	call_tree_add_stacks(&list.tree, profile->names, list.nodes, list.count);
	return list;
}

void failure_list_free(struct failure_list *list)
{
	free(list->failures);
	free(list->nodes);
	call_tree_free(&list->tree);
}
