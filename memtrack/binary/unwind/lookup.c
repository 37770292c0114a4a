#include "binary/unwind/lookup.h"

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

// makecontext's stacks return to the first instruction of a function that starts like this.
static bool leaves_context(const struct span *code, uint64_t pc)
{
#ifdef __aarch64__
	static const uint8_t start[] = {0xe0, 0x03, 0x13, 0xaa}; // mov x0, x19
#else
	static const uint8_t start[] = {0x48, 0x89, 0xdc}; // mov %rbx, %rsp
#endif
	// A four-byte landing pad or nop may come first.
	return code_is(code, pc, start, sizeof(start)) ||
	       code_is(code, pc + 4, start, sizeof(start));
}

// Boost.Context's stacks return to a call of _exit(0), just after a jump in make_fcontext.
static bool is_boost_finish(const struct span *code, uint64_t pc)
{
#ifdef __aarch64__
	static const uint8_t jump[] = {0xc0, 0x03, 0x5f, 0xd6};   // ret
	static const uint8_t finish[] = {0x00, 0x00, 0x80, 0xd2}; // mov x0, #0
#else
	static const uint8_t jump[] = {0xff, 0xe3};               // jmp *%rbx
	static const uint8_t finish[] = {0x48, 0x31, 0xff, 0xe8}; // xor %rdi, %rdi; call
#endif
	return code_is(code, pc - sizeof(jump), jump, sizeof(jump)) &&
	       (code_is(code, pc, finish, sizeof(finish)) ||
		code_is(code, pc + 4, finish, sizeof(finish)));
}

static bool may_follow_call(const struct span *code, uint64_t pc)
{
	enum {
		LONGEST_CALL = 7
	};

	if (pc - code->address < LONGEST_CALL || pc - code->address > code->size)
		return true;

	const uint8_t *end = code->bytes + (pc - code->address);
#ifdef __aarch64__
	// bl; or blr, with or without pointer authentication.
	return (end[-1] & 0xfc) == 0x94 || ((end[-1] & 0xfe) == 0xd6 && end[-2] == 0x3f);
#else
	for (int length = 2; length <= LONGEST_CALL; length++)
		if (end[-length] == 0xff && (end[1 - length] & 0x38) == 0x10)
			return true;
	return end[-5] == 0xe8;
#endif
}

// A fiber's stack starts with a return address that its library planted. The libraries that are not
// known by their code mostly plant the first instruction of a function, where no call returns.
static struct unwind_rule fiber_entry_rule(const struct cfi_table *table, const struct span *code,
					   uint64_t pc)
{
	struct cfi_entry entry;
	bool starts_function = cfi_find(table, pc, &entry) && entry.start == pc;

	if (is_boost_finish(code, pc) || (starts_function && leaves_context(code, pc)))
		return (struct unwind_rule){.kind = RULE_COROUTINE};
	if (starts_function && !may_follow_call(code, pc))
		return (struct unwind_rule){.kind = RULE_COROUTINE, .guessed = true};
	return (struct unwind_rule){.kind = RULE_NONE};
}

struct unwind_rule unwind_lookup(const struct cfi_table *table, const struct span *code,
				 uint64_t pc, bool is_return_address)
{
	struct cfi_entry entry;
	bool found = cfi_find(table, pc - is_return_address, &entry);

	if (is_signal_return(code, pc))
		return (struct unwind_rule){.kind = RULE_SIGNAL};
	if (is_return_address && (!found || entry.end == pc)) {
		struct unwind_rule rule = fiber_entry_rule(table, code, pc);

		if (rule.kind != RULE_NONE)
			return rule;
	}
	return found ? cfi_rule(&entry, pc - is_return_address)
		     : (struct unwind_rule){.kind = RULE_NONE};
}
