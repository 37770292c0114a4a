#include "inspect/inspection.h"

#include <errno.h>
#include <time.h>

#include "inspect/freeze.h"
#include "inspect/residency.h"
#include "inspect/scan.h"
#include "record/lifecycle.h"
#include "util/log.h"

#define POLL_INTERVAL_NS (10 * NS_PER_MS)
#define READING_INTERVAL_NS NS_PER_SECOND
#define SMALLEST_RISE (1 << 20)

enum {
	TIME_SHARE = 50,      // readings, and the polls for them, each take one part in this many
	NEW_HIGH_PERCENT = 1, // a rise above the highest reading that calls for another
	LEAP_PERCENT = 25,    // one that does so whatever the readings have cost
	MAX_WARNINGS = 5,
};

struct inspected_process {
	struct heap *heap;
	bool is_finished, has_changed;
	uint64_t highest_read_rss, read_rss, read_ns;
};

struct inspection {
	struct recording *recording;
	struct map processes;
	struct survey_cache cache;
	uint32_t last_pid; // of the last event, and its process
	struct inspected_process *last_process;
	uint64_t next_poll_ns, next_reading_ns;
	unsigned int warnings;
};

static void leave_heap(struct inspected_process *process)
{
	struct heap *heap = TAKE_PTR(process->heap);

	if (!heap || --heap->users)
		return;
	block_table_free(&heap->blocks);
	vec_free(&heap->mappings);
	vec_free(&heap->own);
	free(heap);
}

static struct inspected_process *find_process(const struct inspection *inspection, pid_t pid)
{
	return inspection ? map_pointer(&inspection->processes, (uint64_t)pid) : NULL;
}

// Blocks outside a region are not recorded, nor those that a function of --allocator gets inside.
static struct inspected_process *start_program(struct inspection *inspection, uint32_t pid)
{
	const struct record_options *options = recording_options(inspection->recording);
	struct map_slot *slot = map_slot(&inspection->processes, pid);
	struct inspected_process *process = slot->pointer ?: xcalloc(1, sizeof(*process));
	bool is_attached = !slot->pointer && !options->command;

	slot->pointer = process;
	leave_heap(process);
	*process = (struct inspected_process){.heap = xcalloc(1, sizeof(struct heap))};
	process->heap->users = 1;
	process->heap->has_earlier_blocks = is_attached;
	process->heap->has_hidden_blocks = options->regions || options->has_own_allocators;
	return process;
}

static void note_fork(struct inspection *inspection, const struct trace_event *event)
{
	const struct inspected_process *parent =
		find_process(inspection, (pid_t)event->fork.parent_pid);
	struct inspected_process *child = start_program(inspection, event->pid);

	child->heap->has_earlier_blocks = true;
	if (parent && event->fork.shares_memory) {
		leave_heap(child);
		child->heap = parent->heap;
		child->heap->users++;
	} else if (parent) {
		child->heap->has_hidden_blocks = parent->heap->has_hidden_blocks;
		vec_for_each (range, &parent->heap->own)
			vec_push(&child->heap->own, *range);
	}
}

static void report_scan(struct inspection *inspection, pid_t pid, const char *problem)
{
	if (problem && inspection->warnings++ < MAX_WARNINGS)
		log_warning("process %d was not checked for leaks: %s", pid, problem);
	recording_event(
		inspection->recording, NULL,
		&(struct trace_event){TRACE_SCAN, (uint32_t)pid, (uint32_t)pid, .text = problem});
}

static void note_exit(struct inspection *inspection, struct inspected_process *process, pid_t pid)
{
	if (recording_options(inspection->recording)->leak_check && !process->is_finished &&
	    process->heap->users == 1 && process->heap->blocks.count &&
	    inspection->warnings++ < MAX_WARNINGS)
		log_warning(
			"process %d was not checked for leaks: it died before it could be stopped",
			pid);
	leave_heap(process);
	free(process);
	map_remove(&inspection->processes, (uint64_t)pid);
	inspection->last_pid = 0;
}

