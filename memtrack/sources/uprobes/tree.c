#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/ptrace.h>

#include "record/footprints.h"
#include "record/heapscan/inspection.h"
#include "sources/uprobes/tracker.h"

struct traced_process *tree_find(const struct tracker *tracker, pid_t pid)
{
	return process_part(tracker->recording, pid, PART_UPROBES);
}

struct traced_process *tree_add_process(struct tracker *tracker, pid_t pid)
{
	struct traced_process *process = xcalloc(1, sizeof(*process));

	process->pid = process->anchor = pid;
	process->tripwire = (struct tripwire){{-1, -1}};
	process_set_part(tracker->recording, pid, PART_UPROBES, process);
	return process;
}

struct thread *tree_add_thread(struct tracker *tracker, struct traced_process *process, pid_t tid)
{
	struct thread *thread = xcalloc(1, sizeof(*thread));

	thread->tid = tid;
	thread->process = process;
	vec_push(&process->threads, thread);
	map_slot(&tracker->threads, (uint64_t)tid)->pointer = thread;
	return thread;
}

void tree_mark_unseen(struct tracker *tracker, struct traced_process *process, const char *reason)
{
	lifecycle_unseen(tracker->recording, process->pid, process->program ?: "?", reason);
}

void tree_mark_partly_seen(struct tracker *tracker, struct traced_process *process,
			   const char *reason)
{
	lifecycle_partly_seen(tracker->recording, process->pid, process->program ?: "?", reason);
}

static void stop_recording_thread(struct tracker *tracker, struct thread *thread)
{
	if (!thread->state)
		return;
	deliveries_send_deferred(thread);
	tables_remove_thread(&tracker->programs.tables, TAKE_PTR(thread->state));
	decode_forget_thread(tracker, thread);
}

void tree_record_thread(struct tracker *tracker, struct thread *thread)
{
	struct traced_process *process = thread->process;
	struct probed_memory *memory = process->memory;
	struct tables *tables = &tracker->programs.tables;

	if (!memory)
		return;
	if (memory->resident_slot < 0)
		memory->resident_slot = tables_add_space(tables);

	// Each thread's random numbers start far from every other's.
	uint64_t random = (recording_options(tracker->recording)->sample_seed +
			   (++tracker->threads_recorded << 32)) *
			  0xd1342543de82ef95ULL;
	struct thread_state initial = {
		.tid = (__u32)thread->tid,
		.resident_slot = (__u16)memory->resident_slot,
		.layout = layout_id(memory->layout),
		.stack_top = memory->space->runs_go ? 0 : thread->stack_top,
		.random = random,
		// One that is attached to may have been asleep for longer, which nothing tells.
		.asleep_since_ns = monotonic_ns()};

	thread->state = memory->resident_slot < 0 ? NULL : tables_add_thread(tables, initial);
	if (!thread->state)
		tree_release(tracker, process,
			     errno == E2BIG
				     ? "over 32,768 threads are running; record fewer at once"
				     : "the kernel has no memory for another thread; free some");
}

static struct probed_memory *new_memory(struct space *space, struct layout *layout)
{
	struct probed_memory *memory = xmalloc(sizeof(*memory));

	*memory = (struct probed_memory){
		.space = space_share(space), .layout = layout, .users = 1, .resident_slot = -1};
	return memory;
}

static void leave_memory(struct tracker *tracker, struct traced_process *process)
{
	if (process->memory)
		mappings_report_early(tracker, process);

	struct probed_memory *memory = TAKE_PTR(process->memory);

	if (!memory || --memory->users)
		return;
	if (memory->resident_slot >= 0)
		tables_remove_space(&tracker->programs.tables, memory->resident_slot);
	layout_release(tracker, memory->layout);
	recording_release_space(tracker->recording, memory->space);
	free(memory);
}

// Nothing may hold a thread before its process has a tripwire.
static void start_probing(struct tracker *tracker, struct traced_process *process)
{
	process_find(tracker->recording, process->pid)->is_traced = true;
	if (process->tripwire.ends[0] < 0 && tripwire_set(&process->tripwire, process->pid) &&
	    !kill(process->pid, 0))
		tree_release(tracker, process,
			     "memtrack has run out of descriptors; raise the limit (ulimit -Hn)");
	else if (process->is_probed)
		probing_update(tracker, process);
}

void tree_forked(struct tracker *tracker, struct traced_process *child,
		 const struct traced_process *parent, bool shares_memory)
{
	struct space *space =
		process_forked(tracker->recording, child->pid, parent->pid, shares_memory, 0);

	if (shares_memory) {
		child->memory = parent->memory;
		child->memory->users++;
	} else {
		child->memory = new_memory(space, layout_share(parent->memory->layout));
		child->memory->program_break = parent->memory->program_break;
	}
	child->program = xstrdup(parent->program);
	child->is_probed = parent->is_probed;
	if (!shares_memory)
		recording_rss(tracker->recording, child->pid, child->pid);
	start_probing(tracker, child);
}

