// One step of a stack walk. It is inline so that each engine's memory reader is inlined too.
#pragma once

#include <stddef.h>
#include <ucontext.h>

#include "binary/unwind/rule.h"

struct unwind_registers {
	uint64_t pc, sp, fp, spare;
	bool at_return_address; // pc follows a call; it is not an interrupted instruction
	bool sp_is_estimate;    // arm64's frame records do not say where their frames end
	bool after_guess;       // the last step had no CFI, so pc may be any word from the stack
	bool changed_stack;     // the walk has moved on to a goroutine's stack
};

enum unwind_result {
	UNWIND_MORE,
	UNWIND_WHOLE,
	UNWIND_CUT
};

typedef bool (*unwind_read_fn)(void *memory, uint64_t address, uint64_t *word);

#define UNWIND_INLINE static inline __attribute__((always_inline))

// Start-up code without CFI (musl's, the loader's) keeps its frames this close to the stack's top.
enum {
	UNWIND_ENTRY_ZONE = 160
};

UNWIND_INLINE uint64_t unwind_strip_signature(uint64_t address)
{
#ifdef __aarch64__
	register uint64_t link __asm__("x30") = address;

	__asm__("hint #7" : "+r"(link)); // xpaclri; does nothing without pointer authentication
	return link;
#else
	return address;
#endif
}

UNWIND_INLINE bool unwind_signal_frame(struct unwind_registers *registers, unwind_read_fn read,
				       void *memory)
{
#ifdef __aarch64__
	uint64_t context = registers->sp + 128; // past the siginfo
	const size_t pc = offsetof(ucontext_t, uc_mcontext.pc);
	const size_t sp = offsetof(ucontext_t, uc_mcontext.sp);
	const size_t fp = offsetof(ucontext_t, uc_mcontext.regs[29]);
	const size_t spare = offsetof(ucontext_t, uc_mcontext.regs[30]);
#else
	uint64_t context = registers->sp;
	const size_t pc = offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]);
	const size_t sp = offsetof(ucontext_t, uc_mcontext.gregs[REG_RSP]);
	const size_t fp = offsetof(ucontext_t, uc_mcontext.gregs[REG_RBP]);
	const size_t spare = offsetof(ucontext_t, uc_mcontext.gregs[REG_RBX]);
#endif
	registers->at_return_address = false;
	registers->sp_is_estimate = false;
	return read(memory, context + pc, &registers->pc) &&
	       read(memory, context + sp, &registers->sp) &&
	       read(memory, context + fp, &registers->fp) &&
	       read(memory, context + spare, &registers->spare);
}

UNWIND_INLINE bool unwind_frame_pointer(struct unwind_registers *registers, unwind_read_fn read,
					void *memory)
{
	uint64_t record = registers->fp;

	if (record < registers->sp || record % 8 || !read(memory, record + 8, &registers->pc) ||
	    !read(memory, record, &registers->fp))
		return false;
	registers->pc = unwind_strip_signature(registers->pc);
	registers->sp = record + 16;
	registers->at_return_address = true;
#ifdef __aarch64__
	registers->sp_is_estimate = true;
#endif
	return true;
}

// Go calls C on the thread's own stack. On x86-64 the frame pointer still points into the
// goroutine's. On arm64 the goroutine is saved, with the depth of its stack.
UNWIND_INLINE bool unwind_to_goroutine(struct unwind_registers *registers, unwind_read_fn read,
				       void *memory)
{
#ifdef __aarch64__
	uint64_t goroutine, depth, top;

	if (!read(memory, registers->sp, &goroutine) || !read(memory, registers->sp + 8, &depth))
		return false;
	if (goroutine) {
		if (!read(memory, goroutine + 8, &top))
			return false;
		registers->fp = top - depth - 8; // Go keeps a frame's record just below the frame
	}
#endif
	registers->changed_stack = true;
	registers->sp = registers->fp;
	return unwind_frame_pointer(registers, read, memory);
}

UNWIND_INLINE bool unwind_described_frame(const struct unwind_rule *rule,
					  struct unwind_registers *registers, unwind_read_fn read,
					  void *memory)
{
	uint64_t fp = registers->fp, pc = registers->spare;
	uint64_t cfa = rule->base == BASE_SP   ? registers->sp
		       : rule->base == BASE_FP ? fp
					       : registers->spare;

	cfa += (uint64_t)rule->cfa_offset;
#ifdef __aarch64__
	// The frame pointer points at the place where the caller's was saved.
	if (registers->sp_is_estimate && rule->base == BASE_SP && rule->fp_saved == SAVED_AT_CFA)
		cfa = fp - (uint64_t)rule->fp_offset;
	registers->sp_is_estimate = false;
#endif
	if (rule->indirect) {
		if (!read(memory, cfa, &cfa))
			return false;
		cfa += (uint64_t)rule->cfa_addend;
	}

#define SAVED_ADDRESS(name)                                                                        \
	((rule->name##_saved == SAVED_AT_CFA ? cfa : fp) + (uint64_t)rule->name##_offset)
	// Only a function that has made no call yet can have its return address in a register.
	if (rule->return_saved ? cfa <= registers->sp || !read(memory, SAVED_ADDRESS(return), &pc)
			       : registers->at_return_address)
		return false;
	// An epilogue's CFI still names the slots that it has popped, which a copy leaves out.
	if (rule->fp_saved && SAVED_ADDRESS(fp) >= registers->sp &&
	    !read(memory, SAVED_ADDRESS(fp), &registers->fp))
		return false;
	if (rule->spare_saved && SAVED_ADDRESS(spare) >= registers->sp &&
	    !read(memory, SAVED_ADDRESS(spare), &registers->spare))
		return false;
#undef SAVED_ADDRESS
	registers->pc = unwind_strip_signature(pc);
	registers->sp = cfa;
	registers->at_return_address = true;
	return true;
}

// Moves `registers` to the caller's frame. `stack_top` is the top of the thread's stack, or 0.
UNWIND_INLINE enum unwind_result unwind_step(const struct unwind_rule *rule,
					     struct unwind_registers *registers, uint64_t stack_top,
					     unwind_read_fn read, void *memory)
{
	bool stepped;
	bool in_entry_zone = stack_top - registers->sp <= UNWIND_ENTRY_ZONE;

	if (rule->kind == RULE_FRAME && !(rule->guessed && in_entry_zone))
		stepped = unwind_described_frame(rule, registers, read, memory);
	else if (rule->kind == RULE_SIGNAL)
		stepped = unwind_signal_frame(registers, read, memory);
	else if (rule->kind == RULE_GO_CALLS_C)
		stepped = unwind_to_goroutine(registers, read, memory);
	else if (rule->kind == RULE_COROUTINE && rule->guessed && registers->after_guess)
		return UNWIND_CUT;
	else if (rule->kind == RULE_OUTERMOST || rule->kind == RULE_COROUTINE || in_entry_zone)
		return UNWIND_WHOLE;
	else
		stepped = rule->kind == RULE_FRAME_POINTER &&
			  unwind_frame_pointer(registers, read, memory);
	if (!stepped)
		return UNWIND_CUT;
	registers->after_guess = rule->guessed || rule->kind == RULE_FRAME_POINTER;
	// Runtimes that make their own stacks end them with a null return address.
	return registers->pc ? UNWIND_MORE : UNWIND_WHOLE;
}
