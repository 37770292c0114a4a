#include "process/remote.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

extern const uint8_t remote_stub_call[], remote_stub_called[];

#define LABEL(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"

#ifdef __aarch64__
enum {
	SAVED_WORDS = 26,
	RED_ZONE = 0
};

// x19 is the frame, and x20 the place for the function's result. No instruction can load both the
// program counter and every register, so a thread that finds its own way back loses x17.
__asm__(".pushsection .rodata\n.balign 4\n" LABEL(remote_stub) //
	"	blr x16\n"
	"	str x0, [x20]\n"
	"	mov x8, #172\n" LABEL(remote_stub_call) // getpid
	"	svc 0\n" LABEL(remote_stub_called)      //
	"	mov x8, #135\n"                         // rt_sigprocmask(SIG_SETMASK, frame, 0, 8)
	"	mov x0, #2\n"
	"	mov x1, x19\n"
	"	mov x2, #0\n"
	"	mov x3, #8\n"
	"	svc 0\n"
	"	add x17, x19, #16\n"
	"	ldp x30, x0, [x17, #168]\n"
	"	msr nzcv, x0\n"
	"	ldp x0, x1, [x17]\n"
	"	ldp x2, x3, [x17, #16]\n"
	"	ldp x4, x5, [x17, #32]\n"
	"	ldp x6, x7, [x17, #48]\n"
	"	ldp x8, x9, [x17, #64]\n"
	"	ldp x10, x11, [x17, #80]\n"
	"	ldp x12, x13, [x17, #96]\n"
	"	ldp x14, x15, [x17, #112]\n"
	"	ldr x16, [x17, #128]\n"
	"	ldp x19, x20, [x17, #152]\n"
	"	ldr x17, [x17, #184]\n"
	"	add sp, sp, #224\n"
	"	ret x17\n" LABEL(remote_stub_end) ".popsection\n");
#else
enum {
	SAVED_WORDS = 13,
	RED_ZONE = 128
};

// rbp is the frame, and rbx the place for the function's result.
__asm__(".pushsection .rodata\n" LABEL(remote_stub) //
	"	call *%rax\n"
	"	mov %rax, (%rbx)\n"
	"	mov %rax, %rdi\n"
	"	mov $39, %eax\n" LABEL(remote_stub_call) // getpid
	"	syscall\n" LABEL(remote_stub_called)     //
	"	mov $14, %eax\n"                         // rt_sigprocmask(SIG_SETMASK, frame, 0, 8)
	"	mov $2, %edi\n"
	"	mov %rbp, %rsi\n"
	"	xor %edx, %edx\n"
	"	mov $8, %r10d\n"
	"	syscall\n"
	"	lea 16(%rbp), %rsp\n"
	"	pop %rax; pop %rbx; pop %rcx; pop %rdx; pop %rsi; pop %rdi; pop %rbp\n"
	"	pop %r8; pop %r9; pop %r10; pop %r11\n"
	"	popf\n"
	"	ret $128\n" LABEL(remote_stub_end) ".popsection\n");
#endif

// The stub knows this layout.
struct frame {
	uint64_t signal_mask, unused_result;
	uint64_t saved[SAVED_WORDS];
};

#ifdef __aarch64__
_Static_assert(sizeof(struct frame) == 224, "the stub pops this");