// Only now is it sure that no allocator was going to be loaded.
static void check_for_allocator(struct tracker *tracker, struct traced_process *process)
{
	if (!process->memory || !process->is_probed || process->has_allocator)
		return;
	if (process->is_being_released && process->has_loader)
		tree_mark_unseen(tracker, process,
				 "its recording ended before it had loaded an allocator");
	else
		tree_mark_unseen(
			tracker, process,
			"no allocator was found; if it is a stripped static program, keep its "
			"symbols, or name its allocator with --allocator. 32-bit programs and Go's "
			"own heap cannot be recorded");
}

static void note_program(struct traced_process *process)
{
	AUTO_FREE char *link = xasprintf("/proc/%d/exe", process->anchor);
	char path[PATH_MAX];
	ssize_t length = readlink(link, path, sizeof(path));

	free(process->program);
	process->program = length > 0 ? xasprintf("%.*s", (int)length, path) : xstrdup("?");
	process->has_allocator = process->has_loader = false;
	process->is_ending = process->was_looked_at = false;
}

// From here on the tracer reports the process's events, and with `is_probed` those of its heap.
static void start_recording(struct tracker *tracker, struct traced_process *process, bool is_probed)
{
	struct recording *recording = tracker->recording;

	process->is_probed = is_probed;
	if (!process->memory)
		process->memory = new_memory(process_find(recording, process->pid)->space, NULL);
	if (is_probed)
		process_set_source(recording, process->pid, SOURCE_PROBES);
	recording_rss(recording, process->pid, process->anchor);
	space_refresh(process->memory->space, process->anchor);
	start_probing(tracker, process);
	// Only now, or a block's allocation could be seen while its free had no probe yet.
	for (size_t i = 0; i < process->threads.count; i++)
		if (!process->threads.items[i]->state && !process->threads.items[i]->is_exiting)
			tree_record_thread(tracker, process->threads.items[i]);
}

// The library reports on the process from here on, if it records it.
static void stop_reporting(struct tracker *tracker, struct traced_process *process)
{
	struct live_process *row = process_find(tracker->recording, process->pid);

	if (!TAKE(row->is_traced, false))
		return;
	if (process->is_probed)
		process_let_go(tracker->recording, process->pid);
	else if (tracker->sources->library)
		ASK(tracker->sources->library, follow, process->pid);
}

static void start_program(struct tracker *tracker, struct traced_process *process, bool has_probes)
{
	struct recording *recording = tracker->recording;
	const struct library_source *library = tracker->sources->library;
	bool suits_library = library && ASK(library, suits_program, process->pid, has_probes);

	if (!recording_has_begun(recording))
		recording_begin(recording,
				(struct trace_info){suits_library || !tracker_load(tracker)
							    ? SOURCE_LIBRARY
							    : SOURCE_PROBES,
						    TRACE_HAS_HEAP});
	note_program(process);
	process_found_running(recording, process->pid, process->pid);
	// Without probes, it is for the library to say why the program is not recorded.
	process->is_probed = !(suits_library && ASK(library, start_in_program, process->pid)) &&
			     tracker_load(tracker);
	if (process->is_probed || tracker->source.follows_all) {
		process->awaits_library =
			!process->is_probed &&
			!process_find(recording, process->pid)->space->own_code.size;
		start_recording(tracker, process, process->is_probed);
		return;
	}
	process_find(recording, process->pid)->is_traced = false;
	process->is_being_released = true;
	ASK(library, follow, process->pid);
}

void tree_executed(struct tracker *tracker, struct thread *thread, const struct rusage *usage)
{
	struct traced_process *process = thread->process;

	// A child that only starts another program lacks nothing that is not said of its parent.
	if (!process_find(tracker->recording, process->pid)->is_forked)
		check_for_allocator(tracker, process);
	// The command's first exec only replaces a copy of memtrack.
	if (process->memory)
		footprint_note_usage(tracker->recording, process->pid,
				     (uint64_t)usage->ru_maxrss << 10, true);
	stop_recording_thread(tracker, thread);
	leave_memory(tracker, process);
	if (tracker->sources->library)
		ASK(tracker->sources->library, forget, process->pid);

	bool has_probes = process->links.count;

	// Links outlast an exec, unless their thread did not, or the kernel has closed perf events
	// because the new program is setuid.
	if (process->anchor != process->pid ||
	    (!tracker->programs.settings.multi && proc_runs_setuid(process->pid)))
		probing_stop(tracker, process);
	process->anchor = process->pid;
	thread->is_exiting = false;
	start_program(tracker, process, has_probes);
}

// For a process that was running when it was seized.
static void find_first_thread(struct tracker *tracker, struct traced_process *process)
{
	struct thread *first = map_pointer(&tracker->threads, (uint64_t)process->pid);

	if (first)
		first->stack_top = proc_main_stack_top(process->pid);
	else
		process->anchor = process->threads.items[0]->tid;
	note_program(process);
}

