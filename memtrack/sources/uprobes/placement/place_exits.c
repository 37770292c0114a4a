// Finds where to probe a function's exits. On x86-64 a probe on `ret` is slow, because the kernel
// single-steps it. A probe on a conditional branch is emulated, and the flags there tell which way
// the branch will go. So each path to a `ret` is probed at its last conditional branch. A `ret` is
// probed itself only if some path reaches it without such a branch.
//
// operator new is probed like this because a return probe replaces the return address, which breaks
// C++ exceptions.
#include "sources/uprobes/placement/placement.h"
#include "util/map.h"

enum {
	MAX_TAIL_CALLS = 6,
	MAX_RUN = 256,
	MAX_FRAME_OFFSET = 1 << 20
};

struct run {
	uint64_t return_address; // 0 if the run meets a branch or call first
	struct exit_placement exit;
	bool usable;
};

struct finder {
	struct function_body body;
	VEC(struct run) runs;
	struct map probed_returns;
};

static struct run follow_run(const struct function_body *body, uint64_t address)
{
	struct run run = {.usable = true};
	struct provenance provenance;
	int64_t popped = 8; // the return address

	provenance_start(&provenance);
	for (int i = 0; i < MAX_RUN; i++) {
		const struct instruction *instruction = function_body_at(body, address);

		if (!instruction)
			break;
		if (instruction->flow == FLOW_RETURN) {
			run.return_address = address;
			run.exit.result_register = provenance.origin[X86_RAX];
			run.exit.frame_offset = (int32_t)popped;
			run.usable &= run.exit.result_register != NO_REGISTER &&
				      llabs(popped) < MAX_FRAME_OFFSET;
			break;
		}
		if (instruction->flow != FLOW_NEXT && instruction->flow != FLOW_JUMP)
			break;
		run.usable &= instruction->stack_effect == STACK_MOVED;
		popped += instruction->stack_change;
		provenance_apply(&provenance, instruction);
		address = instruction->flow == FLOW_JUMP ? instruction->target : instruction->next;
	}
	return run;
}

static void probe_return(struct finder *finder, uint64_t return_address)
{
	if (return_address)
		map_slot(&finder->probed_returns, return_address);
}

static bool end_alike(const struct run *a, const struct run *b)
{
	return a->return_address && a->return_address == b->return_address && a->usable &&
	       b->usable && a->exit.result_register == b->exit.result_register &&
	       a->exit.frame_offset == b->exit.frame_offset;
}

static void follow_branch(struct finder *finder, const struct instruction *branch)
{
	struct run runs[] = {follow_run(&finder->body, branch->target),
			     follow_run(&finder->body, branch->next)};
	bool either_way = end_alike(&runs[0], &runs[1]), branch_is_free = branch->condition >= 0;

	runs[0].exit.when = either_way ? EXIT_ALWAYS : EXIT_IF_TAKEN;
	runs[1].exit.when = EXIT_IF_NOT_TAKEN;
	for (struct run *run = runs; run < runs + (either_way ? 1 : 2); run++) {
		if (!run->return_address)
			continue;
		if (!run->usable || !TAKE(branch_is_free, false)) {
			probe_return(finder, run->return_address);
			continue;
		}
		run->exit.address = branch->address;
		run->exit.condition = branch->condition;
		vec_push(&finder->runs, *run);
	}
}

// A jump table's targets are unknown, but each follows an instruction that does not fall through.
static void follow_unknown_entries(struct finder *finder)
{
	struct map targets = {0};
	bool after_gap = false;

	vec_for_each (jump, &finder->body.instructions)
		if (jump->target)
			map_slot(&targets, jump->target);
	vec_for_each (instruction, &finder->body.instructions) {
		bool pads = instruction->flow == FLOW_NEXT && !instruction->written && after_gap;

		if (after_gap && !pads && !map_find(&targets, instruction->address))
			probe_return(
				finder,
				follow_run(&finder->body, instruction->address).return_address);
		after_gap = (pads && !map_find(&targets, instruction->address)) ||
			    instruction->flow == FLOW_JUMP ||
			    instruction->flow >= FLOW_INDIRECT_JUMP;
	}
	map_free(&targets);
}

bool place_exits(const struct code_image *image, uint64_t function, exit_list *exits)
{
	bool x86 = image->code.architecture == ARCH_X86_64;
	bool uses_branches = x86 && !image->has_restartable_sequences;
	struct finder finder = {0};

	function_body_read(&finder.body, image, function, MAX_TAIL_CALLS);
	vec_for_each (instruction, &finder.body.instructions) {
		if (!uses_branches && instruction->flow == FLOW_RETURN)
			probe_return(&finder, instruction->address);
		else if (uses_branches && instruction->flow == FLOW_BRANCH)
			follow_branch(&finder, instruction);
		else if (uses_branches && instruction->flow == FLOW_CALL)
			probe_return(&finder,
				     follow_run(&finder.body, instruction->next).return_address);
	}
	if (uses_branches)
		probe_return(&finder, follow_run(&finder.body, function).return_address);
	if (uses_branches && !finder.body.complete)
		follow_unknown_entries(&finder);

	vec_for_each (run, &finder.runs)
		if (!map_find(&finder.probed_returns, run->return_address))
			vec_push(exits, run->exit);
	map_for_each (slot, &finder.probed_returns)
		vec_push(exits, {slot->key, EXIT_ALWAYS, -1, 0, x86 ? 8 : 0});

	vec_free(&finder.body.instructions);
	vec_free(&finder.runs);
	map_free(&finder.probed_returns);
	return finder.body.complete;
}
