#include "profile/growth_source.h"

struct line_gain {
	uint64_t bytes, most_of_a_stack;
	uint32_t node;
};

// A common caller may be a whole function, which one of its lines stands for.
static bool is_below(const struct call_tree *tree, uint32_t leaf, const struct call_node *caller)
{
	call_tree_for_each_caller (node, tree, leaf)
		if (node->parent == caller->parent)
			return node->function == caller->function;
	return false;
}

// From the first quarter of what was judged, to leave out what a stack set up at the start.
static uint64_t gain_of(const struct trail *trail, size_t last)
{
	struct full_trail full;

	trail_expand(trail, &full);
	return full.live[last] - MIN(full.live[last], full.live[last / 4]);
}

uint32_t growth_source(struct blame *blame, const struct call_graph *graph,
		       const struct growth *growth, const struct growing_stack *caller)
{
	const struct life *life = caller->life;
	size_t last = MIN((caller->until_ns - MIN(caller->until_ns, life->scale.start_ns + 1)) /
				  life->scale.step_ns,
			  life_find_ends(life).last);
	CLEANUP(map_free) struct map listed = {0};
	CLEANUP(map_free) struct map index_of_line = {0};
	AUTO_FREE struct line_gain *lines = xcalloc(life->trails.count + 1, sizeof(*lines));
	const struct line_gain *best = lines; // the first stays empty
	uint64_t all = 0;

	vec_for_each (stack, &growth->stacks)
		if (stack->stacks == 1)
			map_slot(&listed, stack->node + 1ULL);
	for (size_t i = LIFE_TOTALS; i < life->trails.count; i++) {
		uint32_t leaf = graph->nodes[life->trails.items[i].stack];

		if (map_find(&listed, leaf + 1ULL) ||
		    !is_below(&graph->tree, leaf, &graph->tree.nodes.items[caller->node]))
			continue;

		uint64_t gain = gain_of(&life->trails.items[i].trail, last);
		struct map_slot *slot =
			map_slot(&index_of_line, blame_key(blame, leaf, BLAME_LINE));
		struct line_gain *line = &lines[slot->value = slot->value ?: i];

		all += gain;
		line->bytes += gain;
		if (gain > line->most_of_a_stack)
			*line = (struct line_gain){line->bytes, gain, leaf};
		best = line->bytes > best->bytes ? line : best;
	}
	return best->bytes >= all - all / 4 ? best->node : CALL_ROOT;
}
