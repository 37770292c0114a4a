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

stack_holders holders_of_node(const struct profile *profile, const struct call_graph *graph,
			      uint32_t node)
{
	const struct holders *holders = &profile->holders;
	struct map bytes_of_step = {0}, index_of_root = {0};
	stack_holders found = {0};

	for (int with_callees = 0; with_callees < 2 && !found.count; with_callees++) {
		vec_for_each (held, &holders->stacks) {
			uint32_t leaf = graph->nodes[held->stack];

			if (with_callees ? !passes_through(&graph->tree, leaf, node) : leaf != node)
				continue;

			struct map_slot *slot =
				map_slot(&index_of_root, holders_root_of(holders, held->holder));

			if (!slot->value) {
				vec_push(&found, {held->holder});
				slot->value = found.count;
			}

			struct stack_holder *root = &found.items[slot->value - 1];
			uint64_t in_step = map_slot(&bytes_of_step, held->holder)->value +=
				held->bytes;

			root->bytes += held->bytes;
			root->blocks += held->blocks;
			if (in_step > map_slot(&bytes_of_step, root->step)->value)
				root->step = held->holder;
		}
	}
	map_free(&bytes_of_step);
	map_free(&index_of_root);
	if (found.count)
		qsort(found.items, found.count, sizeof(*found.items), compare_holders);
	return found;
}

static struct trace_location *new_location(const struct holder *holder)
{
	struct trace_location *location = xmalloc(sizeof(*location) + sizeof(struct trace_frame));
	struct trace_frame *frame = (struct trace_frame *)(location + 1);

	*frame = (struct trace_frame){holder->name, holder->frame ? holder->frame->file : NULL,
				      holder->frame ? holder->frame->line : 0};
	*location = (struct trace_location){holder->location ? holder->location->module : "[root]",
					    .frames = frame, .frame_count = 1};
	return location;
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
