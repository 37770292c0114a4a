#include "record/heapscan/inspection.h"

#include <errno.h>
#include <time.h>

#include "process/stop.h"
#include "record/heapscan/inspection_state.h"
#include "record/heapscan/residency.h"
#include "record/heapscan/scan.h"
#include "record/lifecycle.h"
#include "util/log.h"

#define POLL_INTERVAL_NS (10 * NS_PER_MS)
#define READING_INTERVAL_NS NS_PER_SECOND
#define LONGEST_DEATH_NS (5 * NS_PER_SECOND)
#define SMALLEST_RISE (1 << 20)

enum {
	TIME_SHARE = 50,      // readings, and the polls for them, each take one part in this many
	NEW_HIGH_PERCENT = 1, // a rise above the highest reading that calls for another
	LEAP_PERCENT = 25,    // one that does so whatever the readings have cost
};

static struct inspected_process *give_heap(struct inspection *inspection, uint32_t pid,
					   struct heap *heap)
{
	struct inspected_process *process =
		inspected_process_of(inspection, (pid_t)pid) ?: xcalloc(1, sizeof(*process));

	process_set_part(inspection->recording, (pid_t)pid, PART_INSPECTION, process);
	heap_release(process->heap);
	*process = (struct inspected_process){
		heap, .history = {.highest = heap->blocks.bytes, .start_ns = monotonic_ns()}};
	return process;
}

// Without notes, blocks outside a region are unknown, as are those that a function of --allocator
// gets inside.
static bool may_hide_blocks(const struct record_options *options)
{
	return options->regions || options->has_own_allocators;
}

static void note_exec(struct inspection *inspection, uint32_t pid)
{
	const struct record_options *options = recording_options(inspection->recording);
	struct heap *heap = heap_new();

	heap->has_earlier_blocks =
		!inspected_process_of(inspection, (pid_t)pid) && !options->command;
	heap->has_python_pool = options->python;
	heap->has_custom_blocks = options->has_own_allocators;
	heap->has_hidden_blocks = may_hide_blocks(options);
	give_heap(inspection, pid, heap);
}

static void note_fork(struct inspection *inspection, const struct trace_event *event)
{
	const struct inspected_process *parent =
		inspected_process_of(inspection, (pid_t)event->fork.parent_pid);
	struct heap *heap = parent ? parent->heap : NULL;

	if (heap && event->fork.shares_memory)
		heap->users++;
	else
		heap = heap_fork(heap);
	give_heap(inspection, event->pid, heap);
}

static void report_scan(struct inspection *inspection, pid_t pid, const char *problem)
{
	if (problem && inspection->warnings++ < MAX_WARNINGS)
		log_warning("process %d was not checked for leaks: %s", pid, problem);
	recording_event(
		inspection->recording, NULL,
		&(struct trace_event){TRACE_SCAN, (uint32_t)pid, (uint32_t)pid, .text = problem});
}

static void forget_process(struct inspection *inspection, pid_t pid)
{
	AUTO_FREE struct inspected_process *process = inspected_process_of(inspection, pid);

	heap_release(process->heap);
	process_set_part(inspection->recording, pid, PART_INSPECTION, NULL);
	inspection->last_pid = 0;
}

static void note_exit(struct inspection *inspection, struct inspected_process *process, pid_t pid)
{
	if (recording_options(inspection->recording)->leak_check && !process->is_finished &&
	    process->heap->users == 1 && process->has_allocated &&
	    inspection->warnings++ < MAX_WARNINGS)
		log_warning(
			"process %d was not checked for leaks: it ended without calling libc, or "
			"by a "
			"signal that no handler could catch; --engine bpf checks all but SIGKILL",
			pid);
	forget_process(inspection, pid);
}

static void note_event(void *context, const struct trace_event *event)
{
	struct inspection *inspection = context;

	if (event->type == TRACE_FORK)
		note_fork(inspection, event);
	else if (event->type == TRACE_EXEC)
		note_exec(inspection, event->pid);
	if (event->pid != inspection->last_pid || !inspection->last_process) {
		inspection->last_pid = event->pid;
		inspection->last_process =
			event->pid ? inspected_process_of(inspection, (pid_t)event->pid) : NULL;
	}

	struct inspected_process *process = inspection->last_process;

	if (!process)
		return;
	heap_apply(process->heap, event,
		   event->type <= TRACE_REALLOC &&
			   recording_function_aligns(inspection->recording, event->fn));
	process->has_changed |= event->type <= TRACE_REALLOC;
	process->has_allocated |= event->type == TRACE_ALLOC || event->type == TRACE_REALLOC;
	if (event->type == TRACE_EXIT)
		note_exit(inspection, process, (pid_t)event->pid);
}