static void note_event(void *context, const struct trace_event *event)
{
	struct inspection *inspection = context;

	if (event->type == TRACE_FORK)
		note_fork(inspection, event);
	else if (event->type == TRACE_EXEC)
		start_program(inspection, event->pid);
	if (event->pid != inspection->last_pid || !inspection->last_process) {
		inspection->last_pid = event->pid;
		inspection->last_process =
			event->pid ? find_process(inspection, (pid_t)event->pid) : NULL;
	}

	struct inspected_process *process = inspection->last_process;

	if (!process)
		return;
	switch (event->type) {
	case TRACE_REALLOC:
		block_table_free_block(&process->heap->blocks, event->old_addr);
		__attribute__((fallthrough));
	case TRACE_ALLOC:
		block_table_add(&process->heap->blocks,
				(struct block){event->addr, event->size, event->stack});
		process->has_changed = true;
		break;
	case TRACE_FREE:
		block_table_free_block(&process->heap->blocks, event->addr);
		process->has_changed = true;
		break;
	case TRACE_MMAP:
		range_set_add(&process->heap->mappings, event->addr, event->addr + event->size,
			      event->stack);
		break;
	case TRACE_MUNMAP:
		range_set_remove(&process->heap->mappings, event->addr, event->addr + event->size);
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
		process->heap->has_hidden_blocks = true;
		break;
	case TRACE_EXIT:
		note_exit(inspection, process, (pid_t)event->pid);
		break;
	default:
		break;
	}
}

static bool take_survey(struct inspection *inspection, struct survey *survey,
			const struct inspected_process *process, pid_t tid)
{
	return survey_take(survey, process->heap, tid, recording_files(inspection->recording),
			   &inspection->cache);
}

static void take_reading(struct inspection *inspection, pid_t pid, pid_t tid)
{
	struct inspected_process *process = find_process(inspection, pid);
	struct survey survey;

	if (!process || !recording_options(inspection->recording)->resident)
		return;
	// From before the reading, so that a change during it calls for another.
	process->read_rss = proc_status_field(tid, "VmRSS") << 10;
	process->highest_read_rss = MAX(process->highest_read_rss, process->read_rss);
	if (take_survey(inspection, &survey, process, tid))
		residency_read(inspection->recording, pid, &survey);
	survey_free(&survey);
	if ((process = find_process(inspection, pid))) {
		process->read_ns = monotonic_ns();
		process->has_changed = false;
	}
}