void tree_attached(struct tracker *tracker, struct traced_process *process)
{
	find_first_thread(tracker, process);
	process_found_running(tracker->recording, process->pid, process->anchor);
	start_recording(tracker, process, true);
	recording_describe(tracker->recording, process->pid, process->anchor);
}

void tree_followed(struct tracker *tracker, struct traced_process *process)
{
	find_first_thread(tracker, process);
	start_recording(tracker, process, false);
}

struct probed_memory *tree_taken_over(struct tracker *tracker, struct traced_process *process,
				      struct probed_memory *shared)
{
	ASK(tracker->sources->library, forget, process->pid);
	if (!process->memory)
		find_first_thread(tracker, process);
	if (!process->memory && shared) {
		process->memory = shared;
		shared->users++;
	}
	start_recording(tracker, process, true);
	return process->memory;
}

void tree_stop_tracing(struct traced_process *process)
{
	process->is_being_released = true;
	vec_for_each (thread, &process->threads)
		ptrace(PTRACE_INTERRUPT, (*thread)->tid, NULL, NULL);
}

static struct thread *living_thread(const struct traced_process *process)
{
	vec_for_each (thread, &process->threads)
		if (!(*thread)->is_exiting)
			return *thread;
	return NULL;
}

void tree_thread_exiting(struct tracker *tracker, struct thread *thread, bool alone)
{
	struct traced_process *process = thread->process;

	thread->is_exiting = true;
	if (!process->memory)
		return;

	const struct thread *survivor = living_thread(process);

	// Each thread of a process that ends stops here, but the first has told of them all.
	if (survivor && alone)
		recording_name_thread(tracker->recording, process->pid, thread->tid);
	else if (!TAKE(process->is_ending, true))
		recording_describe(tracker->recording, process->pid, thread->tid);
	if (!survivor || !alone)
		footprint_read_peak(tracker->recording, process->pid, thread->tid);
	// The runtime has written its last names, and /proc still leads to them.
	if (!survivor && process->memory->users == 1)
		stacks_forget_space(recording_stacks(tracker->recording), process->memory->space);
	if (survivor && alone && thread->tid == process->anchor)
		probing_reanchor(tracker, process, survivor->tid);
}

static void stop_recording_process(struct tracker *tracker, struct traced_process *process)
{
	if (!process->memory)
		return;
	check_for_allocator(tracker, process);
	vec_for_each (thread, &process->threads)
		stop_recording_thread(tracker, *thread);
	probing_stop(tracker, process);
	leave_memory(tracker, process);
}

void tree_remove_thread(struct tracker *tracker, struct thread *thread, int wait_status,
			const struct rusage *usage)
{
	struct traced_process *process = thread->process;

	stop_recording_thread(tracker, thread);
	map_remove(&tracker->threads, (uint64_t)thread->tid);
	vec_for_each (entry, &process->threads)
		if (*entry == thread)
			vec_swap_remove(&process->threads, entry);
	vec_free(&thread->deliveries.deferred);
	vec_free(&thread->deliveries.resent);
	free(thread);
	if (process->threads.count)
		return;

	bool exited = usage && process->memory;

	if (exited && !process->is_ending) // killed before its exit could be stopped
		footprint_note_usage(tracker->recording, process->pid,
				     (uint64_t)usage->ru_maxrss << 10, true);
	stop_recording_process(tracker, process);
	if (exited && tracker->sources->library)
		ASK(tracker->sources->library, forget, process->pid);
	if (exited) {
		process_find(tracker->recording, process->pid)->is_traced = false;
		process_exited(tracker->recording, process->pid, wait_status, 0);
	}
	stop_reporting(tracker, process);
	tripwire_clear(&process->tripwire);
	process_set_part(tracker->recording, process->pid, PART_UPROBES, NULL);
	vec_free(&process->threads);
	free(process->program);
	free(process);
}

void tree_release(struct tracker *tracker, struct traced_process *process, const char *reason)
{
	struct thread *living = living_thread(process);

	if (TAKE(process->is_being_released, true))
		return;
	if (reason && process->is_probed)
		tree_mark_unseen(tracker, process, reason);
	else if (reason)
		tree_mark_partly_seen(tracker, process, reason);
	if (living && process->memory && process->is_probed) {
		recording_describe(tracker->recording, process->pid, living->tid);
		inspection_give_up(tracker->recording, process->pid, 0,
				   reason ? "memtrack had to let it go"
					  : "it started as the recording ended");
		probing_clean_copies(tracker, living, 0);
	}
	stop_recording_process(tracker, process);
	stop_reporting(tracker, process);
	if (reason)
		tree_stop_tracing(process);
}

void tree_make_way(struct tracker *tracker, struct traced_process *process)
{
	tree_release(tracker, process,
		     process->is_probed
			     ? "another program traces it, so it runs unrecorded from here on; "
			       "record it without that debugger or tracer"
			     : OTHER_TRACER_REASON);
}