static void expect_free(void *context, uint64_t address)
{
	const struct inspection *inspection = context;

	if (inspection->last_pid && inspection->last_process)
		block_table_expect_free(&inspection->last_process->heap->blocks, address);
}

bool inspection_survey(struct inspection *inspection, struct survey *survey,
		       const struct inspected_process *process, pid_t pid, pid_t tid)
{
	const struct space *known = process_find(inspection->recording, pid)->space;

	if (!survey_take(survey, process->heap, tid, recording_files(inspection->recording),
			 &inspection->cache))
		return false;
	if (known)
		survey->space->own_code = known->own_code;
	return true;
}

static void take_reading(struct inspection *inspection, pid_t pid, pid_t tid)
{
	struct inspected_process *process = inspected_process_of(inspection, pid);
	struct survey survey;

	if (!process || process->is_in_exec || !recording_options(inspection->recording)->resident)
		return;
	// From before the reading, so that a change during it calls for another.
	process->read_rss = proc_status_field(tid, "VmRSS") << 10;
	process->highest_read_rss = MAX(process->highest_read_rss, process->read_rss);
	if (inspection_survey(inspection, &survey, process, pid, tid))
		residency_read(inspection->recording, pid, &survey);
	survey_free(&survey);
	if ((process = inspected_process_of(inspection, pid))) {
		process->read_ns = monotonic_ns();
		process->has_changed = false;
	}
}

static bool has_risen(const struct inspected_process *process, uint64_t rss, unsigned int percent)
{
	uint64_t highest = process->highest_read_rss;

	return rss > highest + MAX(highest / 100 * percent, SMALLEST_RISE);
}

// Readings at leaps together cost about five times the last one, however large the process grows.
static bool is_reading_due(const struct inspection *inspection,
			   const struct inspected_process *process, uint64_t rss, uint64_t now_ns)
{
	if (process->highest_read_rss && has_risen(process, rss, LEAP_PERCENT))
		return true;
	return now_ns >= inspection->next_reading_ns &&
	       (has_risen(process, rss, NEW_HIGH_PERCENT) ||
		(now_ns - process->read_ns >= READING_INTERVAL_NS &&
		 (process->has_changed || rss != process->read_rss)));
}

struct due_reading {
	pid_t pid, tid;
};

static void take_due_readings(void *context, uint64_t now_ns)
{
	struct inspection *inspection = context;
	VEC(struct due_reading) due = {0};

	if (!recording_options(inspection->recording)->resident ||
	    now_ns < inspection->next_poll_ns)
		return;
	process_for_each (row, inspection->recording, PART_INSPECTION) {
		const struct inspected_process *process = row->parts[PART_INSPECTION];
		uint64_t rss = 0;
		pid_t tid = process->is_finished ? 0 : proc_living_thread(row->pid, &rss);

		if (rss && is_reading_due(inspection, process, rss, now_ns))
			vec_push(&due, {row->pid, tid});
	}
	inspection->next_poll_ns =
		now_ns + MAX(POLL_INTERVAL_NS, (monotonic_ns() - now_ns) * TIME_SHARE);
	vec_for_each (reading, &due) {
		recording_catch_up(inspection->recording);

		size_t known_files = inspection->cache.traits.count;
		uint64_t start_ns = thread_cpu_ns();

		take_reading(inspection, reading->pid, reading->tid);
		// Reading a file's symbols is paid for once, and says nothing of the next reading.
		if (inspection->cache.traits.count == known_files)
			inspection->next_reading_ns =
				monotonic_ns() +
				(thread_cpu_ns() - start_ns) * TIME_SHARE * due.count;
	}
	vec_free(&due);
}

static void tend(void *context, uint64_t now_ns)
{
	take_due_readings(context, now_ns);
	holders_poll(context, now_ns);
}

void inspection_open(struct recording *recording)
{
	const struct record_options *options = recording_options(recording);

	if (!options_scan_heap(options) && !options->resident)
		return;

	struct inspection *inspection = xcalloc(1, sizeof(*inspection));

	inspection->recording = recording;
	inspection->holders = options->holders ? holder_scans_open(recording) : NULL;
	recording_set_observer(
		recording, (struct recording_observer){note_event, tend, inspection, expect_free});
}

void inspection_close(struct recording *recording)
{
	AUTO_FREE struct inspection *inspection = recording_observer(recording)->context;

	if (!inspection)
		return;
	recording_set_observer(recording, (struct recording_observer){0});
	holder_scans_close(inspection->holders);
	process_for_each (process, recording, PART_INSPECTION)
		forget_process(inspection, process->pid);
	survey_cache_free(&inspection->cache);
}

