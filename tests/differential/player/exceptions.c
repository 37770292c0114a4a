// Unwinding through `operator new`, and so through whatever a tracker puts there. The C++ library
// is called by its symbols' names, so that the player needs only a C compiler.
#include <dlfcn.h>

#include "player.h"

#define TOO_MUCH ((size_t)1 << 60)

static void *(*new_array)(size_t size);
static void *(*new_array_or_null)(size_t size, const void *tag);
static void (*throw_bad_alloc)(void);
static __thread unsigned pause_microseconds;
static __thread bool ends_thread;

static void pause_and_give_up(void)
{
	usleep(pause_microseconds);
	if (ends_thread)
		pthread_exit(&pause_microseconds);
	throw_bad_alloc();
}

void exceptions_install(void)
{
	void *library = dlopen("libstdc++.so.6", RTLD_NOW);

	check(library);
	new_array = dlsym(library, "_Znam");
	new_array_or_null = dlsym(library, "_ZnamRKSt9nothrow_t");
	throw_bad_alloc = dlsym(library, "_ZSt17__throw_bad_allocv");
	((void (*)(void (*)(void)))dlsym(library, "_ZSt15set_new_handlerPFvvE"))(pause_and_give_up);
}

static void note_unwinding(bool **was_unwound)
{
	**was_unwound = true;
}

struct ending_thread {
	unsigned pause_microseconds;
	bool was_unwound;
};

static void *end_inside_new(void *argument)
{
	struct ending_thread *thread = argument;
	__attribute__((cleanup(note_unwinding))) bool *was_unwound = &thread->was_unwound;

	pause_microseconds = thread->pause_microseconds;
	ends_thread = true;
	check(!new_array(TOO_MUCH) && !was_unwound);
	return NULL;
}

void act_throw(struct actor *actor)
{
	struct ending_thread thread = {pause_microseconds = pick(actor, 3000), false};

	// An older unwinder takes the loader's own lock.
	pthread_mutex_lock(&loader_lock);
	if (pick(actor, 2))
		check(!new_array_or_null(TOO_MUCH, ""));
	else
		check(pthread_join(start_thread(end_inside_new, &thread), NULL) == 0 &&
		      thread.was_unwound);
	pthread_mutex_unlock(&loader_lock);
	act_allocate(actor);
}
