// A leak check needs every thread of a process stopped at once. When the process ends, each thread
// stops on its way out, and is kept there until all have come. When the recording ends first, they
// are interrupted.
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "record/heapscan/inspection.h"
#include "sources/uprobes/tracker.h"

#define GATHERING_NS (10 * NS_PER_SECOND)

static bool is_awaited(const struct thread *thread)
{
	return !thread->is_gathered && !thread->is_exiting;
}

static bool is_last(const struct thread *thread)
{
	vec_for_each (other, &thread->process->threads)
		if (*other != thread && !(*other)->is_exiting)
			return false;
	return true;
}

void last_look_at_exit(struct tracker *tracker, struct thread *thread, uint64_t system_call)
{
	const struct record_options *options = recording_options(tracker->recording);
	struct traced_process *process = thread->process;
	int status = tracee_event_pid(thread->tid);

	if (!(options_scan_heap(options) || options->resident) || !process->memory ||
	    process->was_looked_at ||
	    (system_call == SYS_exit && !process->gathering_since_ns && !is_last(thread)))
		return;
	// After the kernel has killed for memory, it frees the pages without waiting.
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
		process->was_looked_at = true;
		inspection_give_up(
			tracker->recording, process->pid, thread->tid,
			"it was killed by SIGKILL, after which its memory cannot be trusted");
		return;
	}
	if (system_call == SYS_exit_group || (system_call == SYS_exit && is_last(thread)))
		process->exiting_tid = thread->tid;
	process->gathering_since_ns = process->gathering_since_ns ?: monotonic_ns();
	thread->is_gathered = true;
}

// An exec ends the other threads too, and waits for them.
static bool is_executing(const struct thread *thread)
{
	AUTO_FREE char *text = proc_read(thread->tid, "syscall", NULL);
	long number = text ? strtol(text, NULL, 10) : 0;

	return number == SYS_execve || number == SYS_execveat;
}

// The caller frees its lists.
static struct stopped_threads catch_up_with(struct tracker *tracker,
					    const struct traced_process *process)
{
	struct stopped_threads threads = {.ending.tid = process->exiting_tid,
					  .lacks_some = process->lacks_threads};

	decode_ring(tracker);
	// The end of a process takes a thread that was ending by itself out of its last stop.
	vec_for_each (thread, &process->threads)
		if ((*thread)->is_gathered && tracee_state((*thread)->tid).pc) {
			vec_push(&threads.tids, (*thread)->tid);
			vec_push(&threads.signal_stacks,
				 (*thread)->state ? (*thread)->state->signal_stack : 0);
		}
	return threads;
}

static void look(struct tracker *tracker, struct traced_process *process, const char *problem)
{
	process->was_looked_at = true;

	struct stopped_threads threads = catch_up_with(tracker, process);

	if (problem || !threads.tids.count)
		inspection_give_up(tracker->recording, process->pid, process->anchor,
				   problem ?: "it ended before it could be stopped");
	else
		inspection_finish_stopped(tracker->recording, process->pid, &threads);
	vec_free(&threads.tids);
	vec_free(&threads.signal_stacks);
}

enum gathering {
	GATHERING_GOES_ON,
	GATHERING_IS_OVER,
	GATHERING_IS_NEEDLESS,
};

// Sets `*problem` if it is over without all threads.
static enum gathering check_gathering(const struct traced_process *process, const char **problem)
{
	enum gathering state = GATHERING_IS_OVER;

	vec_for_each (thread, &process->threads) {
		if (!is_awaited(*thread))
			continue;
		if (is_executing(*thread))
			return GATHERING_IS_NEEDLESS;
		if ((*thread)->is_loose)
			*problem = "one of its threads is no longer traced; use --engine preload";
		else if (monotonic_ns() - process->gathering_since_ns > GATHERING_NS)
			*problem = "one of its threads would not stop";
		else
			state = GATHERING_GOES_ON;
	}
	return *problem ? GATHERING_IS_OVER : state;
}

void last_look_continue(struct tracker *tracker, struct traced_process *process)
{
	const char *problem = NULL;
	enum gathering state = check_gathering(process, &problem);

	if (state == GATHERING_IS_OVER)
		look(tracker, process, problem);
	if (state != GATHERING_GOES_ON)
		supervisor_disperse(tracker, process);
}

// Returns the process, unless it has ended meanwhile.
static struct traced_process *gather(struct tracker *tracker, pid_t pid, const char **problem)
{
	struct traced_process *process = tree_find(tracker, pid);

	process->gathering_since_ns = monotonic_ns();
	process->is_interrupted = true;
	while (process && check_gathering(process, problem) != GATHERING_IS_OVER) {
		// An interrupt is used up by any stop, and a signal's stop is not kept.
		vec_for_each (thread, &process->threads)
			if (is_awaited(*thread))
				ptrace(PTRACE_INTERRUPT, (*thread)->tid, NULL, NULL);
		usleep(100);
		supervisor_handle_changes(tracker);
		process = tree_find(tracker, pid);
		// An exec needs its other threads to end.
		if (process && check_gathering(process, problem) == GATHERING_IS_NEEDLESS) {
			*problem = "it was starting another program";
			break;
		}
	}
	return process;
}

bool last_look_in_passing(void *context, pid_t pid)
{
	struct tracker *tracker = context;
	struct traced_process *process = tree_find(tracker, pid);
	const char *problem = NULL;

	if (!process || !process->memory || process->was_looked_at || process->gathering_since_ns)
		return process;
	if (!(process = gather(tracker, pid, &problem)))
		return true;
	process->is_interrupted = false;
	// Its threads have then gathered for the last look.
	if (process->is_ending)
		return true;

	struct stopped_threads threads = catch_up_with(tracker, process);

	if (!problem && threads.tids.count)
		inspection_look_at_stopped(tracker->recording, pid, &threads);
	vec_free(&threads.tids);
	vec_free(&threads.signal_stacks);
	// A thread that job control has stopped then stops again before it runs, and is left so.
	vec_for_each (thread, &process->threads)
		if ((*thread)->is_gathered && (*thread)->is_stopped_for_job)
			ptrace(PTRACE_INTERRUPT, (*thread)->tid, NULL, NULL);
	supervisor_disperse(tracker, process);
	return true;
}

void last_look_and_release(struct tracker *tracker, pid_t pid)
{
	struct traced_process *process = tree_find(tracker, pid);
	const char *problem = NULL;

	if (process && process->memory && !process->was_looked_at) {
		if (!options_scan_heap(recording_options(tracker->recording)))
			inspection_finish(tracker->recording, pid, (struct ending){0});
		else if ((process = gather(tracker, pid, &problem)))
			look(tracker, process, problem);
	}
	if (!process)
		return;
	process->is_interrupted = false;
	tree_release(tracker, process, NULL);
	supervisor_disperse(tracker, process);
}