// A child that shares its parent's memory adds to the same heap.
static bool has_own_blocks(const struct inspected_process *process)
{
	return process->heap->blocks.count &&
	       (process->has_allocated || !process->heap->has_unlisted_blocks);
}

// The process as all events so far leave it, or NULL if it is unknown or has had its last look.
static struct inspected_process *current_process(struct recording *recording, pid_t pid)
{
	const struct inspection *inspection = recording_observer(recording)->context;

	if (inspection)
		recording_write_waiting(recording);

	struct inspected_process *process = inspected_process_of(inspection, pid);

	return process && !process->is_finished ? process : NULL;
}

void inspection_exclude(struct recording *recording, pid_t pid, uint64_t start, uint64_t end)
{
	struct inspected_process *process = current_process(recording, pid);

	if (process)
		range_set_add(&process->heap->own, start, end, 0);
}

void inspection_expect_notes(struct recording *recording, pid_t pid, bool are_sent)
{
	struct inspected_process *process = current_process(recording, pid);

	if (!process || !options_scan_heap(recording_options(recording)))
		return;
	process->heap->gets_notes = are_sent;
	process->heap->keeps_requests = recording_options(recording)->resident;
	process->heap->keeps_large_slack = recording_options(recording)->holders;
	process->heap->has_hidden_blocks =
		!are_sent && may_hide_blocks(recording_options(recording));
}

void inspection_expect_exec(struct recording *recording, pid_t pid, bool is_under_way)
{
	struct inspected_process *process = current_process(recording, pid);

	if (process)
		process->is_in_exec = is_under_way;
}

void inspection_give_up(struct recording *recording, pid_t pid, pid_t tid, const char *reason)
{
	struct inspection *inspection = recording_observer(recording)->context;
	struct inspected_process *process = current_process(recording, pid);

	if (!process)
		return;
	process->is_finished = true;
	if (tid)
		take_reading(inspection, pid, tid);
	if (recording_options(recording)->leak_check)
		report_scan(inspection, pid, has_own_blocks(process) ? reason : NULL);
	holders_report_problem(inspection, pid, has_own_blocks(process) ? reason : NULL);
}

static void report_lost_blocks(struct recording *recording, pid_t pid, const struct graph *graph,
			       const struct heap *heap)
{
	struct trace_event event = {TRACE_UNREACHABLE, (uint32_t)pid, (uint32_t)pid,
				    .time_ns = monotonic_ns()};

	for (uint32_t i = 0; i < graph->blocks->count; i++) {
		const struct heap_block *block = &graph->blocks->items[i];
		bool is_inherited = block->generation != heap->generation;

		if (!graph_is_lost(graph, i) || block->generation == GENERATION_UNLISTED ||
		    (is_inherited && !heap_judges_inherited_blocks(heap)))
			continue;
		event.stack = is_inherited ? block->stack : 0;
		event.unreachable.is_inherited = is_inherited;
		event.unreachable.addr = block->address;
		event.unreachable.indirect = graph->fates[i] == BLOCK_LOST_INDIRECTLY;
		event.unreachable.in_cycle = graph->is_in_cycle && graph->is_in_cycle[i];
		recording_event(recording, NULL, &event);
	}
}

static const char *scan_survey(struct recording *recording, pid_t pid, const struct survey *survey,
			       const struct stopped_threads *threads)
{
	struct graph graph;

	graph_open(&graph, &survey->blocks);

	const char *problem = scan_memory(&graph, survey, threads, NULL);

	if (!problem) {
		graph_decide(&graph);
		report_lost_blocks(recording, pid, &graph, survey->heap);
	}
	graph_close(&graph);
	return problem;
}

const char *inspection_scan(struct inspection *inspection, struct inspected_process *process,
			    pid_t pid, const struct stopped_threads *threads,
			    const struct holder_scan_request *request)
{
	struct heap *heap = process->heap;
	struct survey survey;

	if (request ? !process->has_allocated
		    : !has_own_blocks(process) &&
			      !(heap->blocks.count && heap_judges_inherited_blocks(heap)))
		return NULL;
	if (process->is_in_exec)
		return "it was in the middle of an exec; record for longer";
	if (lifecycle_lost_count(inspection->recording))
		return "events were lost, so its blocks are not known";
	if (recording_is_full(inspection->recording))
		return "the trace had reached --max-size; raise that, or end the run sooner";
	if (heap->blocks.count >= NO_BLOCK)
		return "it has over 4 billion live blocks";

	const bool had_hidden_blocks = heap->has_hidden_blocks;

	// The new block of a realloc that is under way holds pointers, and is not known yet.
	heap->has_hidden_blocks |= recording_has_moves(inspection->recording, pid);

	const char *problem =
		!inspection_survey(inspection, &survey, process, pid, threads->tids.items[0])
			? errno == EACCES || errno == EPERM
				  ? "memtrack may not read its memory; use sudo"
				  : "it died before it could be scanned"
		: request ? holder_scans_take(inspection->holders, *request, &survey, threads)
			  : scan_survey(inspection->recording, pid, &survey, threads);

	survey_free(&survey);
	heap->has_hidden_blocks = had_hidden_blocks;
	return problem;
}

