#include "sources/preload/library/session.h"

#include <linux/futex.h>

#include "sources/preload/library/clock.h"
#include "sources/preload/library/fatal_signals.h"
#include "sources/preload/library/hello.h"
#include "sources/preload/library/hooks.h"
#include "sources/preload/library/own_image.h"
#include "sources/preload/library/sampler.h"

struct session *session;
struct welcome settings;
const struct control *control;
struct mailbox *mailbox;
bool is_sandboxed, clears_stack;

static uintptr_t first_thread_pointer; // 0 in a library that was put into a running process
static uint32_t last_epoch;
static bool has_left;
// One thread at a time starts a session, so they can share this.
static _Alignas(16) char starting_stack[8 << 10];

struct start {
	enum hello_way way;
	int error;
};

void session_set_apart(void *address, size_t size)
{
	SYSTEM(SYS_munlock, address, size);
	SYSTEM(SYS_madvise, address, size, MADV_DONTFORK);
	SYSTEM(SYS_madvise, address, size, MADV_DONTDUMP);
}

void session_unlock_memory(void)
{
	struct thread *thread = current_thread();

	SYSTEM(SYS_munlock, library_start, own_image_size());
	if (thread_table)
		SYSTEM(SYS_munlock, thread_table, thread_table_size());
	if (!thread)
		return;

	// No ring is unmapped while a lane is taken.
	struct lane lane = lane_take_for(thread, false);

	if (lane.ring) {
		SYSTEM(SYS_munlock, session->area, AREA_SIZE);
		for (struct ring *ring = LOAD(session->rings); ring; ring = ring->next)
			SYSTEM(SYS_munlock, ring, ring->size);
	}
	lane_give_back(thread, lane);
}

static int make_session(void)
{
	struct session *made = map_private(sizeof(*made));
	long error = made ? SYSTEM(SYS_madvise, made, sizeof(*made), MADV_WIPEONFORK) : -ENOMEM;

	if (!error)
		session = made;
	return (int)error;
}

static void run_start(void *context)
{
	struct start *start = context;

	session->epoch = ++last_epoch;
	session->own_pid = (int32_t)SYSTEM(SYS_getpid);
	start->error = hello_say(start->way);
	if (!start->error) {
		has_left = false;
		session->has_many_writers |= settings.needs_exact_time;
		clears_stack = settings.checks_leaks;
		clock_prepare();
		hooks_install_plan(start->way != HELLO_INJECTED);
	}
	STORE(session->state, start->error                   ? SESSION_OFF
			      : start->way == HELLO_INJECTED ? SESSION_PREPARED
							     : SESSION_ON);
}

// Signals are blocked first: a handler that found the session starting would wait for ever.
static int start(enum hello_way way)
{
	struct start start = {way, 0};
	uint64_t signals = block_signals();

	// After an attach, the other threads find the session off meanwhile, and do not wait.
	if (way == HELLO_INJECTED || SWAP_IF(session->state, SESSION_NONE, SESSION_STARTING))
		switch_stack_and_call(&start, run_start, starting_stack + sizeof(starting_stack));
	restore_signals(signals);
	while (LOAD(session->state) == SESSION_STARTING)
		SYSTEM(SYS_ppoll, 0, 0, &(struct timespec){.tv_nsec = 100000});
	return start.error;
}

int session_start_preloaded(const char *socket_name)
{
	first_thread_pointer = thread_pointer();
	for (size_t i = 0; i < sizeof(settings.socket_name) - 1 && socket_name[i]; i++)
		settings.socket_name[i] = socket_name[i];
	return make_session() ?: start(HELLO_AFTER_EXEC);
}

static void unmap_rings(void)
{
	for (struct ring *ring = session->rings, *next; ring; ring = next) {
		next = ring->next;
		SYSTEM(SYS_munmap, ring, ring->size);
	}
}

// The process's other threads are running, and some may be inside the library.
int session_prepare_injected(enum injected_flags flags)
{
	int error = !threads_make_table(flags & INJECTED_CRAMPED) ? -ENOMEM
		    : session                                     ? 0
								  : make_session();

	if (error)
		return error;
	if (control && session->state != SESSION_OFF && session_has_recorder())
		return -EBUSY;
	STORE(session->state, SESSION_OFF);
	// A thread takes a lane before it looks at the state. This is ample time for both to be
	// seen.
	if (control)
		SYSTEM(SYS_ppoll, 0, 0, &(struct timespec){.tv_nsec = 50000});
	threads_drop_countdowns();
	if (!control || threads_are_idle())
		unmap_rings();
	else if (!(flags & INJECTED_FORCED))
		return -EAGAIN;
	// Under mlockall, these would count against the program's limit.
	SYSTEM(SYS_munlock, library_start, own_image_size());
	SYSTEM(SYS_munlock, session, sizeof(*session));
	if (flags & INJECTED_UNFILTERED)
		clock_check_counter();
	sampler_forget_blocks();
	session->rings = session->next_to_check = session->last_in_file = NULL;
	session->large_ring_bytes = session->seeds_taken = 0;
	session->has_inexact_extents = false;
	// Its threads were there before it, and any of them may be the first to write.
	session->has_many_writers = true;
	return start(HELLO_INJECTED);
}

static bool is_on(void)
{
	uint32_t state = LOAD(session->state);

	return state == SESSION_ON || state == SESSION_YIELDING;
}

bool session_resume(void)
{
	if (LOAD(session->state) < SESSION_ON && (has_left || !control))
		STORE(session->state, SESSION_OFF);
	else if (LOAD(session->state) < SESSION_ON && session_has_recorder())
		start(HELLO_AFTER_FORK);
	return is_on();
}

bool session_is_first_thread(const struct thread *thread)
{
	return first_thread_pointer ? thread_pointer() == first_thread_pointer
				    : thread->tid == session->own_pid;
}

void session_leave(void)
{
	struct thread *thread = current_thread();

	fatal_signals_stop_watching();
	has_left = true;
	if (thread)
		thread->guests = GUESTS_NONE;
	STORE(session->state, SESSION_OFF);
}

bool session_has_recorder(void)
{
	const uint32_t *lock_word = (const uint32_t *)&control->alive;

	if (!(LOAD(*lock_word) & FUTEX_OWNER_DIED) && !LOAD(control->closed))
		return true;
	STORE(session->state, SESSION_OFF);
	return false;
}

void session_count_loss(enum loss loss)
{
	if (is_on())
		__atomic_fetch_add(&session->area->lost[loss], 1, __ATOMIC_RELAXED);
}
