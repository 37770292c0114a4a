#include "record/heapscan/thread_state.h"

#include <elf.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "process/proc.h"

enum {
	WORD = sizeof(uint64_t),
	LARGEST_REGISTER_SET = 16 << 10
};

static void add_words(address_list *words, const void *bytes, size_t size)
{
	vec_reserve(words, words->count + size / WORD);
	memcpy(words->items + words->count, bytes, size & -WORD);
	words->count += size / WORD;
}

static size_t read_register_set(pid_t tid, long set, void *bytes, size_t size)
{
	struct iovec buffer = {bytes, size};

	return ptrace(PTRACE_GETREGSET, tid, set, &buffer) ? 0 : buffer.iov_len;
}

#ifdef __aarch64__
enum {
	SYSTEM_CALL_SIZE = 4
};

static void take_context(struct cpu_registers *registers, const mcontext_t *context)
{
	memcpy(registers->regs, context->regs, sizeof(registers->regs));
	registers->sp = context->sp;
	registers->pc = context->pc;
}

static void describe(struct stopped_state *state, pid_t tid)
{
	const struct cpu_registers *registers = &state->registers;

	state->frame = (struct unwind_registers){registers->pc, registers->sp, registers->regs[29],
						 registers->regs[30]};
	read_register_set(tid, NT_ARM_TLS, &state->thread_pointer, WORD);
}

void thread_state_add_callee_saved(const struct stopped_state *state, address_list *words)
{
	add_words(words, &state->registers.regs[19], (size_t)11 * WORD);
}

void thread_state_add_vectors(pid_t tid, bool callee_saved, address_list *words)
{
	uint64_t set[LARGEST_REGISTER_SET / WORD];
	size_t size = read_register_set(tid, NT_PRFPREG, set, sizeof(set));

	if (!callee_saved) {
		add_words(words, set, size);
		add_words(words, set, read_register_set(tid, NT_ARM_SVE, set, sizeof(set)));
	}
	for (size_t vector = 8; size && vector < 16; vector++)
		vec_push(words, set[2 * vector]);
}
#else
enum {
	SYSTEM_CALL_SIZE = 2
};

static void take_context(struct cpu_registers *registers, const mcontext_t *context)
{
	const uint64_t *saved = (const uint64_t *)context->gregs;

	*registers = (struct cpu_registers){saved[REG_R15],
					    saved[REG_R14],
					    saved[REG_R13],
					    saved[REG_R12],
					    saved[REG_RBP],
					    saved[REG_RBX],
					    saved[REG_R11],
					    saved[REG_R10],
					    saved[REG_R9],
					    saved[REG_R8],
					    saved[REG_RAX],
					    saved[REG_RCX],
					    saved[REG_RDX],
					    saved[REG_RSI],
					    saved[REG_RDI],
					    .rip = saved[REG_RIP],
					    .rsp = saved[REG_RSP],
					    .fs_base = registers->fs_base,
					    .gs_base = registers->gs_base};
}

static void describe(struct stopped_state *state, MAYBE_UNUSED pid_t tid)
{
	const struct cpu_registers *registers = &state->registers;

	state->frame = (struct unwind_registers){registers->rip, registers->rsp, registers->rbp,
						 registers->rbx};
	state->thread_pointer = registers->fs_base;
}

void thread_state_add_callee_saved(const struct stopped_state *state, address_list *words)
{
	add_words(words, &state->registers, offsetof(struct cpu_registers, r11));
}

void thread_state_add_vectors(pid_t tid, bool callee_saved, address_list *words)
{
	uint64_t set[LARGEST_REGISTER_SET / WORD];

	if (!callee_saved)
		add_words(words, set,
			  read_register_set(tid, NT_X86_XSTATE, set, sizeof(set))
				  ?: read_register_set(tid, NT_PRFPREG, set, sizeof(set)));
}
#endif

bool thread_state_read(struct stopped_state *state, pid_t tid, uint64_t signal_context)
{
	mcontext_t context;

	*state = (struct stopped_state){0};
	if (!tracee_registers(tid, &state->registers))
		return false;
	describe(state, tid);
	if (signal_context &&
	    proc_read_memory(tid, signal_context + offsetof(ucontext_t, uc_mcontext), &context,
			     sizeof(context)) == sizeof(context)) {
		state->handler_sp = state->frame.sp;
		take_context(&state->registers, &context);
		describe(state, tid);
	}
	// A call that is to be restarted has been wound back to its instruction.
	state->is_in_system_call =
		tracee_has_system_call_at(tid, state->frame.pc - SYSTEM_CALL_SIZE) ||
		tracee_has_system_call_at(tid, state->frame.pc);
	return true;
}

void thread_state_add_general(const struct stopped_state *state, address_list *words)
{
	add_words(words, &state->registers, sizeof(state->registers));
}
