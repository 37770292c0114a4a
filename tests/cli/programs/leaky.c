// usage: leaky MODE [SIGNAL]; each mode loses blocks of LOST bytes, and says how many.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memtrack.h"

#define APART __attribute__((noinline))
#define check(condition) ((condition) ? (void)0 : _exit(99))

enum {
	LOST = 7001,
	COUNT = 200,
	MIB = 1 << 20
};

static void *volatile kept[COUNT];

static APART void wipe(void)
{
	volatile char dead[32 << 10];

	for (size_t i = 0; i < sizeof(dead); i++)
		dead[i] = 0;
}

// The array's memory comes back as a buffer that is never written.
static APART int reuse(void)
{
	void *volatile *items = malloc(COUNT * sizeof(*items));

	for (int i = 0; i < COUNT; i++)
		items[i] = malloc(LOST);
	free((void *)items);
	kept[0] = malloc(COUNT * sizeof(*items));
	return COUNT;
}

// The array moves as it grows, and ends up smaller than it was.
static APART int shrink(void)
{
	void *volatile *items = NULL;

	for (size_t i = 0; i < COUNT; i++) {
		items = reallocarray((void *)items, i + 1, sizeof(*items));
		items[i] = malloc(LOST);
		kept[i] = malloc(i * sizeof(*items));
	}
	kept[0] = realloc((void *)items, (COUNT - 1) * sizeof(*items));
	return 1;
}

// The new block would get the freed one's address.
static APART int dangle(void)
{
	free(kept[0] = malloc(LOST));
	kept[1] = malloc(LOST);
	kept[1] = NULL;
	return 1;
}

static void *do_nothing(void *unused)
{
	return unused;
}

// The memory is the program's own again once the thread has ended.
static APART int own_stack(void)
{
	void **memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_attr_t attributes;
	pthread_t thread;

	check(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, memory, MIB));
	check(!pthread_create(&thread, &attributes, do_nothing, NULL) &&
	      !pthread_join(thread, NULL));
	memory[100] = malloc(LOST);
	return 0;
}

// The child has none of these pages mapped in, and its scan must not create the untouched ones.
static APART int share(void)
{
	const size_t size = 64L * MIB;
	void **memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	unsigned char is_resident = 0;

	memory[MIB] = malloc(LOST);
	wipe();
	if (!fork())
		_exit(0);
	wait(NULL);
	check(!mincore(memory, 1, &is_resident) && !is_resident);
	return 0;
}

static APART int cycle(void)
{
	void *volatile *first = malloc(LOST), *volatile *second = malloc(LOST);

	*first = (void *)second;
	*second = (void *)first;
	return 2;
}

// A guard page is freed as it is, and a large block is never touched.
static APART int protect(void)
{
	size_t page = (size_t)getpagesize();
	char *stack = aligned_alloc(page, 64 * MIB);
	void *volatile *sealed = aligned_alloc(page, page);
	struct rusage usage;

	stack[page] = 1;
	check(!mprotect(stack + page, page, PROT_NONE));
	free(stack);
	kept[0] = malloc(1024 * (size_t)MIB);
	kept[1] = (void *)sealed;
	*sealed = malloc(LOST);
	check(!mprotect((void *)sealed, page, PROT_NONE));
	check(!getrusage(RUSAGE_SELF, &usage) && usage.ru_maxrss < 200 << 10);
	return 0;
}

// A block from outside the region holds one from inside it. Another did, but is lost itself.
static APART int region(void)
{
	void *volatile *holder = kept[0] = malloc(64), *volatile *lost_holder = malloc(64);

	memtrack_region_start("inside");
	*holder = malloc(LOST);
	*lost_holder = malloc(LOST);
	memtrack_region_stop("inside");
	return 1;
}

static void *reallocate(void *unused)
{
	for (;;) {
		void *volatile *items = NULL;

		for (size_t i = 0; i < 30; i++) {
			items = reallocarray((void *)items, i + 1, 600);
			items[i] = malloc(LOST);
		}
		for (size_t i = 0; i < 30; i++)
			free(items[i]);
		free((void *)items);
	}
	return unused;
}

#ifdef __x86_64__
// The only pointer is in the upper half of a wide register.
static __attribute__((target("avx2"))) void *hold_in_vector(void *unused)
{
	kept[0] = malloc(LOST);
	wipe();
	__asm__ volatile("vpbroadcastq %0, %%ymm5; vperm2i128 $8, %%ymm5, %%ymm5, %%ymm5\n"
			 "movq $0, %0; 1: pause; jmp 1b"
			 : "+m"(kept[0])::"xmm5");
	return unused;
}
#endif

static int race(void)
{
	pthread_t thread;

	check(!pthread_create(&thread, NULL, reallocate, NULL));
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		check(!pthread_create(&thread, NULL, hold_in_vector, NULL));
#endif
	usleep(20000);
	return 0;
}

static void pass_on(int number)
{
	raise(number);
}

// Every action must look as it would bare, and the signal must then kill in the way that is asked.
static void die(const char *way, int number)
{
	struct sigaction action = {.sa_handler = SIG_DFL}, former;
	sigset_t all, none;

	check(!sigaction(SIGHUP, NULL, &former) &&
	      (former.sa_handler == SIG_DFL || former.sa_handler == SIG_IGN));
	if (!strcmp(way, "once"))
		action = (struct sigaction){.sa_handler = pass_on, .sa_flags = (int)SA_RESETHAND};
	check(!sigaction(number, &action, NULL) && !sigaction(number, NULL, &former));
	check(former.sa_handler == action.sa_handler && !(former.sa_flags & SA_SIGINFO));
	if (!strcmp(way, "fault"))
		*(volatile int *)kept[1] = 1;
	if (!strcmp(way, "abort"))
		abort();
	sigfillset(&all);
	sigemptyset(&none);
	check(!sigprocmask(SIG_SETMASK, strcmp(way, "ppoll") ? &none : &all, NULL));
	kill(getpid(), number);
	ppoll(NULL, 0, NULL, &none);
	_exit(98);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(void);
	} modes[] = {{"reuse", reuse},     {"shrink", shrink},       {"cycle", cycle},
		     {"protect", protect}, {"region", region},       {"race", race},
		     {"dangle", dangle},   {"own-stack", own_stack}, {"share", share}};
	int (*run)(void) = cycle;

	for (size_t i = 0; i < sizeof(modes) / sizeof(*modes); i++)
		if (!strcmp(argv[1], modes[i].name))
			run = modes[i].run;
	printf("%d\n", run() * LOST);
	fflush(stdout);
	if (argc > 2) {
		wipe();
		die(argv[1], (int)strtol(argv[2], NULL, 10));
	}
}
