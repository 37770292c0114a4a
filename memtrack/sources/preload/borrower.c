#include "sources/preload/borrower.h"

#include <errno.h>

#include "sources/preload/inject/filters.h"
#include "sources/preload/installed.h"
#include "sources/preload/program.h"

enum {
	ROOM_FOR_LIBRARY = 2 << 20 // its image, which is mapped before it is first asked
};

struct borrower {
	const struct borrowing *borrowing;
	struct helper *helper; // NULL if this runs in memtrack itself
	struct installed installed;
	int hello_error;
	struct borrowing_outcome outcome;
};

static int ask_memtrack(struct borrower *borrower, enum borrower_question kind, int value)
{
	const struct borrowing *borrowing = borrower->borrowing;
	const struct helper_question question = {(int)kind, value};

	return borrower->helper ? helper_ask(borrower->helper, question)
				: borrowing->answer(borrowing->context, NULL, question);
}

static void watch_for_hello(void *context, const uint64_t *call)
{
	struct borrower *borrower = context;

	if (call[1] == INJECTED_HANDSHAKE)
		borrower->hello_error = ask_memtrack(borrower, BORROWER_SAYS_HELLO, (int)call[2]);
}

static uint64_t flags_for(const struct borrowing *borrowing)
{
	pid_t pid = borrowing->pid;

	return (borrowing->is_forced ? INJECTED_FORCED : 0) |
	       (program_has_little_address_space(pid) ||
				program_could_lock_all(pid, ROOM_FOR_LIBRARY)
			? INJECTED_CRAMPED
			: 0) |
	       (proc_status_field(pid, "Seccomp") ? 0 : INJECTED_UNFILTERED);
}

static int ask_library(struct borrower *borrower, struct remote *remote, int request)
{
	const uint64_t arguments[] = {
		(uint64_t)request, request == INJECTED_PREPARE ? flags_for(borrower->borrowing) : 0,
		0};
	int error = (int)remote_call(remote, borrower->installed.image.entry, arguments,
				     watch_for_hello, borrower);

	return borrower->hello_error ?: error;
}

static int start_library(struct borrower *borrower, struct remote *remote)
{
	struct block_queue *queue = borrower->borrowing->queue;

	for (int request = INJECTED_PREPARE;;) {
		int error = request < 0 ? request : ask_library(borrower, remote, request);

		if (error || request == INJECTED_BEGIN)
			return error;
		request = ask_memtrack(borrower, BORROWER_NEXT_REQUEST, 0);
		if (request >= 0 && queue && !installed_write_queue(&borrower->installed, queue))
			return -EACCES;
	}
}

static int use_thread(struct borrower *borrower, struct stopped_thread *thread)
{
	const struct borrowing *borrowing = borrower->borrowing;
	struct installed *installed = &borrower->installed;
	struct remote remote;

	if (filters_has_dispatch(thread->tid)) {
		borrower->outcome.has_dispatch = true;
		return -EPERM;
	}

	int error = ask_memtrack(borrower, BORROWER_MAY_START, 0)
			    ?: installed_open(installed, thread->tid);

	if (error)
		return error;
	installed_read(installed, borrowing->pid, image_hash(borrowing->library));
	if (!installed->image.magic)
		error = image_load(borrowing->library, thread, installed->memory,
				   &installed->image);
	if (error)
		return error;
	installed_restore_code(installed);
	// The library finds a thread by its thread pointer, which a new program has yet to set.
	if (!borrower->helper)
		stop_set_thread_pointer(thread, installed->image.self);
	error = remote_begin(&remote, thread, installed->memory, installed->image.stub)
			?: start_library(borrower, &remote);
	remote_end(&remote);
	return error;
}

static int on_stopped(void *context, stopped_thread_list *threads)
{
	struct borrower *borrower = context;
	const uint64_t start_ns = monotonic_ns();
	int error = use_thread(borrower, threads->items);

	borrower->outcome.pause_ns = monotonic_ns() - start_ns;
	return error;
}

static void run(void *context, struct helper *helper)
{
	struct borrower *borrower = context;
	struct borrowing_outcome *outcome = &borrower->outcome;
	const pid_t pid = borrower->borrowing->pid;

	borrower->helper = helper;
	outcome->error = filters_check(pid, &outcome->forbidden);
	outcome->is_from_filters = outcome->error;
	if (!outcome->error)
		outcome->error = stop_any_thread(pid, on_stopped, borrower, &outcome->tid);
}

static int answer(void *context, const struct helper *helper, struct helper_question question)
{
	const struct borrowing *borrowing = ((struct borrower *)context)->borrowing;

	return borrowing->answer(borrowing->context, helper, question);
}

struct borrowing_outcome borrower_start_library(const struct borrowing *borrowing)
{
	struct borrower borrower = {borrowing};
	int error = helper_run(&(struct helper_job){run, answer, &borrower, &borrower.outcome,
						    sizeof(borrower.outcome)});

	return error ? (struct borrowing_outcome){error} : borrower.outcome;
}

int borrower_start_library_at_exec(const struct borrowing *borrowing)
{
	struct borrower borrower = {borrowing, .installed.memory = -1};
	struct stopped_thread thread = {borrowing->pid};
	int error = stop_after_exec(&thread) ?: use_thread(&borrower, &thread);

	installed_close(&borrower.installed);
	return error;
}
