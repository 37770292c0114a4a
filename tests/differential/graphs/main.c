// usage: graphs SEED...
//
// Each seed gets a process of its own. Every process prints a line: the seed, its pid, and the
// inverted addresses of its lost blocks.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "graphs.h"

enum {
	STACK_SIZE = 128 << 10,
	MOST_SCENES = 12,
	MOST_CHANGES = 60
};

static uint64_t seed;
static bool is_child;
static sem_t has_parked;
static __thread void *volatile in_tls;

// A frame that is still live at the scan must not lie over this program's own old pointers, which
// no tracker could clear. Nothing is wiped before an ordinary exit.
static APART __attribute__((zero_call_used_regs("all"))) void wipe(void)
{
	volatile uint64_t dead[4096];

	for (size_t i = 0; i < sizeof(dead) / sizeof(*dead); i++)
		dead[i] = 0;
}

static void change_some(void)
{
	change_graph(below(MOST_CHANGES));
}

static APART _Noreturn void end(void)
{
	uint32_t way = below(6);

	change_some();
	print_lost_blocks(seed);
	if (way == 0)
		_exit(0);
	if (way == 1)
		abort();
	if (way == 2)
		raise(SIGTERM);
	exit(0);
}

static APART void fork_child(void)
{
	int status;
	pid_t pid = is_child ? -1 : fork();

	if (!pid) {
		is_child = true;
		disown_blocks();
		end();
	}
	check(is_child || (waitpid(pid, &status, 0) == pid && status != 2 << 8));
}

// Its argument, its variables and its result all go with it.
static void *ending_thread(void *argument)
{
	void *volatile local = argument;
	int own[] = {add_root(&local), add_root(&in_tls)};

	change_some();
	forget_root(own[0]);
	forget_root(own[1]);
	return add_loose_block();
}

static void *forking_thread(void *argument)
{
	wipe();
	fork_child();
	wipe();
	return argument;
}

static void *parking_thread(void *argument)
{
	void *volatile local = NULL;

	add_root(&local);
	add_root(&in_tls);
	change_some();
	wipe();
	sem_post(&has_parked);
	while (!argument)
		pause();
	return NULL;
}

static APART void run_thread(void *(*function)(void *), bool has_argument)
{
	pthread_t thread;

	check(!pthread_create(&thread, NULL, function, has_argument ? add_loose_block() : NULL));
	check(function == parking_thread ? !sem_wait(&has_parked) : !pthread_join(thread, NULL));
}

#ifdef __GLIBC__
static ucontext_t scheduler, coroutines[MOST_SCENES];
static int coroutine_count;

static void coroutine(void)
{
	void *volatile local = NULL;

	add_root(&local);
	change_some();
	wipe();
	swapcontext(&coroutines[coroutine_count - 1], &scheduler);
}

static APART void park_coroutine(void)
{
	ucontext_t *context = &coroutines[coroutine_count++];
	void *stack = below(2) ? malloc(STACK_SIZE)
			       : mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	getcontext(context);
	context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
	makecontext(context, coroutine, 0);
	swapcontext(&scheduler, context);
}
#else
static void park_coroutine(void)
{
	// musl has none.
}
#endif

static void *volatile *map_word(int flags)
{
	void *volatile *words =
		mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

	check(words != MAP_FAILED);
	return words + below(1024);
}

static APART void hold_elsewhere(void)
{
	uint32_t way = below(4);

	if (way == 0)
		check(!epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, eventfd(0, 0),
				 &(struct epoll_event){EPOLLIN, {add_pinned_block()}}));
	else if (way == 1)
		*map_word(MAP_SHARED) = add_pinned_block();
	else
		add_root(map_word(way == 2 ? MAP_PRIVATE : MAP_PRIVATE | MAP_NORESERVE));
}

static APART void play_scene(void)
{
	uint32_t kind = below(9);

	if (kind == 0)
		run_thread(ending_thread, true);
	else if (kind == 1)
		run_thread(parking_thread, false);
	else if (kind == 2 && !below(2))
		run_thread(forking_thread, false);
	else if (kind == 3)
		park_coroutine();
	else if (kind == 4)
		fork_child();
	else if (kind == 5)
		hold_elsewhere();
	else
		change_some();
}

static void play(void)
{
	static void *volatile variables[8];

	choose_seed(seed);
	check(!sem_init(&has_parked, 0, 0));
	add_root(&in_tls);
	for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++)
		add_root(&variables[i]);
	for (uint32_t scenes = below(MOST_SCENES); scenes; scenes--) {
		change_some();
		wipe();
		play_scene();
	}
	wipe();
	end();
}

int main(int argc, char **argv)
{
	if (argc == 2) {
		seed = strtoull(argv[1], NULL, 10);
		play();
	}
	// A seed then gives the same addresses each time.
	personality(ADDR_NO_RANDOMIZE);
	for (int i = 1; i < argc; i++) {
		int status;
		pid_t pid;

		check(!posix_spawn(&pid, argv[0], NULL, NULL, (char *[]){argv[0], argv[i], NULL},
				   environ));
		check(waitpid(pid, &status, 0) == pid && status != 2 << 8);
	}
}
