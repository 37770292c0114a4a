// Signals, and the other ways of leaving a stack. A handler allocates only when its own thread
// raised the signal, since malloc may not be interrupted by itself.
#include <poll.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include "player.h"

#define OTHER_STACK_BYTES ((size_t)128 * 1024)
#define GUARD_BYTES ((size_t)64 * 1024)

static __thread struct actor *volatile current;
static __thread sigjmp_buf *volatile way_out;
static __thread volatile sig_atomic_t handled, ticks;

static void on_raised(int signal_number __attribute__((unused)))
{
	handled++;
	act_allocate(current);
	if (way_out)
		siglongjmp(*way_out, 1);
}

// The first one blocks, wherever it has interrupted its thread.
static void on_tick(int signal_number __attribute__((unused)))
{
	if (!ticks++)
		check(poll(NULL, 0, 2) == 0);
}

void signals_install(void)
{
	check(sigaction(SIGUSR1,
			&(struct sigaction){.sa_handler = on_raised, .sa_flags = SA_ONSTACK},
			NULL) == 0);
	check(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_tick}, NULL) == 0);
}

static void *map_stack(void)
{
	char *stack = mmap(NULL, OTHER_STACK_BYTES + 2 * GUARD_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(stack != MAP_FAILED);
	// Guards at both ends catch a tracker that reads or writes past the stack.
	check(mprotect(stack, GUARD_BYTES, PROT_NONE) == 0 &&
	      mprotect(stack + OTHER_STACK_BYTES + GUARD_BYTES, GUARD_BYTES, PROT_NONE) == 0);
	return stack + GUARD_BYTES;
}

static void unmap_stack(char *stack)
{
	check(munmap(stack - GUARD_BYTES, OTHER_STACK_BYTES + 2 * GUARD_BYTES) == 0);
}

static void raise_now_or_later(struct actor *actor)
{
	sigset_t set, pending;

	if (pick(actor, 2)) {
		check(raise(SIGUSR1) == 0);
		return;
	}
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	check(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && raise(SIGUSR1) == 0);
	act_allocate(actor);
	check(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1) && !handled);
	check(pthread_sigmask(SIG_UNBLOCK, &set, NULL) == 0);
}

void act_raise(struct actor *actor)
{
	void *volatile stack = pick(actor, 2) ? map_stack() : NULL;
	sigjmp_buf buffer;

	if (stack)
		check(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = OTHER_STACK_BYTES}, NULL) ==
		      0);
	current = actor;
	handled = 0;
	way_out = pick(actor, 2) ? &buffer : NULL;
	if (!sigsetjmp(buffer, 1))
		raise_now_or_later(actor);
	way_out = NULL;
	check(handled == 1);
	if (stack) {
		check(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0);
		unmap_stack(stack);
	}
}

// Signals at 2 kHz, which land anywhere: in the allocator, and in whatever a tracker puts there.
void act_timer(struct actor *actor)
{
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR2};
	const struct itimerspec period = {{0, 500000}, {0, 1000 + pick(actor, 100000)}};
	timer_t timer;

	event._sigev_un._tid = gettid();
	ticks = 0;
	check(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
	check(timer_settime(timer, 0, &period, NULL) == 0);
	for (int i = 0; i < 8; i++)
		act_allocate(actor);
	while (!ticks)
		usleep(100);
	check(timer_delete(timer) == 0);
}

// NOLINTNEXTLINE(misc-no-recursion): the frames are there to be jumped over
static FRAME void descend(struct actor *actor, jmp_buf *top, unsigned depth)
{
	if (!pick(actor, 8))
		act_allocate(actor);
	if (depth)
		descend(actor, top, depth - 1);
	else if (top)
		longjmp(*top, 1);
}

void act_jump(struct actor *actor)
{
	jmp_buf top;

	if (!setjmp(top))
		descend(actor, &top, pick(actor, 24));
	act_allocate(actor);
}

static __thread ucontext_t *thread_context, *fiber_context;

static void run_fiber(void)
{
	act_allocate(current);
	check(swapcontext(fiber_context, thread_context) == 0);
	act_allocate(current);
}

void act_switch_context(struct actor *actor)
{
	ucontext_t thread, fiber;

	current = actor;
	thread_context = &thread;
	fiber_context = &fiber;
	check(getcontext(&fiber) == 0);
	fiber.uc_stack = (stack_t){.ss_sp = map_stack(), .ss_size = OTHER_STACK_BYTES};
	fiber.uc_link = &thread;
	makecontext(&fiber, run_fiber, 0);
	check(swapcontext(&thread, &fiber) == 0);
	act_allocate(actor);
	check(swapcontext(&thread, &fiber) == 0);
	unmap_stack(fiber.uc_stack.ss_sp);
	thread_context = fiber_context = NULL;
}