// A thread that still runs, and the process's RSS. The first thread may have ended.
static pid_t living_thread(pid_t pid, uint64_t *rss)
{
	tid_list tids = {0};
	pid_t tid = pid;

	*rss = proc_status_field(pid, "VmRSS") << 10;
	if (!*rss)
		proc_threads(pid, &tids);
	for (size_t i = 0; i < tids.count && !*rss; i++)
		*rss = proc_status_field(tid = tids.items[i], "VmRSS") << 10;
	vec_free(&tids);
	return tid;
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

static uint64_t thread_cpu_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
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
	map_for_each (slot, &inspection->processes) {
		const struct inspected_process *process = slot->pointer;
		uint64_t rss = 0;
		pid_t tid = process->is_finished ? 0 : living_thread((pid_t)slot->key, &rss);

		if (rss && is_reading_due(inspection, process, rss, now_ns))
			vec_push(&due, {(pid_t)slot->key, tid});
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

void inspection_open(struct recording *recording)
{
	const struct record_options *options = recording_options(recording);

	if (!options->leak_check && !options->resident)
		return;

	struct inspection *inspection = xcalloc(1, sizeof(*inspection));

	inspection->recording = recording;
	recording_set_observer(
		recording, (struct recording_observer){note_event, take_due_readings, inspection});
}

void inspection_close(struct recording *recording)
{
	AUTO_FREE struct inspection *inspection = recording_observer_context(recording);

	if (!inspection)
		return;
	recording_set_observer(recording, (struct recording_observer){0});
	map_for_each (slot, &inspection->processes) {
		leave_heap(slot->pointer);
		free(slot->pointer);
	}
	map_free(&inspection->processes);
	survey_cache_free(&inspection->cache);
}

// The process as all events so far leave it, or NULL if it is unknown or has had its last look.
static struct inspected_process *current_process(struct recording *recording, pid_t pid)
{
	const struct inspection *inspection = recording_observer_context(recording);

	if (inspection)
		recording_write_waiting(recording);

	struct inspected_process *process = find_process(inspection, pid);

	return process && !process->is_finished ? process : NULL;
}

void inspection_exclude(struct recording *recording, pid_t pid, uint64_t start, uint64_t end)
{
	struct inspected_process *process = current_process(recording, pid);

	if (process)
		range_set_add(&process->heap->own, start, end, 0);
}

void inspection_exclude_per_thread(struct recording *recording, pid_t pid, uint64_t offset,
				   uint64_t size)
{
	struct inspected_process *process = current_process(recording, pid);

	if (process)
		process->heap->own_per_thread = (struct address_range){offset, offset + size};
}

void inspection_give_up(struct recording *recording, pid_t pid, pid_t tid, const char *reason)
{
	struct inspection *inspection = recording_observer_context(recording);
	struct inspected_process *process = current_process(recording, pid);

	if (!process)
		return;
	process->is_finished = true;
	if (tid)
		take_reading(inspection, pid, tid);
	if (recording_options(recording)->leak_check)
		report_scan(inspection, pid, process->heap->blocks.count ? reason : NULL);
}

static const char *scan_process(struct inspection *inspection, struct inspected_process *process,
				pid_t pid, const struct stopped_threads *threads)
{
	struct heap *heap = process->heap;
	struct survey survey;

	if (!heap->blocks.count)
		return NULL;
	if (lifecycle_lost_count(inspection->recording))
		return "events were lost, so its blocks are not known";
	// The new block of a realloc that is under way holds pointers, and is not known yet.
	heap->has_hidden_blocks |= threads->tids.count > (threads->exiting_tid != 0) &&
				   recording_has_moves(inspection->recording);

	const char *problem = take_survey(inspection, &survey, process, threads->tids.items[0])
				      ? scan_for_leaks(inspection->recording, pid, &survey, threads)
			      : errno == EACCES || errno == EPERM
				      ? "memtrack may not read its memory; use sudo"
				      : "it died before it could be scanned";

	survey_free(&survey);
	return problem;
}

void inspection_finish_stopped(struct recording *recording, pid_t pid,
			       const struct stopped_threads *threads)
{
	struct inspection *inspection = recording_observer_context(recording);
	struct inspected_process *process = current_process(recording, pid);

	if (!process)
		return;
	process->is_finished = true;
	// Blocks stay with an address space until its last user leaves.
	if (process->heap->users > 1)
		return;
	take_reading(inspection, pid, threads->tids.items[0]);
	if (recording_options(recording)->leak_check)
		report_scan(inspection, pid, scan_process(inspection, process, pid, threads));
}

struct last_look {
	struct recording *recording;
	pid_t pid, exiting_tid;
};

static void look_at_frozen(void *context, struct stopped_threads *threads)
{
	const struct last_look *look = context;

	threads->exiting_tid = look->exiting_tid;
	recording_catch_up(look->recording);
	inspection_finish_stopped(look->recording, look->pid, threads);
}

void inspection_finish(struct recording *recording, pid_t pid, pid_t exiting_tid)
{
	const char *problem = NULL;
	uint64_t rss;

	if (!current_process(recording, pid))
		return;
	if (recording_options(recording)->leak_check)
		problem = freeze_process(pid, recording_files(recording), look_at_frozen,
					 &(struct last_look){recording, pid, exiting_tid});
	inspection_give_up(recording, pid, exiting_tid ?: living_thread(pid, &rss), problem);
}
