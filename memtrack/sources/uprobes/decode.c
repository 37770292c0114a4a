// When an allocator call returns, the BPF program copies the registers and the used part of the
// stack to a ring that all threads share. The recorder unwinds that copy. No unwind table is loaded
// into the kernel.
//
// When the ring is over half full, or a stack cannot be copied whole, the BPF program writes only a
// small record and sends the thread SIGSTOP. The recorder reads the stack from the stopped thread,
// and resumes it without delivering the signal. For each process, the recorder keeps a pipe that
// sends SIGCONT when it is closed. So if the recorder dies, the program is released.
//
// A free is written to the ring before the call, and an allocation after it. So the free of an
// address always comes before the allocation that reuses it. A realloc is both, so it is announced
// before the call and written after it. If another thread is given the old address in between, the
// recorder keeps that thread's event back until the realloc's has arrived.
#include <limits.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "sources/uprobes/tracker.h"

#define SKIP_COUNT_INTERVAL_NS (100 * NS_PER_MS)

struct trace_event decode_event_of(const struct thread *thread, const struct record *record,
				   enum trace_event_type type, uint32_t function)
{
	return (struct trace_event){
		type,     (uint32_t)thread->process->pid, record->tid,
		function, .time_ns = record->time_ns,     .addr = record->address};
}

static struct space *space_of(const struct thread *thread)
{
	return thread->process->memory->space;
}

// Of malloc, probed by its shortcut. Other exits know the return address, and start the stack
// there.
static bool is_at_own_exit(const struct call_record *record)
{
	return !(record->head.flags & RECORD_AT_RETURN) && !record->returns[0];
}

static void end_move(struct tracker *tracker, struct thread *thread, struct trace_event *event)
{
	if (thread->move)
		recording_end_move(tracker->recording, space_of(thread), TAKE_PTR(thread->move),
				   event);
	else if (event)
		recording_event(tracker->recording, space_of(thread), event);
}

static bool is_sampling(const struct tracker *tracker)
{
	return tracker->programs.settings.sample_bytes;
}

// Whether the trace has the block, which is about to go. The kernel reports every free.
static bool take_block(struct tracker *tracker, struct thread *thread, uint64_t address)
{
	struct map *sampled = &space_of(thread)->sampled_blocks;
	struct map_slot *slot = map_find(sampled, address);

	if (slot)
		map_remove_slot(sampled, slot);
	return slot || !is_sampling(tracker);
}

static void keep_block(struct tracker *tracker, struct thread *thread, uint64_t address)
{
	if (is_sampling(tracker))
		map_slot(&space_of(thread)->sampled_blocks, address);
}

// The same for a block that the thread has just finished with, and may have announced before.
static bool take_moved_block(struct tracker *tracker, struct thread *thread, uint64_t address)
{
	if (!is_sampling(tracker))
		return true;
	return TAKE(thread->moving_address, 0) == address ? thread->move != NULL
							  : take_block(tracker, thread, address);
}

static void begin_move(struct tracker *tracker, struct thread *thread, struct trace_event release)
{
	end_move(tracker, thread, NULL);
	if (take_block(tracker, thread, release.addr))
		thread->move = recording_begin_move(tracker->recording, space_of(thread), &release);
	thread->moving_address = release.addr;
	map_remove(&tracker->last_allocated, space_block_key(space_of(thread), release.addr));
}

static void forget_last(struct map *lasts, const struct thread *thread, uint64_t *last_key)
{
	struct map_slot *slot = *last_key ? map_find(lasts, TAKE(*last_key, 0)) : NULL;

	if (slot && slot->pointer == thread)
		map_remove_slot(lasts, slot);
}

// Whether the thread did the same to this block last time, with nothing to undo it in between.
static bool repeats_last(struct map *lasts, struct thread *thread, uint64_t *last_key, uint64_t key)
{
	if (*last_key == key && map_pointer(lasts, key) == thread)
		return true;
	forget_last(lasts, thread, last_key);
	*last_key = key;
	map_slot(lasts, key)->pointer = thread;
	return false;
}

// Frees have no return probe, so the kernel side cannot tell that one runs inside another, as in
// mi_free_size calling mi_free.
static bool repeats_last_free(struct tracker *tracker, struct thread *thread, uint64_t address)
{
	uint64_t key = space_block_key(space_of(thread), address);

	map_remove(&tracker->last_allocated, key);
	return repeats_last(&tracker->last_freed, thread, &thread->last_freed_key, key);
}

