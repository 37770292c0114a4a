#include "profile/holder_stacks.h"

static bool passes_through(const struct call_tree *tree, uint32_t leaf, uint32_t node)
{
	while (leaf > node)
		leaf = tree->nodes.items[leaf].parent;
	return leaf == node;
}

static int compare_holders(const void *left, const void *right)
{
	const struct stack_holder *a = left, *b = right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes)
		       ?: (a->step > b->step) - (a->step < b->step);
}

struct root_sums {
	stack_holders roots;
	struct map bytes_of_step, index_of_root;
};

static void add_to_root(struct root_sums *sums, const struct holders *holders,
			const struct held_stack *held)
{
	struct map_slot *slot =
		map_slot(&sums->index_of_root, holders_root_of(holders, held->holder));

	if (!slot->value) {
		vec_push(&sums->roots, {held->holder});
		slot->value = sums->roots.count;
	}

	struct stack_holder *root = &sums->roots.items[slot->value - 1];
	uint64_t in_step = map_slot(&sums->bytes_of_step, held->holder)->value += held->bytes;

	root->bytes += held->bytes;
	root->blocks += held->blocks;
	if (in_step > map_slot(&sums->bytes_of_step, root->step)->value)
		root->step = held->holder;
}

static bool is_chosen(const struct call_tree *tree, uint32_t leaf, struct stack_choice choice)
{
	return choice.with_callees ? passes_through(tree, leaf, choice.node)
				   : blame_key(choice.blame, leaf, choice.by) ==
					     blame_key(choice.blame, choice.node, choice.by);
}

stack_holders holders_of_stacks(const struct profile *profile, const struct call_graph *graph,
				struct stack_choice choice)
{
	const struct holders *holders = &profile->holders;
	struct root_sums sums = {0};

	if (choice.with_callees || choice.blame) {
		vec_for_each (held, &holders->stacks)
			if (is_chosen(&graph->tree, graph->nodes[held->stack], choice))
				add_to_root(&sums, holders, held);
	} else if (graph->first_held) {
		for (uint32_t at = graph->first_held[choice.node]; at;
		     at = graph->next_held[at - 1])
			add_to_root(&sums, holders, &holders->stacks.items[at - 1]);
	}
	map_free(&sums.bytes_of_step);
	map_free(&sums.index_of_root);
	if (sums.roots.count)
		qsort(sums.roots.items, sums.roots.count, sizeof(*sums.roots.items),
		      compare_holders);
	return sums.roots;
}

struct holder_location {
	struct trace_location location;
	struct trace_frame frame;
	const struct holder *holder;
};

static struct trace_location *new_location(const struct holder *holder)
{
	struct holder_location *made = xmalloc(sizeof(*made));

	*made = (struct holder_location){
		{holder->location ? holder->location->module : "[root]", .frames = &made->frame,
		 .frame_count = 1},
		{holder->name, holder->frame ? holder->frame->file : NULL,
		 holder->frame ? holder->frame->line : 0},
		holder,
	};
	return &made->location;
}

const struct holder *holder_of_location(const struct trace_location *location)
{
	return ((const struct holder_location *)location)->holder;
}

struct holder_paths *holder_paths_new(const struct profile *profile, bool only_roots)
{
	struct holder_paths *paths = xmalloc(sizeof(*paths));
	struct trace_names *names = &paths->names;

	trace_names_init(names);
	paths->profile = *profile;
	paths->profile.names = paths->profile.recorded_names = names;
	paths->profile.holders = (struct holders){0};
	memset(&paths->profile.stacks, 0, sizeof(paths->profile.stacks));
	memset(&paths->profile.stack_variances, 0, sizeof(paths->profile.stack_variances));
	for (uint32_t step = HOLDERS_TOP + 1; step < profile->holders.steps.count; step++) {
		const struct holder *holder = holder_at(&profile->holders, step);
		uint32_t caller =
			holder->parent ? TRACE_STACK_CUT + holder->parent : TRACE_STACK_ROOT;

		vec_push(&names->locations, new_location(holder));
		vec_push(&names->stacks, {caller, step, trace_stack(names, caller).depth + 1});
		vec_push(&paths->profile.stacks,
			 {.costs.of[METRIC_HELD] = !only_roots      ? holder->own_bytes
						   : holder->parent ? 0
								    : holder->bytes,
			  .stack = TRACE_STACK_CUT + step,
			  .thread = NO_THREAD});
		vec_push(&paths->profile.stack_variances, {0});
	}
	return paths;
}

void holder_paths_free(struct holder_paths **paths)
{
	if (!*paths)
		return;
	vec_free(&(*paths)->profile.stacks);
	vec_free(&(*paths)->profile.stack_variances);
	trace_names_free(&(*paths)->names);
	free(*paths);
}
