// Places the probes for a malloc with a fast path (the "shortcut"), so that a call which takes that
// path traps only once.
//
// The function's instructions are sorted into three groups: those from which a call may still take
// the shortcut, those of the slow paths, and the final ones, after which rax is returned unchanged.
// A slow call gets an entry probe where it leaves the first group, and an exit probe where it
// enters the last.
//
// In newer versions of glibc the slow path is another function, to which malloc hands over with a
// jump. That jump is an entry of its own kind, which takes a return probe.
//
// This needs about six more probes, so it is done only with uprobe_multi. If the analysis fails,
// the usual two probes are used: one for the size and one for the result.
#include "sources/uprobes/placement/placement.h"

enum {
	MAX_FUNCTION_SIZE = 4096,
	MAX_ABORTING_SIZE = 256,
	MAX_FRAME_OFFSET = 1 << 20,
	CALLEE_SAVED = 1 << X86_RBX | 1 << X86_RBP | 0xf000,
	ON = 0,
	TAKEN = 1,
};

struct node {
	const struct instruction *instruction;
	struct node *next[2];
	bool escapes; // it goes on in code that is not known
	bool hands_over;

	// On every way here:
	bool is_reached;
	uint32_t holders; // the registers that hold the size
	int64_t frame_offset;

	bool returns, is_final, may_take_shortcut;
	bool is_visited, is_entry, is_exit, follows_exit;
	enum exit_when when;
};

typedef VEC(struct node) graph;

static bool never_returns(const struct code_image *image, uint64_t address)
{
	struct function_body body;
	uint64_t start, end;

	if (!address || !image->function_bounds(image->context, address, &start, &end) ||
	    end - start > MAX_ABORTING_SIZE)
		return false;
	function_body_read(&body, image, address, 0);
	vec_for_each (instruction, &body.instructions)
		body.complete &= instruction->flow != FLOW_RETURN;
	vec_free(&body.instructions);
	return body.complete;
}

// glibc's assertions call a function that aborts only when asked to. It takes two signs to believe
// that it does: the compiler put padding after the call, and the function calls abort itself.
static bool is_fatal_call(const struct code_image *image, const struct instruction *call)
{
	struct instruction after;
	struct function_body body;
	bool aborts = false;

	if (never_returns(image, call->target))
		return true;
	if (!image->abort || !code_decode(&image->code, call->next, &after) || !after.is_padding)
		return false;
	function_body_read(&body, image, call->target, 0);
	vec_for_each (instruction, &body.instructions)
		aborts |= instruction->flow == FLOW_CALL && instruction->target == image->abort;
	vec_free(&body.instructions);
	return aborts;
}

static bool is_within(const struct function_body *body, const struct code_image *image,
		      uint64_t address)
{
	uint64_t start, end;

	return image->function_bounds(image->context, address, &start, &end) &&
	       start == body->instructions.items->address;
}

static void link_node(graph *nodes, const struct function_body *body,
		      const struct code_image *image, struct node *node)
{
	const struct instruction *instruction = node->instruction;
	enum flow flow = instruction->flow;
	const bool goes[] = {
		[ON] = flow == FLOW_NEXT || flow == FLOW_BRANCH ||
		       (flow == FLOW_CALL && !is_fatal_call(image, instruction)),
		[TAKEN] = flow == FLOW_JUMP || flow == FLOW_BRANCH,
	};

	node->escapes = flow == FLOW_INDIRECT_JUMP || instruction->stack_effect != STACK_MOVED;
	for (int way = ON; way <= TAKEN; way++) {
		uint64_t address = way == TAKEN ? instruction->target : instruction->next;
		const struct instruction *next = goes[way] ? function_body_at(body, address) : NULL;

		if (next)
			node->next[way] = &nodes->items[next - body->instructions.items];
		else if (goes[way] && is_within(body, image, address))
			node->escapes = true; // no decoded instruction starts there
		else if (goes[way] && flow == FLOW_JUMP)
			node->hands_over = !never_returns(image, address);
		else if (goes[way])
			node->escapes |= way == ON || !never_returns(image, address);
	}
}