// Nor can it tell that two links have fired for one hit of a probe that is both entry and exit.
static bool repeats_last_allocation(struct tracker *tracker, struct thread *thread,
				    const struct call_record *record)
{
	uint64_t key = space_block_key(space_of(thread), record->head.address);
	bool repeats =
		repeats_last(&tracker->last_allocated, thread, &thread->last_allocated_key, key);

	map_remove(&tracker->last_freed, key);
	return repeats && is_at_own_exit(record);
}

static void decode_free(struct tracker *tracker, struct thread *thread, const struct record *record)
{
	struct trace_event event =
		decode_event_of(thread, record, TRACE_FREE,
				recording_function_id(tracker->recording, record->function));

	bool is_move = thread->move && thread->moving_address == record->address;

	if (!take_moved_block(tracker, thread, record->address))
		return;
	if (is_move)
		end_move(tracker, thread, &event);
	else if (!repeats_last_free(tracker, thread, record->address))
		recording_event(tracker->recording, space_of(thread), &event);
}

uint32_t decode_stack(struct tracker *tracker, struct thread *thread,
		      const struct call_record *record, struct stack_sample sample)
{
	struct recording *recording = tracker->recording;

	if (!(record->head.flags & RECORD_HAS_STACK) || recording_is_paused(recording))
		return TRACE_STACK_ROOT;
	sample.space = space_of(thread);
	sample.tid = thread->tid;
	sample.registers = (struct unwind_registers){record->pc,
						     record->sp,
						     record->fp,
						     record->spare,
						     record->head.flags & RECORD_AT_RETURN,
						     false};
	sample.stack_top = thread->stack_top;
	sample.copy = record->stack;
	sample.copy_size = record->stack_size;
	sample.thread_is_held = record->head.flags & RECORD_HELD;
	sample.first_return = unwind_strip_signature(sample.first_return);

	uint32_t stack =
		walk_stack(recording_walk(recording), recording_stacks(recording), &sample);

	// A thread that ran before the attach shows where its stack ends by being unwound once.
	if (!thread->stack_top && !sample.space->runs_go)
		thread->state->stack_top = thread->stack_top = recording_walk(recording)->entry_sp;
	// A hole in the stack makes the kernel's copy fail. Reading it maps the zero page there.
	if (sample.thread_is_held && thread->stack_top - record->sp <= MAX_STACK_COPY &&
	    thread->stack_top - record->sp > (uint64_t)getpagesize()) {
		static uint8_t ignored[MAX_STACK_COPY];

		proc_read_memory(thread->tid, record->sp, ignored, thread->stack_top - record->sp);
	}
	return stack;
}

static uint64_t string_size(pid_t tid, uint64_t address)
{
	char text[4096];
	uint64_t size = 0;

	for (size_t got, length = 0;
	     (got = proc_read_memory(tid, address + size, text, sizeof(text)));) {
		length = strnlen(text, got);
		size += length;
		if (length < got)
			break;
	}
	return size + 1;
}

static uint32_t caller_stack(struct tracker *tracker, struct thread *thread,
			     const struct call_record *record)
{
	// Another tool's return probe on the same function replaces return addresses here too.
	uint64_t caller = unwind_strip_signature(record->returns[0]);
	uint64_t hijacked[] = {unwind_strip_signature(record->returns[1]) ?: caller, caller};

	return decode_stack(
		tracker, thread, record,
		(struct stack_sample){.first_return = caller,
				      .hijacked = hijacked,
				      .hijacked_count = caller ? 1 + (hijacked[0] != caller) : 0,
				      .skipped_frames = is_at_own_exit(record)});
}

static void decode_failure(struct tracker *tracker, struct thread *thread,
			   const struct call_record *record)
{
	struct trace_event event =
		decode_event_of(thread, &record->head, TRACE_FAILED,
				recording_function_id(tracker->recording, record->head.function));

	event.size = record->size;
	event.stack = caller_stack(tracker, thread, record);
	recording_event(tracker->recording, NULL, &event);
}

