#include "cli/own_stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

#include "util/base.h"

enum {
	STACK_BYTES = 8 << 20, // Linux's usual limit
	GUARD_BYTES = 1 << 20,
};

// makecontext can pass only ints.
static struct {
	int (*function)(int argc, char **argv);
	int argc, result;
	char **argv;
} call;

static void make_call(void)
{
	call.result = call.function(call.argc, call.argv);
}

static void enlarge_thread_stacks(void)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
}

int run_with_enough_stack(int (*function)(int argc, char **argv), int argc, char **argv)
{
	static ucontext_t caller, callee;
	struct rlimit limit;

	enlarge_thread_stacks();
	if (getrlimit(RLIMIT_STACK, &limit) || limit.rlim_cur >= STACK_BYTES)
		return function(argc, argv);

	char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

	if (guard == MAP_FAILED ||
	    mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE))
		exit_out_of_memory();
	call = (__typeof__(call)){.function = function, .argc = argc, .argv = argv};
	getcontext(&callee);
	callee.uc_stack = (stack_t){.ss_sp = guard + GUARD_BYTES, .ss_size = STACK_BYTES};
	callee.uc_link = &caller;
	makecontext(&callee, make_call, 0);
	swapcontext(&caller, &callee);
	return call.result;
}
