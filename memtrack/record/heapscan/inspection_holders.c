// Stops processes for their scans for holders. All but the last are in passing: the process runs
// on.
#include <errno.h>

#include "process/stop.h"
#include "record/heapscan/inspection_state.h"
#include "util/log.h"

#define POLL_INTERVAL_NS (2 * NS_PER_MS)

void holders_report_problem(struct inspection *inspection, pid_t pid, const char *problem)
{
	if (!inspection->holders || !problem)
		return;
	if (inspection->warnings++ < MAX_WARNINGS)
		log_warning("process %d was not scanned for holders: %s", pid, problem);
	holder_scans_refuse(inspection->holders, pid, problem);
}

void holders_prepare(struct inspection *inspection, pid_t pid)
{
	if (inspection->holders)
		holder_scans_prepare(inspection->holders,
				     process_find(inspection->recording, pid)->space);
}

// A scan before the exit handlers will do, if they have changed next to nothing.
void holders_take_last_scan(struct inspection *inspection, struct inspected_process *process,
			    pid_t pid, const struct stopped_threads *threads)
{
	struct scan_history *history = &process->history;
	const uint64_t size = process->heap->blocks.bytes;
	const struct holder_scan_request request = {pid, TRACE_SCAN_AT_END, monotonic_ns(),
						    history};

	if (inspection->holders && !(history->turn == TURN_EXIT && size <= history->last &&
				     size >= history->last - history->last / 100))
		holders_report_problem(
			inspection, pid,
			inspection_scan(inspection, process, pid, threads, &request));
}

// A realloc that is under way would blur the scan, so the threads get a moment to finish it.
void inspection_look_at_stopped(struct recording *recording, pid_t pid,
				const struct stopped_threads *threads)
{
	struct inspection *inspection = recording_observer(recording)->context;

	recording_catch_up(recording);

	struct inspected_process *process = inspected_process_of(inspection, pid);

	if (!process || process->is_finished || process->heap->users > 1)
		return;
	inspection->must_try_again =
		recording_has_waiting(recording) || process->is_in_exec ||
		(recording_has_moves(recording, pid) && !inspection->is_last_try);
	if (inspection->must_try_again)
		return;

	const char *problem =
		inspection_scan(inspection, process, pid, threads, &inspection->request);

	if (problem) {
		process->history.highest = 2 * process->heap->blocks.bytes;
		holder_scans_refuse(inspection->holders, pid, problem);
	}
}

static int look_at_own_tracee(void *context, stopped_thread_list *stopped)
{
	const struct inspection *inspection = context;
	struct stopped_threads threads = {0};

	vec_for_each (thread, stopped)
		vec_push(&threads.tids, thread->tid);
	inspection_look_at_stopped(inspection->recording, inspection->request.pid, &threads);
	vec_free(&threads.tids);
	return 0;
}

// Such a thread may be waiting for a vfork child, and that for the recorder.
static bool has_thread_that_cannot_stop(pid_t pid)
{
	tid_list tids = {0};
	bool found = false;

	proc_threads(pid, &tids);
	for (size_t i = 0; i < tids.count && !found; i++) {
		AUTO_FREE char *status = proc_read(tids.items[i], "status", NULL);

		found = proc_state(status) == 'D';
	}
	vec_free(&tids);
	return found;
}

static void scan_in_passing(struct inspection *inspection, pid_t pid, enum heap_turn turn)
{
	static const enum trace_scan_occasion occasions[HEAP_TURNS] = {
		[TURN_NONE] = TRACE_SCAN_AT_HIGH,     [TURN_RISE] = TRACE_SCAN_AT_HIGH,
		[TURN_DIP] = TRACE_SCAN_BEFORE_FALL,  [TURN_FALL] = TRACE_SCAN_BEFORE_FALL,
		[TURN_EXIT] = TRACE_SCAN_BEFORE_EXIT,
	};
	struct recording *recording = inspection->recording;
	struct inspected_process *process;
	int error = 0;

	holders_prepare(inspection, pid);
	for (int tries = 1;
	     tries <= MOST_STOPS && (process = inspected_process_of(inspection, pid)); tries++) {
		inspection->is_last_try = tries == MOST_STOPS;
		inspection->must_try_again = has_thread_that_cannot_stop(pid);
		inspection->request = (struct holder_scan_request){
			pid, occasions[turn], monotonic_ns(), &process->history, turn};
		if (!inspection->must_try_again && !recording_look_at_tracee(recording, pid))
			error = stop_all_threads(pid, look_at_own_tracee, inspection);
		if (error || !inspection->must_try_again)
			break;
		usleep(PAUSE_BETWEEN_STOPS_US);
	}
	if (!(process = inspected_process_of(inspection, pid)))
		return;
	process->history.tried_ns = monotonic_ns();
	if (error && error != -ESRCH) {
		process->history.highest = 2 * process->heap->blocks.bytes;
		holder_scans_refuse(inspection->holders, pid, inspection_stop_problem(error));
	}
}

static bool is_due(const struct inspection *inspection, struct inspected_process *process,
		   enum heap_turn turn)
{
	return process && !process->is_finished && process->has_allocated &&
	       process->heap->users == 1 &&
	       holder_scan_is_due(inspection->holders, &process->history, process->heap, turn);
}

void inspection_note_turn(struct recording *recording, pid_t pid, enum heap_turn turn)
{
	struct inspection *inspection = recording_observer(recording)->context;

	if (inspection && inspection->holders &&
	    is_due(inspection, inspected_process_of(inspection, pid), turn))
		scan_in_passing(inspection, pid, turn);
}

void holders_poll(struct inspection *inspection, uint64_t now_ns)
{
	tid_list due = {0};

	if (!inspection->holders || now_ns < inspection->next_holders_poll_ns)
		return;
	inspection->next_holders_poll_ns = now_ns + POLL_INTERVAL_NS;
	holder_scans_tend(inspection->holders);
	process_for_each (row, inspection->recording, PART_INSPECTION)
		if (is_due(inspection, row->parts[PART_INSPECTION], TURN_NONE))
			vec_push(&due, row->pid);
	vec_for_each (pid, &due)
		if (inspected_process_of(inspection, *pid))
			scan_in_passing(inspection, *pid, TURN_NONE);
	vec_free(&due);
}
