// A legal program made from a seed. It mixes threads, processes, libraries, signals, jumps,
// blocking calls and resource limits, checks that each behaves as POSIX says, and logs every call
// that it makes to the allocator. The log is what a tracker must report.
//
// What an actor does depends only on its seed, so the output is the same in every run.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define check(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

enum {
	MAX_BLOCKS = 16
};

// One thread's part of the play.
struct actor {
	uint64_t random;
	uint32_t seed;
	unsigned budget; // how many more actions it and those that it starts may take
	bool limited;    // a resource limit was lowered, so a tracker may say that it gave up
	void *blocks[MAX_BLOCKS];
};

// main.c
_Noreturn void fail(const char *condition, const char *file, int line);
unsigned pick(struct actor *actor, unsigned choices);
// A new actor, which takes part of this one's budget and none of its blocks.
struct actor split(struct actor *actor);
void play(struct actor *actor);
extern const char *player_path, *log_path;

// log.c. The kinds and the sites are numbered as seeds.py numbers them.
enum call_kind {
	CALL_ALLOC = 1,
	CALL_REALLOC,
	CALL_FREE
};
enum call_site {
	SITE_NONE,
	SITE_MALLOC,
	SITE_CALLOC,
	SITE_REALLOC,
	SITE_ALIGNED,
	SITE_PLUGIN
};
struct call {
	enum call_kind kind;
	enum call_site site;
	uint32_t route; // the frames above the site, as base-4 digits with the innermost last
	uintptr_t address, old_address;
	size_t size;
};
void log_open(void);
// Safe in a signal handler.
void log_call(const struct actor *actor, struct call call);
void log_print_summary(uint32_t seed, int status);

// heap.c
void act_allocate(struct actor *actor);
void act_load_plugin(struct actor *actor);
void free_block(struct actor *actor, void **block);
// Held around dlopen and fork, since a child must not inherit a half-loaded library.
extern pthread_mutex_t loader_lock;

// threads.c
pthread_t start_thread(void *(*body)(void *), void *argument);
void act_start_threads(struct actor *actor);
void act_cancel_thread(struct actor *actor);

// processes.c
void act_fork(struct actor *actor);
void act_spawn(struct actor *actor);
void act_stop_child(struct actor *actor);
void act_limit_child(struct actor *actor);
int wait_status(pid_t child, int options);

// signals.c
void signals_install(void);
void act_raise(struct actor *actor);
void act_timer(struct actor *actor);
void act_jump(struct actor *actor);
void act_switch_context(struct actor *actor);

// blocking.c
void act_block(struct actor *actor);
// Returns the former mask.
sigset_t block_child_signal(void);

// messages.c
void act_pass_messages(struct actor *actor);

// exceptions.c
void exceptions_install(void);
void act_throw(struct actor *actor);
