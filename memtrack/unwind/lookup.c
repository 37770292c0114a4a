#include "unwind/lookup.h"

#include <string.h>

static bool code_is(const struct span *code, uint64_t pc, const uint8_t *bytes, size_t size)
{
	uint64_t offset = pc - code->address;

	return pc >= code->address && offset <= code->size && size <= code->size - offset &&
	       !memcmp(code->bytes + offset, bytes, size);
}

// Recognised by its code, since musl's and the arm64 kernel's have no CFI.
static bool is_signal_return(const struct span *code, uint64_t pc)
{
#ifdef __aarch64__
	static const uint8_t sigreturn[] = {0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4};
#else
	static const uint8_t sigreturn[] = {0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05};
#endif
	return code_is(code, pc, sigreturn, sizeof(sigreturn));
}

// makecontext plants the address of a function's first instruction as a return address.
static bool is_coroutine_entry(const struct cfi_table *table, const struct span *code, uint64_t pc)
{
	// A four-byte landing pad or nop may come first.
#ifdef __aarch64__
	static const uint8_t leave_context[] = {0xe0, 0x03, 0x13, 0xaa}; // mov x0, x19
#else
	static const uint8_t leave_context[] = {0x48, 0x89, 0xdc}; // mov %rbx, %rsp
#endif
	struct cfi_entry entry;

	if (!cfi_find(table, pc, &entry) || entry.start != pc)
		return false;
	return code_is(code, pc, leave_context, sizeof(leave_context)) ||
	       code_is(code, pc + 4, leave_context, sizeof(leave_context));
}

struct unwind_rule unwind_lookup(const struct cfi_table *table, const struct span *code,
				 uint64_t pc, bool is_return_address)
{
	struct cfi_entry entry;
	bool found = cfi_find(table, pc - is_return_address, &entry);

	if (is_signal_return(code, pc))
		return (struct unwind_rule){.kind = RULE_SIGNAL};
	if (is_return_address && (!found || entry.end == pc) && is_coroutine_entry(table, code, pc))
		return (struct unwind_rule){.kind = RULE_COROUTINE};
	return found ? cfi_rule(&entry, pc - is_return_address)
		     : (struct unwind_rule){.kind = RULE_NONE};
}
