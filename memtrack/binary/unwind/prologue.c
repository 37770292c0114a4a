// Without CFI or symbols, nothing says where a function starts. But LLVM's linker aligns functions
// and fills the gaps with int3, so the start can be found by looking back. That is much quicker
// than following a large function to its return.
#include "binary/unwind/prologue.h"

#include <string.h>

enum {
	ALIGNMENT = 16,
	MAX_FUNCTION_SIZE = 1 << 16,
	INT3 = 0xcc,
};

static bool sets_frame_pointer(const uint8_t *start)
{
	static const uint8_t prologue[] = {0x55, 0x48, 0x89, 0xe5}; // push %rbp; mov %rsp, %rbp

	return !memcmp(start, prologue, sizeof(prologue));
}

// An int3 before a ud2 is a failed check inside a function.
static bool follows_padding(const uint8_t *start)
{
	return start[-1] == INT3 && !(start[0] == 0x0f && start[1] == 0x0b);
}

// One function in sixteen needs no padding: a ret, a jump or a ud2 ends the one before it, and it
// starts with a push or a subtraction from rsp.
static bool may_start_without_padding(const uint8_t *start)
{
	bool ends_flow = start[-1] == 0xc3 || start[-2] == 0xeb || start[-5] == 0xe9 ||
			 start[-2] == 0xff || (start[-2] == 0x0f && start[-1] == 0x0b);
	bool grows_stack =
		(start[start[0] == 0x41] & 0xf8) == 0x50 || (start[0] == 0x48 && start[2] == 0xec);

	return ends_flow && grows_stack;
}

bool prologue_keeps_frame_pointer(const struct code *code, uint64_t return_address)
{
	uint64_t start = (return_address - 1) & -(uint64_t)ALIGNMENT;

	for (size_t distance = 0;
	     code->architecture == ARCH_X86_64 && distance < MAX_FUNCTION_SIZE &&
	     code_contains(code, start - ALIGNMENT, 2 * (size_t)ALIGNMENT);
	     distance += ALIGNMENT, start -= ALIGNMENT) {
		const uint8_t *bytes = code->bytes + (start - code->address);

		if (follows_padding(bytes))
			return sets_frame_pointer(bytes);
		if (!sets_frame_pointer(bytes) && may_start_without_padding(bytes))
			break;
	}
	return false;
}

bool prologue_is_usual(const struct code *code, bool (*has_cfi)(void *context, uint64_t address),
		       void *context)
{
	enum {
		WINDOWS = 64,
		WINDOW_SIZE = 8 << 10,
		ENOUGH_FUNCTIONS = 200
	};
	const uint64_t step = MAX(code->size / WINDOWS, (size_t)WINDOW_SIZE);
	size_t functions = 0, with_frame_pointer = 0;

	for (uint64_t window = 0; code->architecture == ARCH_X86_64 && window < code->size;
	     window += step)
		for (uint64_t at = roundup(code->address + window + 1, ALIGNMENT);
		     at < code->address + window + WINDOW_SIZE &&
		     code_contains(code, at, ALIGNMENT);
		     at += ALIGNMENT) {
			const uint8_t *bytes = code->bytes + (at - code->address);

			if (!follows_padding(bytes) || *bytes == INT3 || has_cfi(context, at))
				continue;
			functions++;
			with_frame_pointer += sets_frame_pointer(bytes);
		}
	// Functions that call nothing, and those that may return early, start otherwise.
	return functions >= ENOUGH_FUNCTIONS && with_frame_pointer * 3 >= functions * 2;
}
