#include "inspect/thread_roots.h"

#include <elf.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "tracee/tracee.h"
#include "unwind/step.h"

enum {
	MAX_EXIT_FRAMES = 12,
	MOST_OF_OWN_STACK = 256 << 10,
#ifdef __aarch64__
	RED_ZONE = 0,
	SAVE_AREA = 96, // the frame record and x19 to x28, at the bottom of a frame
#else
	RED_ZONE = 128,
	SAVE_AREA = 56, // the return address and six registers, at the top of a frame
#endif
};

static void add_words(struct thread_roots *roots, const void *words, size_t size)
{
	vec_reserve(&roots->registers, roots->registers.count + size / sizeof(uint64_t));
	memcpy(roots->registers.items + roots->registers.count, words, size);
	roots->registers.count += size / sizeof(uint64_t);
}

static void add_register_set(struct thread_roots *roots, pid_t tid, long set)
{
	uint64_t words[128];
	struct iovec buffer = {words, sizeof(words)};

	if (!ptrace(PTRACE_GETREGSET, tid, set, &buffer))
		add_words(roots, words, buffer.iov_len & -sizeof(uint64_t));
}

#ifdef __aarch64__
static struct unwind_registers frame_of(const struct cpu_registers *registers)
{
	return (struct unwind_registers){registers->pc, registers->sp, registers->regs[29],
					 registers->regs[30]};
}

static uint64_t thread_pointer(pid_t tid, MAYBE_UNUSED const struct cpu_registers *registers)
{
	uint64_t pointer = 0;

	ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS, &(struct iovec){&pointer, sizeof(pointer)});
	return pointer;
}

static void add_callee_saved(struct thread_roots *roots, const struct cpu_registers *registers)
{
	add_words(roots, &registers->regs[19], 11 * sizeof(uint64_t));
}

static void drop_locals(struct thread_roots *roots, uint64_t bottom, uint64_t top)
{
	range_set_add(&roots->dead, bottom + SAVE_AREA, top, 0);
}
#else
static struct unwind_registers frame_of(const struct cpu_registers *registers)
{
	return (struct unwind_registers){registers->rip, registers->rsp, registers->rbp,
					 registers->rbx};
}

static uint64_t thread_pointer(MAYBE_UNUSED pid_t tid, const struct cpu_registers *registers)
{
	return registers->fs_base;
}

static void add_callee_saved(struct thread_roots *roots, const struct cpu_registers *registers)
{
	add_words(roots, registers, offsetof(struct cpu_registers, r11));
}

static void drop_locals(struct thread_roots *roots, uint64_t bottom, uint64_t top)
{
	range_set_add(&roots->dead, bottom, top - SAVE_AREA, 0);
}
#endif

static bool read_word(void *tid, uint64_t address, uint64_t *word)
{
	return proc_read_memory(*(pid_t *)tid, address, word, sizeof(*word)) == sizeof(*word);
}

// exit() and what it calls lie where main and its callees were, and their unused slots still hold
// those functions' pointers. Only the registers that they have saved are the program's.
static void drop_exit_frames(struct thread_roots *roots, const struct survey *survey, pid_t tid,
			     struct unwind_registers frame)
{
	uint64_t edges[MAX_EXIT_FRAMES + 1] = {frame.sp};

	for (size_t count = 1; count <= MAX_EXIT_FRAMES; count++) {
		const struct code_point *point =
			space_point(survey->space, tid, 0, frame.pc, frame.at_return_address);
		bool is_exit =
			frame.pc > survey->found.exit_start && frame.pc <= survey->found.exit_end;

		if (!point ||
		    unwind_step(&point->rule, &frame, 0, read_word, &tid) != UNWIND_MORE ||
		    frame.sp_is_estimate || frame.sp - edges[0] > MOST_OF_OWN_STACK)
			return;
		edges[count] = frame.sp;
		if (!is_exit)
			continue;
		for (size_t i = 0; i < count; i++)
			drop_locals(roots, edges[i], edges[i + 1]);
		return;
	}
}

// A thread that is on another stack, such as a signal stack, may have frames anywhere on its own.
static void keep_stack(struct thread_roots *roots, const struct survey *survey, pid_t tid,
		       uint64_t sp, uint64_t pointer)
{
	enum {
		DESCRIPTOR_REACH = 4096
	};
	const struct address_range *stack = range_set_find(&survey->stacks, sp);
	const struct address_range *own = range_set_find(&survey->heap->own, sp);
	const struct address_range *home =
		range_set_find(&survey->stacks, pointer - DESCRIPTOR_REACH);

	if (stack)
		range_set_remove(&roots->dead, sp, stack->end);
	if (own)
		range_set_add(&roots->live, sp, MIN(own->end, sp + MOST_OF_OWN_STACK), 0);
	if (!home && proc_status_field(tid, "Tgid") == (uint64_t)tid)
		home = range_set_find(&survey->stacks, proc_main_stack_top(tid) - MAIN_STACK_SLACK);
	if (home && home != stack)
		range_set_remove(&roots->dead, home->start, home->end);
}

bool thread_roots_find(struct thread_roots *roots, const struct survey *survey,
		       const struct stopped_threads *threads)
{
	// A stack is dead until a thread is found on it. The thread library keeps ended threads'.
	*roots = (struct thread_roots){0};
	if (!threads->lacks_some)
		vec_for_each (stack, &survey->stacks)
			vec_push(&roots->dead, *stack);
	vec_for_each (tid, &threads->tids) {
		struct cpu_registers registers;

		if (!tracee_registers(*tid, &registers))
			return false;

		struct unwind_registers frame = frame_of(&registers);
		uint64_t pointer = thread_pointer(*tid, &registers);
		bool is_exiting = *tid == threads->exiting_tid;

		add_words(roots, (uint64_t[]){pointer, frame.sp}, 2 * sizeof(uint64_t));
		keep_stack(roots, survey, *tid, frame.sp - (is_exiting ? 0 : RED_ZONE), pointer);
		range_set_add(&roots->dead, pointer + survey->heap->own_per_thread.start,
			      pointer + survey->heap->own_per_thread.end, 0);
		if (is_exiting) {
			add_callee_saved(roots, &registers);
			drop_exit_frames(roots, survey, *tid, frame);
		} else {
			add_words(roots, &registers, sizeof(registers));
			add_register_set(roots, *tid, NT_PRFPREG);
		}
	}
	// The arguments and the environment lie above the first thread's frames, and outlive it.
	uint64_t top = proc_main_stack_top(survey->map.tid) - MAIN_STACK_SLACK;
	const struct address_range *first_stack = range_set_find(&survey->stacks, top);

	if (first_stack)
		range_set_remove(&roots->dead, top, first_stack->end);
	return true;
}

void thread_roots_free(struct thread_roots *roots)
{
	vec_free(&roots->registers);
	vec_free(&roots->dead);
	vec_free(&roots->live);
}