// The kernel would go on with these from a state that it keeps, so as not to wait anew.
static bool resumes_from_saved_state(const struct system_call *call)
{
	const uint64_t *arguments = call->arguments;

	return call->number == SYS_nanosleep ||
	       (call->number == SYS_clock_nanosleep && !(arguments[1] & TIMER_ABSTIME)) ||
	       (call->number == SYS_futex && (arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT &&
		arguments[3]);
}

// The kernel forgets what it had decided about the thread's call once the thread has run.
static void prepare_for_borrowing(struct stopped_thread *thread)
{
	const struct sleep *sleep = &thread->sleep;

	if (sleep->is_in_call && thread->registers.pc + SYSTEM_CALL_SIZE == sleep->pc &&
	    thread->registers.regs[8] == sleep->call.number &&
	    resumes_from_saved_state(&sleep->call))
		thread->registers.regs[8] = SYS_restart_syscall;
}

static void save_registers(const registers *from, uint64_t *saved)
{
	memcpy(saved, from->regs, 21 * sizeof(*saved));
	saved[21] = from->regs[30];
	saved[22] = from->pstate & 0xf0000000;
	saved[23] = from->pc;
}

static void point_at_frame(registers *r, uint64_t frame, uint64_t result)
{
	const uint64_t branch_type = 3 << 10;

	r->sp = r->regs[19] = frame;
	r->regs[20] = result;
	r->pstate &= ~branch_type;
}

static void set_function(registers *r, uint64_t function, const uint64_t *arguments)
{
	r->regs[16] = function;
	memcpy(r->regs, arguments, 3 * sizeof(*arguments));
}

static const int vector_sets[] = {NT_ARM_SVE, NT_PRFPREG};
#else
static void prepare_for_borrowing(MAYBE_UNUSED struct stopped_thread *thread)
{
}

// The stub must do by itself what the kernel would do to make an interrupted call again.
static void save_registers(const registers *from, uint64_t *saved)
{
	int64_t result = (int64_t)from->rax;
	bool restarts = (int64_t)from->orig_rax >= 0 && result <= RESTART_UNLESS_INTERRUPTING &&
			result >= RESTART_WITH_SAVED_STATE;
	uint64_t rax = !restarts                            ? from->rax
		       : result == RESTART_WITH_SAVED_STATE ? SYS_restart_syscall
							    : from->orig_rax;
	uint64_t rip = from->rip - (restarts ? SYSTEM_CALL_SIZE : 0);

	memcpy(saved,
	       (const uint64_t[SAVED_WORDS]){rax, from->rbx, from->rcx, from->rdx, from->rsi,
					     from->rdi, from->rbp, from->r8, from->r9, from->r10,
					     from->r11, from->eflags, rip},
	       SAVED_WORDS * sizeof(*saved));
}

static void point_at_frame(registers *r, uint64_t frame, uint64_t result)
{
	const uint64_t direction_flag = 1 << 10;

	r->rbp = frame;
	r->rsp = frame & ~15ULL;
	r->rbx = result;
	r->eflags &= ~direction_flag;
	r->orig_rax = (uint64_t)-1;
}

static void set_function(registers *r, uint64_t function, const uint64_t *arguments)
{
	r->rax = function;
	r->rdi = arguments[0];
	r->rsi = arguments[1];
	r->rdx = arguments[2];
}

static const int vector_sets[] = {NT_X86_XSTATE, NT_PRFPREG};
#endif

// Takes the widest set that the CPU has.
static void save_vectors(struct remote *remote)
{
	enum {
		LARGEST_STATE = 16 << 10
	};

	remote->vectors = (struct iovec){xmalloc(LARGEST_STATE), LARGEST_STATE};
	for (size_t i = 0; i < ARRAY_SIZE(vector_sets); i++) {
		remote->vector_set = (uintptr_t)vector_sets[i];
		if (!ptrace(PTRACE_GETREGSET, remote->thread->tid, remote->vector_set,
			    &remote->vectors))
			return;
	}
	free(TAKE_PTR(remote->vectors.iov_base));
}

int remote_begin(struct remote *remote, struct stopped_thread *thread, int memory, uint64_t stub)
{
	struct frame frame = {0};

	*remote = (struct remote){thread, stub,
				  REGISTER_SP(&thread->registers) - RED_ZONE - sizeof(frame)};
	if (ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof(uint64_t), &remote->signal_mask))
		return -errno;
	prepare_for_borrowing(thread);
	frame.signal_mask = remote->signal_mask;
	save_registers(&thread->registers, frame.saved);
	if (pwrite(memory, &frame, sizeof(frame), (off_t)remote->frame) != sizeof(frame))
		return -EFAULT;
	return 0;
}

