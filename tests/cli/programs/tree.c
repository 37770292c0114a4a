// Runs the steps that its arguments name, in turn. Each allocates blocks of sizes of its own.
//
//   take N      allocates N bytes, and frees them
//   keep N      allocates N bytes, which drop frees
//   fork        goes on in a child, and waits for it
//   run PATH    goes on in that program
//   miss PATH   tries to start a program that may not be run
//   forbid      installs a seccomp filter that kills the process for making a socket
//   allow       installs one that forbids only what nobody calls
//   busy        forbids while threads allocate, and prints how often each did
//   unshare     enters a new network namespace
//   map N       maps N bytes, and touches them
//   debug       has a child ask to be traced
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	THREADS = 4,
	FIRST_BUSY_SIZE = 9000,
	LEAST_ROUNDS = 200
};

static atomic_long rounds[THREADS];
static atomic_bool must_stop;
static void *volatile kept;

static void require(int condition)
{
	if (!condition)
		abort();
}

static void take(size_t size)
{
	void *volatile block = malloc(size);

	free(block);
}

static void forbid(int call)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned int)call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(rules[0]), rules};

	require(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	require(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter));
}

static void *churn(void *argument)
{
	atomic_long *count = argument;

	for (; !must_stop; ++*count)
		take(FIRST_BUSY_SIZE + (size_t)(count - rounds));
	return NULL;
}

static void await_more_rounds(void)
{
	for (int i = 0; i < THREADS; i++)
		for (long wanted = rounds[i] + LEAST_ROUNDS; rounds[i] < wanted;)
			sched_yield();
}

static void forbid_while_busy(void)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		require(!pthread_create(&threads[i], NULL, churn, &rounds[i]));
	await_more_rounds();
	forbid(SYS_socket);
	await_more_rounds();
	must_stop = 1;
	for (int i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
		dprintf(STDOUT_FILENO, "%d %ld\n", FIRST_BUSY_SIZE + i, (long)rounds[i]);
	}
}

static void go_on_in_child(void)
{
	int status;
	pid_t child = fork();

	if (!child)
		return;
	require(waitpid(child, &status, 0) == child);
	exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void debug_child(void)
{
	int status;
	pid_t child = fork();

	if (!child)
		_exit(ptrace(PTRACE_TRACEME, 0, NULL, NULL) || raise(SIGUSR1));
	require(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
	require(!ptrace(PTRACE_CONT, child, NULL, NULL));
	require(waitpid(child, &status, 0) == child && !status);
}

static void map(size_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(start != MAP_FAILED);
	memset(start, 1, size);
}

int main(int count, char **words)
{
	for (char **word = words + 1; word < words + count; word++) {
		if (!strcmp(*word, "take"))
			take(strtoul(*++word, NULL, 10));
		else if (!strcmp(*word, "keep"))
			kept = malloc(strtoul(*++word, NULL, 10));
		else if (!strcmp(*word, "drop"))
			free(kept);
		else if (!strcmp(*word, "map"))
			map(strtoul(*++word, NULL, 10));
		else if (!strcmp(*word, "fork"))
			go_on_in_child();
		else if (!strcmp(*word, "run"))
			require(!execv(word[1], word + 1));
		else if (!strcmp(*word, "miss"))
			require(execv(*++word, words));
		else if (!strcmp(*word, "forbid"))
			forbid(SYS_socket);
		else if (!strcmp(*word, "allow"))
			forbid(SYS_reboot);
		else if (!strcmp(*word, "busy"))
			forbid_while_busy();
		else if (!strcmp(*word, "unshare"))
			require(!unshare(CLONE_NEWNET));
		else if (!strcmp(*word, "debug"))
			debug_child();
		else
			abort();
	}
	return 0;
}