static void decode_allocation(struct tracker *tracker, struct thread *thread,
			      const struct call_record *record)
{
	const struct record *head = &record->head;
	struct trace_event event = decode_event_of(
		thread, head, head->kind == RECORD_REALLOC ? TRACE_REALLOC : TRACE_ALLOC,
		recording_function_id(tracker->recording, head->function));

	if (repeats_last_allocation(tracker, thread, record))
		return;
	event.size = head->flags & RECORD_UNMEASURED ? string_size(thread->tid, head->address)
						     : record->size;
	if (head->kind == RECORD_REALLOC && take_moved_block(tracker, thread, record->old_address))
		event.old_addr = record->old_address;
	else
		event.type = TRACE_ALLOC;
	keep_block(tracker, thread, head->address);
	event.stack = caller_stack(tracker, thread, record);
	if (head->kind != RECORD_REALLOC)
		end_move(tracker, thread, NULL);
	end_move(tracker, thread, &event);
	recording_place_block(tracker->recording, space_of(thread), &event, head->function,
			      record->heap);
}

static void make_way_for_tracer(struct tracker *tracker, struct thread *thread,
				const struct record *record)
{
	const struct thread *target = NULL;

	if (record->function == PTRACE_TRACEME)
		target = thread;
	else if ((record->function == PTRACE_ATTACH || record->function == PTRACE_SEIZE) &&
		 (uint32_t)record->address)
		target = map_pointer(&tracker->threads, (uint32_t)record->address);
	if (!target)
		return;
	if (target->process != thread->process)
		thread->awaited_process = target->process->pid;
	tree_make_way(tracker, target->process);
}

// Under an unprivileged tracer, the kernel would run the program without its privileges.
static void make_way_for_setuid(struct tracker *tracker, struct thread *thread, uint64_t address)
{
	char name[PATH_MAX] = "";
	struct stat status;

	proc_read_memory(thread->tid, address, name, sizeof(name) - 1);

	AUTO_FREE char *path =
		xasprintf("/proc/%d/%s/%s", thread->tid, name[0] == '/' ? "root" : "cwd", name);

	if (!stat(path, &status) && ((status.st_mode & (S_ISUID | S_ISGID)) ||
				     getxattr(path, "security.capability", NULL, 0) > 0))
		tree_release(tracker, thread->process, SETUID_REASON);
}

static void decode_record(void *context, const struct record *record)
{
	struct tracker *tracker = context;
	struct thread *thread = map_pointer(&tracker->threads, record->tid);

	if (!thread || !thread->state)
		return; // it has been released
	switch ((enum record_kind)record->kind) {
	case RECORD_ALLOC:
	case RECORD_REALLOC:
		decode_allocation(tracker, thread, (const struct call_record *)record);
		break;
	case RECORD_FREE:
		decode_free(tracker, thread, record);
		break;
	case RECORD_HEAP:
		recording_heap_call(tracker->recording, space_of(thread), record->function,
				    decode_event_of(thread, record, TRACE_FREE,
						    recording_function_id(tracker->recording,
									  record->function)));
		break;
	case RECORD_MOVE_BEGIN:
		begin_move(tracker, thread,
			   decode_event_of(
				   thread, record, TRACE_FREE,
				   recording_function_id(tracker->recording, record->function)));
		break;
	case RECORD_FAILED:
		decode_failure(tracker, thread, (const struct call_record *)record);
		break;
	case RECORD_RETURNED: // its hold is all that matters
		break;
	case RECORD_MOVE_FAILED:
		if (take_moved_block(tracker, thread, record->address))
			keep_block(tracker, thread, record->address);
		end_move(tracker, thread, NULL);
		break;
	case RECORD_UNMAP_BEGIN:
		mappings_begin_unmapping(tracker, thread, record);
		break;
	case RECORD_UNMAP_FAILED:
		mappings_abandon_unmapping(tracker, thread);
		break;
	case RECORD_MMAP:
	case RECORD_MUNMAP:
	case RECORD_MREMAP:
	case RECORD_BRK:
		mappings_decode(tracker, thread, (const struct call_record *)record);
		break;
	case RECORD_RSS:
	case RECORD_RMAP:
		mappings_decode_pages(tracker, thread, (const struct pages_record *)record);
		break;
	case RECORD_LOADER:
		probing_refresh(tracker, thread);
		break;
	case RECORD_PTRACE:
		make_way_for_tracer(tracker, thread, record);
		break;
	case RECORD_EXEC:
		make_way_for_setuid(tracker, thread, record->address);
		break;
	}
}

