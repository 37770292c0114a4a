// Parks one thread at each of the first instructions of a call to the allocator, inside a signal
// handler. Each line of input parks them all, or lets them finish. It needs x86-64's trap flag.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum {
	STEPS = 96,
	CALLS = 3,
	THREADS = STEPS * CALLS,
	TRAP_FLAG = 0x100,
	SIZE = 40
};

static pthread_barrier_t turn;
static sem_t parked, released;
static __thread int steps_left;
static _Atomic int wrong;

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		;
}

static void on_step(int number, siginfo_t *info, void *context)
{
	(void)number;
	(void)info;
	if (steps_left--)
		return;
	((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
	sem_post(&parked);
	wait_for(&released);
}

// Each call is served from the thread's own cache, so no parked thread holds a lock.
static __attribute__((noinline)) void call(int which, int steps)
{
	char *old = strcpy(malloc(SIZE), "kept"), *block = NULL;

	free(malloc(SIZE));
	steps_left = steps;
	if (steps >= 0)
		__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
	if (which == 0)
		block = malloc(SIZE);
	else if (which == 1)
		block = realloc(NULL, SIZE);
	else
		free(old);
	while (*(volatile int *)&steps_left >= 0)
		;
	if (which < 2) {
		wrong += !block || block == old || strcmp(old, "kept") != 0;
		free(block);
		free(old);
	}
}

static void *take_turns(void *argument)
{
	int index = (int)(long)argument;

	for (;;) {
		pthread_barrier_wait(&turn);
		// A tracker sets itself up with signals blocked, which a trap would not survive.
		for (int i = 0; i < 2; i++)
			call(index % CALLS, i ? index / CALLS : -1);
		pthread_barrier_wait(&turn);
	}
	return NULL;
}

int main(void)
{
	pthread_t thread;
	char line[32];

	setvbuf(stdout, NULL, _IONBF, 0);
	sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO},
		  NULL);
	pthread_barrier_init(&turn, NULL, THREADS + 1);
	for (long i = 0; i < THREADS; i++)
		pthread_create(&thread, NULL, take_turns, (void *)i);
	printf("started %d\n", getpid());
	for (int parks = 1; fgets(line, sizeof(line), stdin); parks = !parks) {
		for (int i = 0; !parks && i < THREADS; i++)
			sem_post(&released);
		pthread_barrier_wait(&turn);
		for (int i = 0; parks && i < THREADS; i++)
			wait_for(&parked);
		printf("took %s", line);
	}
	return wrong;
}