static registers borrowed_registers(const struct remote *remote, const uint8_t *label,
				    size_t result)
{
	registers r = remote->thread->registers;

	point_at_frame(&r, remote->frame, remote->frame + result);
	REGISTER_PC(&r) = remote->stub + (uint64_t)(label - remote_stub);
	return r;
}

// Runs until the stub's own system call has returned. `first_argument` is what that was given.
static long run(struct remote *remote, registers *r, uint64_t *first_argument,
		void (*watch)(void *context, const uint64_t *call), void *context)
{
	const uint64_t end = remote->stub + (uint64_t)(remote_stub_called - remote_stub);
	// The kernel would kill a thread that faults with those signals blocked.
	const uint64_t blocked = ~(1ULL << (SIGSEGV - 1) | 1ULL << (SIGBUS - 1) |
				   1ULL << (SIGILL - 1) | 1ULL << (SIGSYS - 1));
	pid_t tid = remote->thread->tid;
	bool is_inside_call = false;

	if (!remote->is_borrowed)
		save_vectors(remote);
	// The registers come first: from then on the stub restores the mask.
	if (!registers_set(tid, r) || (!TAKE(remote->is_borrowed, true) &&
				       ptrace(PTRACE_SETSIGMASK, tid, sizeof(blocked), &blocked)))
		return -errno;
	for (;;) {
		uint64_t call[CALL_WORDS];
		int status = 0, error = ptrace(PTRACE_SYSCALL, tid, NULL, NULL)
						? -errno
						: stop_await(tid, PTRACE_SYSCALL, &status);

		if (error || !tracee_registers(tid, r))
			return error ?: -ESRCH;
		if (status >> 16)
			continue;
		if (WSTOPSIG(status) != SYSTEM_CALL_STOP)
			return -EFAULT;
		is_inside_call = !is_inside_call;
		if (!is_inside_call && REGISTER_PC(r) == end)
			return 0;
		for (int word = 0; word < CALL_WORDS; word++)
			call[word] = *register_of_call(r, word);
		if (is_inside_call)
			*first_argument = call[1];
		if (is_inside_call && watch)
			watch(context, call);
	}
}

long remote_system_call(struct remote *remote, const uint64_t call[CALL_WORDS])
{
	registers r = borrowed_registers(remote, remote_stub_call, 0);
	uint64_t ignored;

	for (int word = 0; word < CALL_WORDS; word++)
		*register_of_call(&r, word) = call[word];
	return run(remote, &r, &ignored, NULL, NULL) ?: (long)REGISTER_RESULT(&r);
}

long remote_call(struct remote *remote, uint64_t function, const uint64_t arguments[3],
		 void (*watch)(void *context, const uint64_t *call), void *context)
{
	registers r =
		borrowed_registers(remote, remote_stub, offsetof(struct frame, unused_result));
	uint64_t result = 0;

	set_function(&r, function, arguments);
	return run(remote, &r, &result, watch, context) ?: (long)result;
}

// It is first brought to the kind of stop that it came from, where the kernel decides on restarting
// a call and delivers signals. The mask comes before the registers, for the same reason as above.
void remote_end(struct remote *remote)
{
	pid_t tid = remote->thread->tid;
	int status;

	if (!TAKE(remote->is_borrowed, false))
		return;
	ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
	if (!ptrace(PTRACE_CONT, tid, NULL, NULL) && !stop_await(tid, PTRACE_CONT, &status)) {
		if (remote->vectors.iov_base)
			ptrace(PTRACE_SETREGSET, tid, remote->vector_set, &remote->vectors);
		ptrace(PTRACE_SETSIGMASK, tid, sizeof(uint64_t), &remote->signal_mask);
		registers_set(tid, &remote->thread->registers);
	}
	free(remote->vectors.iov_base);
}