static uint32_t holders_after(const struct node *node)
{
	const struct instruction *instruction = node->instruction;
	uint32_t holders = node->holders & ~instruction->written;

	if (instruction->flow == FLOW_CALL)
		return holders & CALLEE_SAVED;
	if (instruction->copy_to != NO_REGISTER && (node->holders >> instruction->copy_from & 1))
		holders |= 1U << instruction->copy_to;
	return holders;
}

// False if a way leaves the function, or the stack pointer depends on the way.
static bool follow_forward(struct node *node, uint32_t holders, int64_t frame_offset)
{
	if (node->escapes || llabs(frame_offset) > MAX_FRAME_OFFSET ||
	    (node->is_reached && node->frame_offset != frame_offset))
		return false;
	if (node->is_reached && !(node->holders & ~holders))
		return true;
	node->holders = node->is_reached ? node->holders & holders : holders;
	node->frame_offset = frame_offset;
	node->is_reached = true;
	for (int way = ON; way <= TAKEN; way++)
		if (node->next[way] &&
		    !follow_forward(node->next[way], holders_after(node),
				    frame_offset - node->instruction->stack_change))
			return false;
	return (node->instruction->flow != FLOW_RETURN && !node->hands_over) || frame_offset == 8;
}

// Afterwards no edge leads to code that aborts.
static void find_returning(graph *nodes)
{
	for (bool changed = true; TAKE(changed, false);)
		vec_for_each (node, nodes)
			if (!node->returns && node->is_reached &&
			    (node->instruction->flow == FLOW_RETURN || node->hands_over ||
			     (node->next[ON] && node->next[ON]->returns) ||
			     (node->next[TAKEN] && node->next[TAKEN]->returns)))
				changed = node->returns = true;
	vec_for_each (node, nodes)
		for (int way = ON; way <= TAKEN; way++)
			if (!node->returns || (node->next[way] && !node->next[way]->returns))
				node->next[way] = NULL;
}

static void find_final(graph *nodes)
{
	vec_for_each (node, nodes)
		node->is_final = node->returns && !node->hands_over &&
				 node->instruction->flow != FLOW_CALL &&
				 !(node->instruction->written & 1U << X86_RAX);
	for (bool changed = true; TAKE(changed, false);)
		vec_for_each (node, nodes)
			for (int way = ON; way <= TAKEN; way++)
				if (node->is_final && node->next[way] &&
				    !node->next[way]->is_final) {
					node->is_final = false;
					changed = true;
				}
}

static bool settles_result(const struct node *node, int way)
{
	return !node->is_final && node->next[way] && node->next[way]->is_final;
}

static bool reports_failure(const struct node *node)
{
	return node->instruction->cleared == X86_RAX;
}

// Where to see a result that is settled this way. The next branch is best, as ways tend to share
// it.
static struct node *exit_for(struct node *node, int way)
{
	struct node *landing = node->next[way];

	while (landing->instruction->flow == FLOW_NEXT || landing->instruction->flow == FLOW_JUMP)
		landing = landing->next[ON] ?: landing->next[TAKEN];
	return !landing->instruction->emulated && node->instruction->condition >= 0 ? node
										    : landing;
}

static void mark_following(struct node *node)
{
	if (!node || TAKE(node->follows_exit, true))
		return;
	mark_following(node->next[ON]);
	mark_following(node->next[TAKEN]);
}

static void add_exit(struct node *node)
{
	bool returns[2];

	for (int way = ON; way <= TAKEN; way++) {
		returns[way] = node->next[way] && node->next[way]->is_final;
		if (returns[way])
			mark_following(node->next[way]);
	}
	node->is_exit = true;
	node->when = returns[ON] == returns[TAKEN] || node->instruction->condition < 0 ? EXIT_ALWAYS
		     : returns[TAKEN] ? EXIT_IF_TAKEN
				      : EXIT_IF_NOT_TAKEN;
}

// False if a call that succeeds would be single-stepped.
static bool find_exits(graph *nodes)
{
	vec_for_each (node, nodes)
		for (int way = ON; way <= TAKEN; way++) {
			if (!settles_result(node, way))
				continue;

			struct node *exit = exit_for(node, way);

			if (!exit->instruction->emulated && !reports_failure(node))
				return false;
			add_exit(exit);
			node->may_take_shortcut |= node->instruction->flow != FLOW_CALL &&
						   !reports_failure(node) && exit->holders;
		}
	// A call on its way to a handover needs no earlier entry either.
	vec_for_each (node, nodes)
		node->may_take_shortcut |= node->hands_over;
	for (bool changed = true; TAKE(changed, false);)
		vec_for_each (node, nodes)
			for (int way = ON; way <= TAKEN; way++)
				if (!node->may_take_shortcut &&
				    node->instruction->flow != FLOW_CALL && node->next[way] &&
				    node->next[way]->may_take_shortcut)
					changed = node->may_take_shortcut = true;
	return true;
}

