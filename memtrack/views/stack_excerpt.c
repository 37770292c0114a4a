#include "views/stack_excerpt.h"

#include "trace/runtime_frames.h"

// Returns 1 if the frame exists and was not shown before.
static size_t show(struct stack_excerpt *excerpt, size_t index)
{
	return index < excerpt->frames.count && !TAKE(excerpt->frames.items[index].is_shown, true);
}

static size_t index_of(const struct stack_excerpt *excerpt, uint32_t node)
{
	size_t index = 0;

	while (index < excerpt->frames.count && excerpt->frames.items[index].node != node)
		index++;
	return index;
}

// Layers of inlined wrappers do not count: they would fill the room before any caller.
static void show_to_depth(struct stack_excerpt *excerpt, const struct call_tree *tree, size_t depth)
{
	size_t own = index_of(excerpt, excerpt->own.innermost), index = 0;

	for (; depth && show(excerpt, index); index++) {
		const struct trace_frame *frame =
			tree->nodes.items[excerpt->frames.items[index].node].frame;

		depth -= !frame || !frame->inlined;
	}
	if (own >= index) {
		show(excerpt, own - 1);
		show(excerpt, own);
		show(excerpt, own + 1);
	}
}

// In order: the user's line, its caller, the library function that it calls, the allocator's
// caller, and further callers.
static void show_most_telling(struct stack_excerpt *excerpt, size_t room)
{
	size_t own = index_of(excerpt, excerpt->own.innermost);
	size_t caller = index_of(excerpt, excerpt->own.past_wrappers);
	const size_t wanted[] = {own, caller, caller + 1, own - 1, 0};
	const struct excerpt_frame *frames = excerpt->frames.items;
	size_t count = excerpt->frames.count;

	for (size_t i = 0; i < ARRAY_SIZE(wanted) && room; i++)
		room -= show(excerpt, wanted[i]);
	for (size_t i = own; i < count && room; i++)
		room -= show(excerpt, i);
	for (size_t i = own; i-- && room;)
		room -= show(excerpt, i);
	// To say that one frame is left out takes as much room as to show it.
	for (size_t i = 0; i < count; i++)
		if ((!i || frames[i - 1].is_shown) && (i + 1 == count || frames[i + 1].is_shown))
			show(excerpt, i);
}

// What lies outside a test is the same for every test.
static void hide_test_runner(struct stack_excerpt *excerpt, const struct call_tree *tree)
{
	bool is_outside = false;

	for (size_t i = index_of(excerpt, excerpt->own.innermost); i < excerpt->frames.count; i++) {
		struct excerpt_frame *frame = &excerpt->frames.items[i];
		const struct trace_frame *names = tree->nodes.items[frame->node].frame;

		is_outside = is_outside || (names && frame_is_test_runner(names));
		frame->is_shown &= !is_outside;
	}
}

struct stack_excerpt stack_excerpt_new(const struct view *view, const struct call_tree *tree,
				       uint32_t node)
{
	struct stack_excerpt excerpt = {own_frames_find(tree, node, NULL)};

	call_tree_for_each_caller (frame, tree, node)
		vec_push(&excerpt.frames,
			 (struct excerpt_frame){(uint32_t)(frame - tree->nodes.items)});
	if (view->frames)
		show_most_telling(&excerpt, view->frames);
	else
		show_to_depth(&excerpt, tree, view->depth);
	if (excerpt.own.standing >= STANDING_OWN && !view->depth_was_chosen)
		hide_test_runner(&excerpt, tree);
	return excerpt;
}
