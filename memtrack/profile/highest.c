#include "profile/highest.h"

static void grow(struct highest *highest)
{
	struct highest old = *highest;

	highest->leaves = MAX(2 * old.leaves, 1);
	highest->nodes = xcalloc(2 * highest->leaves, sizeof(*highest->nodes));
	for (size_t index = 0; index < old.leaves; index++)
		highest_set(highest, index, old.nodes[old.leaves + index]);
	highest_free(&old);
}

uint64_t highest_set(struct highest *highest, size_t index, uint64_t value)
{
	while (index >= highest->leaves)
		grow(highest);

	uint64_t *nodes = highest->nodes;
	size_t node = highest->leaves + index;

	for (nodes[node] = value; node > 1; node /= 2)
		nodes[node / 2] = MAX(nodes[node], nodes[node ^ 1]);
	return nodes[1];
}

void highest_free(struct highest *highest)
{
	free(highest->nodes);
}