static void report_unknown_blocks(struct recording *recording, pid_t pid, uint64_t count)
{
	AUTO_FREE char *name = proc_read(pid, "cmdline", NULL);
	AUTO_FREE char *reason =
		xasprintf("it freed %lu block%s twice, or that no known function had "
			  "allocated; if it has an allocator function of its own, "
			  "others may be unchecked until you name it with --allocator",
			  count, count == 1 ? "" : "s");

	lifecycle_partly_seen(recording, pid, name && *name ? name : "a process", reason);
}

void inspection_finish_stopped(struct recording *recording, pid_t pid,
			       const struct stopped_threads *threads)
{
	struct inspection *inspection = recording_observer(recording)->context;
	struct inspected_process *process = current_process(recording, pid);

	if (!process || !threads->tids.count)
		return;
	process->is_finished = true;
	// Blocks stay with an address space until its last user leaves.
	if (process->heap->users > 1)
		return;
	take_reading(inspection, pid, threads->tids.items[0]);
	if (process->heap->unknown_frees)
		report_unknown_blocks(recording, pid, process->heap->unknown_frees);
	if (recording_options(recording)->leak_check)
		report_scan(inspection, pid,
			    inspection_scan(inspection, process, pid, threads, NULL));
	holders_take_last_scan(inspection, process, pid, threads);
}

struct last_look {
	struct recording *recording;
	pid_t pid;
	struct ending ending;
	unsigned int tries_left;
};

// The signal has come already, so the other threads must not run again before it kills them.
static void let_signal_kill(const struct last_look *look, const stopped_thread_list *stopped)
{
	const uint64_t start_ns = monotonic_ns();

	look->ending.release(look->ending.context);
	if (stopped->count == 1 || ptrace(PTRACE_DETACH, look->ending.tid, NULL, NULL))
		return;

	pid_t other = stopped->items[stopped->items[0].tid == look->ending.tid].tid;

	while (tracee_state(other).pc && monotonic_ns() - start_ns < LONGEST_DEATH_NS)
		usleep(100);
}

// A realloc that is under way would blur the scan, so the other threads get a moment to finish it.
static int look_at_stopped(void *context, stopped_thread_list *stopped)
{
	struct last_look *look = context;
	struct stopped_threads threads = {.ending = look->ending};

	recording_catch_up(look->recording);
	if (--look->tries_left && stopped->count > (look->ending.tid != 0) &&
	    recording_has_moves(look->recording, look->pid))
		return -EAGAIN;
	vec_for_each (thread, stopped)
		vec_push(&threads.tids, thread->tid);
	inspection_finish_stopped(look->recording, look->pid, &threads);
	vec_free(&threads.tids);
	if (look->ending.signal_context)
		let_signal_kill(look, stopped);
	return 0;
}

const char *inspection_stop_problem(int error)
{
	switch (error) {
	case 0:
		return NULL;
	case -ESRCH:
		return "it ended before it could be stopped";
	case -EBUSY:
		return "another program traces it; record it without that debugger or tracer";
	case -ETIMEDOUT:
		return "one of its threads would not stop";
	case -EAGAIN:
		return "memtrack cannot start a thread; check ulimit -u and ulimit -v";
	default:
		return "memtrack may not stop it with ptrace; use sudo, and in a container allow "
		       "SYS_PTRACE";
	}
}

void inspection_finish(struct recording *recording, pid_t pid, struct ending ending)
{
	struct last_look look = {recording, pid, ending, MOST_STOPS};
	int error = 0;
	uint64_t rss;

	if (!current_process(recording, pid))
		return;
	holders_prepare(recording_observer(recording)->context, pid);
	while (options_scan_heap(recording_options(recording)) &&
	       (error = stop_all_threads(pid, look_at_stopped, &look)) == -EAGAIN &&
	       look.tries_left < MOST_STOPS)
		usleep(PAUSE_BETWEEN_STOPS_US);
	inspection_give_up(recording, pid, ending.tid ?: proc_living_thread(pid, &rss),
			   inspection_stop_problem(error));
}