static void collect_owed_pages(struct tracker *tracker)
{
	map_for_each (slot, &tracker->threads) {
		struct thread *thread = slot->pointer;
		struct pages_record record = {.head = {RECORD_RMAP, .tid = (uint32_t)thread->tid}};

		for (size_t i = 0; thread->state && i < ARRAY_SIZE(record.pages); i++)
			record.pages[i] = __atomic_exchange_n(&thread->state->owed_pages[i], 0,
							      __ATOMIC_SEQ_CST);
		mappings_decode_pages(tracker, thread, &record);
	}
}

void decode_skipped_runs(struct tracker *tracker, bool now)
{
	const struct programs *programs = &tracker->programs;
	// With a second program to stand in, only a change that another process caused can be
	// missed.
	unsigned int rereadable =
		programs->attached & GROUP_RSS_EVENTS ? GROUP_RSS | GROUP_RSS_EVENTS : 0;
	uint64_t now_ns = monotonic_ns();

	if (!tracker->is_loaded || !recording_has_begun(tracker->recording) ||
	    (!now && now_ns - tracker->counted_skips_ns < SKIP_COUNT_INTERVAL_NS))
		return;
	tracker->counted_skips_ns = now_ns;

	uint64_t skipped = programs_skipped_runs(programs, ~(rereadable | GROUP_STOPS));
	uint64_t skipped_rss = programs_skipped_runs(programs, rereadable);

	lifecycle_lost(tracker->recording, skipped - TAKE(tracker->skipped_runs, skipped),
		       "the kernel has skipped tracepoints of --mmap or --rss while a task was "
		       "preempted, maybe for other processes; record again, with sudo or with "
		       "/sys/kernel/tracing mounted and readable");
	if (TAKE(tracker->skipped_rss_runs, skipped_rss) == skipped_rss)
		return;
	decode_ring(tracker);
	traced_for_each (process, tracker)
		if (process->memory)
			recording_rss(tracker->recording, process->pid, process->anchor);
}

static void report_losses(struct tracker *tracker)
{
	static const char *const causes[LOSS_KINDS] = {
		[LOSS_RING_FULL] =
			"the recorder cannot keep up, and may not hold the program; give it a "
			"free CPU, use a larger --sample, or leave --never-block out",
		[LOSS_TOO_DEEP] =
			"over six allocator calls and signal handlers are nested on one "
			"stack, or over 4,096 stacks are inside an allocator; use --engine "
			"preload",
		[LOSS_UNREADABLE] = "a block's address was stored in a page that is not resident; "
				    "record with less memory pressure",
	};
	struct shared_state *shared = tracker->programs.tables.shared;

	for (size_t kind = 0; kind < LOSS_KINDS; kind++) {
		uint64_t lost = __atomic_load_n(&shared->lost[kind], __ATOMIC_RELAXED);

		lifecycle_lost(tracker->recording, lost - TAKE(tracker->lost[kind], lost),
			       causes[kind]);
	}
	if (shared->owes_pages && __atomic_exchange_n(&shared->owes_pages, 0, __ATOMIC_SEQ_CST))
		collect_owed_pages(tracker);
}

void decode_begin_round(void *context)
{
	struct tracker *tracker = context;

	if (tracker->is_loaded)
		tracker->round_end = ring_end(&tracker->ring);
}

uint64_t decode_until(void *context, uint64_t time_ns, bool is_last)
{
	struct tracker *tracker = context;

	if (!tracker->is_loaded)
		return UINT64_MAX;

	uint64_t next_ns = ring_drain(&tracker->ring, is_last ? tracker->round_end : 0, time_ns,
				      decode_record, tracker);

	if (is_last)
		report_losses(tracker);
	return next_ns;
}

void decode_ring(struct tracker *tracker)
{
	const struct library_source *library = tracker->sources->library;

	if (library) {
		ASK(library, read_events);
		return;
	}
	recording_stacks(tracker->recording)->batch++;
	decode_until(tracker, UINT64_MAX, true);
}

void decode_forget_thread(struct tracker *tracker, struct thread *thread)
{
	end_move(tracker, thread, NULL);
	mappings_abandon_unmapping(tracker, thread);
	forget_last(&tracker->last_freed, thread, &thread->last_freed_key);
	forget_last(&tracker->last_allocated, thread, &thread->last_allocated_key);
}