static bool is_bound_to_fail(const struct node *node)
{
	for (; node && node->instruction->flow == FLOW_NEXT; node = node->next[ON])
		if (settles_result(node, ON))
			return reports_failure(node);
	return false;
}

// Follows a call that no probe has seen yet. One that fails without a further call is rare, so
// it is entered as soon as it is bound to fail, even at an instruction that is stepped.
static bool find_entries(struct node *node)
{
	if (TAKE(node->is_visited, true))
		return true;
	if (node->hands_over || (!node->may_take_shortcut && node->instruction->emulated) ||
	    (node->holders && is_bound_to_fail(node)))
		return node->is_entry = true;
	if (node->instruction->flow == FLOW_CALL)
		return false;
	for (int way = ON; way <= TAKEN; way++)
		if (settles_result(node, way))
			exit_for(node, way)->is_entry |= !reports_failure(node);
		else if (node->next[way] && !find_entries(node->next[way]))
			return false;
	return true;
}

// Such a call would have no exit: the handover's return probe serves only its own entry.
static bool hands_over_after_entry(graph *nodes)
{
	vec_for_each (node, nodes)
		node->is_visited = node->is_entry && !node->hands_over;
	for (bool changed = true; TAKE(changed, false);)
		vec_for_each (node, nodes)
			for (int way = ON; way <= TAKEN; way++)
				if (node->is_visited && node->next[way])
					changed |= !TAKE(node->next[way]->is_visited, true);
	vec_for_each (node, nodes)
		if (node->hands_over && node->is_visited)
			return true;
	return false;
}

static bool list_probes(const graph *nodes, struct shortcut_placement *placement)
{
	vec_for_each (node, nodes) {
		const struct instruction *instruction = node->instruction;

		// After an exit, an entry would count the call twice, and a stepped exit slow it.
		if (node->follows_exit &&
		    (node->is_entry || (node->is_exit && !instruction->emulated)))
			return false;
		if (node->is_entry && !node->holders)
			return false;
		if (node->is_entry)
			vec_push(&placement->entries,
				 {instruction->address, (uint8_t)__builtin_ctz(node->holders),
				  (int32_t)node->frame_offset, node->hands_over});
		if (node->is_exit)
			vec_push(&placement->exits,
				 {instruction->address, node->when, instruction->condition, X86_RAX,
				  (int32_t)node->frame_offset});
	}
	return true;
}

static bool analyse(graph *nodes, struct shortcut_placement *placement)
{
	struct node *first = nodes->items;

	if (!follow_forward(first, 1U << X86_RDI, 8))
		return false;
	find_returning(nodes);
	find_final(nodes);
	return find_exits(nodes) && first->may_take_shortcut && find_entries(first) &&
	       !hands_over_after_entry(nodes) && list_probes(nodes, placement) &&
	       placement->exits.count;
}

bool place_shortcut(const struct code_image *image, uint64_t function,
		    struct shortcut_placement *placement)
{
	struct function_body body;
	graph nodes = {0};
	uint64_t start, end;

	*placement = (struct shortcut_placement){0};
	if (image->code.architecture != ARCH_X86_64 ||
	    !image->function_bounds(image->context, function, &start, &end) || start != function ||
	    end - start > MAX_FUNCTION_SIZE)
		return false;
	function_body_read(&body, image, function, 0);
	vec_for_each (instruction, &body.instructions)
		vec_push(&nodes, {.instruction = instruction});
	vec_for_each (node, &nodes)
		link_node(&nodes, &body, image, node);

	bool placed = nodes.count && analyse(&nodes, placement);

	if (!placed)
		shortcut_placement_free(placement);
	vec_free(&nodes);
	vec_free(&body.instructions);
	return placed;
}

void shortcut_placement_free(struct shortcut_placement *placement)
{
	vec_free(&placement->entries);
	vec_free(&placement->exits);
}
