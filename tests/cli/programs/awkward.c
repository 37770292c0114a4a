// awkward MODE: behaviour that gets in a tracer's way. Each mode prints what it saw.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void *volatile none, *volatile kept;
static volatile long ticks;

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void start_timer(void (*handler)(int), long microseconds)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK},
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

// One write to its output, of far more than a pipe holds.
static int write_once(void)
{
	static unsigned char bytes[4 << 20];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i % 251;
	fprintf(stderr, "%d\n", getpid());
	fprintf(stderr, "%zd\n", write(STDOUT_FILENO, bytes, sizeof(bytes)));
	return 0;
}

static int wait_once(void)
{
	struct epoll_event event;
	int epoll = epoll_create1(0);
	long start = now_ms();

	fprintf(stderr, "%d\n", getpid());

	int result = epoll_wait(epoll, &event, 1, 4000);

	fprintf(stderr, "%d %ld\n", result, now_ms() - start);
	return 0;
}

static void count_tick(int signal)
{
	ticks += signal == SIGALRM;
}

static int run_under_fast_timer(void)
{
	start_timer(count_tick, 50);
	while (ticks < 20000)
		continue;
	for (int i = 0; i < 1000; i++)
		kept = malloc(4321);
	return 0;
}

// Both signals wait until the handler returns, so another is pending whenever one is delivered.
static void send_two_more(int signal)
{
	if (++ticks < 5000) {
		kill(getpid(), signal);
		kill(getpid(), SIGWINCH);
	}
}

static int run_under_flood(void)
{
	struct sigaction action = {.sa_handler = send_two_more};

	sigfillset(&action.sa_mask);
	sigaction(SIGUSR1, &action, NULL);
	raise(SIGUSR1);
	for (int i = 0; i < 1000; i++)
		kept = malloc(4321);
	return ticks != 5000;
}

// As many signals, but the only other one that is pending is blocked.
static int signal_at_own_pace(void)
{
	sigset_t blocked;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR2);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	raise(SIGUSR2);
	signal(SIGALRM, count_tick);
	while (ticks < 5000)
		raise(SIGALRM);
	return 0;
}

// The two sizes have separate, warm caches and take no lock, so this is sound with glibc.
static void allocate_on_tick(int signal)
{
	if (ticks < 300) {
		free(realloc(none, 500));
		count_tick(signal);
	}
}

static void *allocate_under_timer(void *signal_stack)
{
	sigset_t all;

	free(realloc(none, 499));
	free(realloc(none, 24));
	sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = 1 << 20}, NULL);
	sigfillset(&all);
	pthread_sigmask(SIG_UNBLOCK, &all, NULL);
	start_timer(allocate_on_tick, 2000);
	while (ticks < 300)
		free(realloc(none, 24));
	return NULL;
}

// The thread's stack is mapped later than its signal stack, and so lies below it.
static int allocate_on_high_stack(void)
{
	void *signal_stack =
		mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	return pthread_create(&thread, NULL, allocate_under_timer, signal_stack) ||
	       pthread_join(thread, NULL);
}

static void *do_nothing(void *unused)
{
	return unused;
}

static void *start_threads(void *unused)
{
	for (pthread_t thread; !pthread_create(&thread, NULL, do_nothing, NULL);)
		pthread_join(thread, NULL);
	return unused;
}

static int exit_while_starting_threads(void)
{
	long slowest = 0;

	for (int round = 0; round < 150; round++) {
		long start = now_ms();
		pthread_t thread;

		if (!fork()) {
			pthread_create(&thread, NULL, start_threads, NULL);
			usleep(1000 + round * 10);
			_exit(0);
		}
		wait(NULL);
		slowest = now_ms() - start > slowest ? now_ms() - start : slowest;
	}
	printf("%ld\n", slowest);
	return 0;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(void);
	} modes[] = {
		{"write", write_once},
		{"wait", wait_once},
		{"fast-timer", run_under_fast_timer},
		{"flood", run_under_flood},
		{"own-pace", signal_at_own_pace},
		{"high-stack", allocate_on_high_stack},
		{"exit", exit_while_starting_threads},
	};

	for (size_t i = 0; argc == 2 && i < sizeof(modes) / sizeof(*modes); i++)
		if (!strcmp(argv[1], modes[i].name))
			return modes[i].run();
	return 2;
}
