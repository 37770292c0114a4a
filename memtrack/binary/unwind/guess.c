#include "binary/unwind/guess.h"

#include "binary/unwind/prologue.h"
#include "util/map.h"
#include "util/vec.h"

enum {
	MAX_INSTRUCTIONS = 4096,
	NEAR_BYTES = 1 << 15,
	MAX_FRAME_SIZE = 1 << 24
};

struct path {
	uint64_t address;
	int64_t popped;
	int64_t fp_at, spare_at; // where the path popped them from, or -1
};

// The addresses that a search has been to. Nearly all are close to its start, and take one bit.
struct visited {
	uint64_t lowest_near;
	uint64_t near[NEAR_BYTES / 64];
	struct map far;
};

static bool is_first_visit(struct visited *visited, uint64_t address)
{
	uint64_t offset = address - visited->lowest_near, bit = 1ULL << offset % 64;

	if (offset >= NEAR_BYTES)
		return address && !map_slot(&visited->far, address)->value++;

	uint64_t *word = &visited->near[offset / 64];

	return !(TAKE(*word, *word | bit) & bit);
}

static struct unwind_rule rule_from(const struct path *path)
{
	int32_t cfa = (int32_t)path->popped + 8;

	return (struct unwind_rule){
		.kind = RULE_FRAME,
		.guessed = true,
		.base = BASE_SP,
		.cfa_offset = cfa,
		.return_saved = SAVED_AT_CFA,
		.return_offset = -8,
		.fp_saved = path->fp_at >= 0 ? SAVED_AT_CFA : SAVED_NOWHERE,
		.fp_offset = (int32_t)path->fp_at - cfa,
		.spare_saved = path->spare_at >= 0 ? SAVED_AT_CFA : SAVED_NOWHERE,
		.spare_offset = (int32_t)path->spare_at - cfa,
	};
}

// A path that runs past a call that never returns ends in another function. The stack is aligned
// to 16 bytes at every call, which exposes it.
static bool is_plausible_return(const struct path *path, bool from_call)
{
	return path->popped >= 0 && (!from_call || path->popped % 16 == 8);
}

struct unwind_rule unwind_guess(const struct code *code, uint64_t pc, bool is_return_address)
{
	struct unwind_rule rule = {.kind = RULE_FRAME_POINTER};
	VEC(struct path) paths = {0};
	struct visited visited = {pc - NEAR_BYTES / 2};

	// arm64's ABI keeps frame records in practice.
	if (code->architecture == ARCH_X86_64 &&
	    !(is_return_address && prologue_keeps_frame_pointer(code, pc)))
		vec_push(&paths, {pc, 0, -1, -1});
	// Breadth first, so the nearest return wins.
	for (size_t i = 0; i < paths.count && i < MAX_INSTRUCTIONS; i++) {
		struct path path = paths.items[i];
		struct instruction instruction;

		if (!is_first_visit(&visited, path.address) ||
		    !code_skim(code, path.address, &instruction) ||
		    instruction.stack_effect == STACK_UNKNOWN)
			continue;
		if (instruction.stack_effect == STACK_FROM_FP)
			break;
		if (instruction.flow == FLOW_RETURN &&
		    is_plausible_return(&path, is_return_address)) {
			rule = rule_from(&path);
			break;
		}
		if (instruction.popped == X86_RBP && path.popped >= 0)
			path.fp_at = path.popped;
		if (instruction.popped == X86_RBX && path.popped >= 0)
			path.spare_at = path.popped;
		path.popped += instruction.stack_change;
		if (llabs(path.popped) > MAX_FRAME_SIZE)
			continue;
		path.address = instruction.target;
		if (instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH)
			vec_push(&paths, path);
		path.address = instruction.next;
		if (instruction.flow == FLOW_NEXT || instruction.flow == FLOW_CALL ||
		    instruction.flow == FLOW_BRANCH)
			vec_push(&paths, path);
	}
	vec_free(&paths);
	map_free(&visited.far);
	return rule;
}
