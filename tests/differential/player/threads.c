#include <semaphore.h>

#include "player.h"

// Small enough for many threads under a limit on address space.
#define STACK_BYTES ((size_t)512 * 1024)

pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;

	check(pthread_attr_init(&attributes) == 0);
	check(pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
	check((errno = pthread_create(&thread, &attributes, body, argument)) == 0);
	pthread_attr_destroy(&attributes);
	return thread;
}

static void allocate_while_ending(void *actor)
{
	act_allocate(actor);
}

static pthread_key_t ending;

static __attribute__((constructor)) void make_key(void)
{
	check(pthread_key_create(&ending, allocate_while_ending) == 0);
}

static void *play_thread(void *actor)
{
	play(actor);
	if (pick(actor, 2))
		check(pthread_setspecific(ending, actor) == 0);
	if (pick(actor, 2))
		pthread_exit(NULL);
	return NULL;
}

void act_start_threads(struct actor *actor)
{
	struct actor others[3];
	pthread_t threads[COUNT_OF(others)];
	unsigned count = 1 + pick(actor, COUNT_OF(others));

	for (unsigned i = 0; i < count; i++) {
		others[i] = split(actor);
		threads[i] = start_thread(play_thread, &others[i]);
	}
	// This one carries on meanwhile, and afterwards frees what the others allocated.
	struct actor meanwhile = split(actor);
	play(&meanwhile);
	for (unsigned i = 0; i < count; i++) {
		check(pthread_join(threads[i], NULL) == 0);
		for (unsigned block = pick(actor, MAX_BLOCKS); block < MAX_BLOCKS; block++)
			free_block(actor, &others[i].blocks[block]);
	}
}

struct sleeper {
	struct actor actor;
	sem_t ready;
};

static void *sleep_until_cancelled(void *argument)
{
	struct sleeper *sleeper = argument;

	pthread_cleanup_push(allocate_while_ending, &sleeper->actor);
	sem_post(&sleeper->ready);
	// malloc is no cancellation point, so these all happen although the request may be waiting.
	act_allocate(&sleeper->actor);
	for (;;)
		pause();
	pthread_cleanup_pop(0);
	return NULL;
}

void act_cancel_thread(struct actor *actor)
{
	struct sleeper sleeper = {.actor = split(actor)};
	void *result;

	actor->budget += sleeper.actor.budget;
	sem_init(&sleeper.ready, 0, 0);
	pthread_t thread = start_thread(sleep_until_cancelled, &sleeper);
	check(sem_wait(&sleeper.ready) == 0);
	usleep(pick(actor, 2) * 1000);
	check(pthread_cancel(thread) == 0);
	check(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}
