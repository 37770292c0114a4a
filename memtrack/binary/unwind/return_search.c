#include "binary/unwind/return_search.h"

#include <string.h>

#include "binary/unwind/prologue.h"

enum {
	NEAR_BYTES = 1 << 14,
	MAX_FRAME_SIZE = 1 << 24
};

// The addresses that a search has been to. Nearly all are close to its start, and take one bit.
struct visited {
	uint64_t lowest_near;
	uint64_t near[NEAR_BYTES / 64];
	size_t far_count;
};

// The table of distant addresses is cleared only once it is needed, and must have a free slot.
static bool is_first_visit(const struct return_search *search, struct visited *visited,
			   uint64_t address)
{
	uint64_t offset = address - visited->lowest_near, bit = 1ULL << offset % 64;

	if (offset < NEAR_BYTES) {
		uint64_t *word = &visited->near[offset / 64];

		return !(TAKE(*word, *word | bit) & bit);
	}
	if (!visited->far_count)
		memset(search->far, 0, search->far_room * sizeof(*search->far));

	size_t slot = (address * 0x9e3779b97f4a7c15ULL >> 32) % search->far_room;

	while (search->far[slot] && search->far[slot] != address)
		slot = (slot + 1) % search->far_room;
	if (search->far[slot] == address)
		return false;
	search->far[slot] = address;
	visited->far_count++;
	return true;
}

static struct unwind_rule rule_from(const struct search_path *path)
{
	int32_t cfa = path->popped + 8;

	return (struct unwind_rule){
		.kind = RULE_FRAME,
		.guessed = true,
		.base = BASE_SP,
		.cfa_offset = cfa,
		.return_saved = SAVED_AT_CFA,
		.return_offset = -8,
		.fp_saved = path->fp_at >= 0 ? SAVED_AT_CFA : SAVED_NOWHERE,
		.fp_offset = path->fp_at - cfa,
		.spare_saved = path->spare_at >= 0 ? SAVED_AT_CFA : SAVED_NOWHERE,
		.spare_offset = path->spare_at - cfa,
	};
}

// A path that runs past a call that never returns ends in another function. The stack is aligned
// to 16 bytes at every call, which exposes it.
static bool is_plausible_return(const struct search_path *path, bool from_call)
{
	return path->popped >= 0 && (!from_call || path->popped % 16 == 8);
}

// musl's clone ends a thread so on arm64, where it leaves it its parent's frame pointer.
static bool ends_thread(const struct code *code, uint64_t pc)
{
	const uint64_t exit_call = 0xd4000001d2800ba8; // mov x8, #93; svc #0
	uint64_t words = 0;

	if (code->architecture == ARCH_ARM64 && code_contains(code, pc, sizeof(words)))
		__builtin_memcpy(&words, code->bytes + (pc - code->address), sizeof(words));
	return words == exit_call;
}

struct unwind_rule return_search_run(const struct return_search *search, const struct code *code,
				     uint64_t pc, bool is_return_address)
{
	struct visited visited = {pc - NEAR_BYTES / 2};
	size_t count = 0;

	if (is_return_address && ends_thread(code, pc))
		return (struct unwind_rule){.kind = RULE_OUTERMOST};
	// arm64's ABI keeps frame records in practice.
	if (code->architecture == ARCH_X86_64 &&
	    !(is_return_address && prologue_keeps_frame_pointer(code, pc)))
		search->paths[count++] = (struct search_path){pc, 0, -1, -1};
	// Breadth first, so the nearest return wins.
	for (size_t i = 0; i < count && i < SEARCHED_INSTRUCTIONS; i++) {
		struct search_path path = search->paths[i % search->path_room];
		struct instruction instruction;

		if (count - i >= search->path_room || visited.far_count + 1 >= search->far_room)
			return (struct unwind_rule){.kind = RULE_NONE};
		if (!is_first_visit(search, &visited, path.address))
			continue;

		bool is_known = search->skim(code, path.address, &instruction);

		if (!is_known && search->needs_all)
			return (struct unwind_rule){.kind = RULE_NONE};
		if (!is_known || instruction.stack_effect == STACK_UNKNOWN)
			continue;
		if (instruction.stack_effect == STACK_FROM_FP)
			break;
		if (instruction.flow == FLOW_RETURN &&
		    is_plausible_return(&path, is_return_address))
			return rule_from(&path);
		if (instruction.popped == X86_RBP && path.popped >= 0)
			path.fp_at = path.popped;
		if (instruction.popped == X86_RBX && path.popped >= 0)
			path.spare_at = path.popped;

		int64_t popped = path.popped + instruction.stack_change;

		if (popped > MAX_FRAME_SIZE || popped < -MAX_FRAME_SIZE)
			continue;
		path.popped = (int32_t)popped;
		path.address = instruction.target;
		if (instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH)
			search->paths[count++ % search->path_room] = path;
		path.address = instruction.next;
		if (instruction.flow == FLOW_NEXT || instruction.flow == FLOW_CALL ||
		    instruction.flow == FLOW_BRANCH)
			search->paths[count++ % search->path_room] = path;
	}
	return (struct unwind_rule){.kind = RULE_FRAME_POINTER};
}
