// Turns the records of --mmap and --rss into events. Beside the library, what that has mapped and
// touched is left out.
//
// Each figure of --rss is within 32 KiB of the kernel's counter. That counter lags too, by up to
// 128 KiB for each CPU with 4 KiB pages, and by more with over 16 CPUs. Before Linux 6.2, it lags
// by up to 64 page faults for each thread instead.
#include "record/footprints.h"
#include "sources/uprobes/tracker.h"

static struct space *space_of(const struct thread *thread)
{
	return thread->process->memory->space;
}

static struct trace_event event_of(struct tracker *tracker, const struct thread *thread,
				   const struct record *record, enum trace_event_type type)
{
	static const char *const names[] = {"mmap", "munmap", "mremap", "brk"};
	enum record_kind kind = record->kind == RECORD_UNMAP_BEGIN ? RECORD_MUNMAP : record->kind;

	return decode_event_of(thread, record, type,
			       recording_string(tracker->recording, names[kind - RECORD_MMAP]));
}

static uint32_t mapping_stack(struct tracker *tracker, struct thread *thread,
			      const struct call_record *record)
{
	uint64_t hijacked[MAX_HIJACKED];
	// The first frame is the system call's wrapper.
	struct stack_sample sample = {.skipped_frames = 1, .hijacked = hijacked};

	for (size_t i = 0; i < MAX_HIJACKED; i++)
		if (record->returns[i])
			hijacked[sample.hijacked_count++] =
				unwind_strip_signature(record->returns[i]);
	return decode_stack(tracker, thread, record, sample);
}

static void report(struct tracker *tracker, struct thread *thread, struct trace_event *event,
		   uint64_t pc)
{
	if (thread->process->awaits_library)
		vec_push(&thread->process->early_mappings, {*event, pc});
	else
		recording_event(tracker->recording, space_of(thread), event);
}

void mappings_report_early(struct tracker *tracker, struct traced_process *process)
{
	process->awaits_library = false;
	vec_for_each (early, &process->early_mappings) {
		const struct space *space = process->memory->space;

		if (!space_is_own_code(space, early->pc) &&
		    !(space_is_own_code(space, early->event.addr) &&
		      early->event.addr + early->event.size <=
			      space->own_code.start + space->own_code.size))
			recording_event(tracker->recording, space, &early->event);
	}
	vec_free(&process->early_mappings);
}

void mappings_abandon_unmapping(struct tracker *tracker, struct thread *thread)
{
	if (thread->unmapping)
		recording_end_move(tracker->recording, space_of(thread),
				   TAKE_PTR(thread->unmapping), NULL);
}

void mappings_begin_unmapping(struct tracker *tracker, struct thread *thread,
			      const struct record *record)
{
	struct trace_event release = event_of(tracker, thread, record, TRACE_MUNMAP);

	mappings_abandon_unmapping(tracker, thread);
	if (!thread->process->awaits_library)
		thread->unmapping =
			recording_begin_move(tracker->recording, space_of(thread), &release);
}

void mappings_decode(struct tracker *tracker, struct thread *thread,
		     const struct call_record *record)
{
	enum record_kind kind = record->head.kind;
	struct trace_event added = event_of(tracker, thread, &record->head, TRACE_MMAP);
	struct trace_event removed = added;

	if (space_is_own_code(space_of(thread), record->pc)) {
		mappings_abandon_unmapping(tracker, thread);
		return;
	}
	added.size = kind == RECORD_MUNMAP ? 0 : record->size;
	removed.type = TRACE_MUNMAP;
	removed.addr = record->old_address;
	removed.size = kind == RECORD_MMAP ? 0 : record->old_size;
	if (kind == RECORD_BRK) {
		// Every allocator asks where the break is before it moves it.
		uint64_t now = record->head.address;
		uint64_t before = TAKE(thread->process->memory->program_break, now) ?: now;

		added.addr = before;
		added.size = now > before ? now - before : 0;
		removed.addr = now;
		removed.size = now < before ? before - now : 0;
	}
	if ((kind == RECORD_MUNMAP || kind == RECORD_MREMAP) && thread->unmapping)
		recording_end_move(tracker->recording, space_of(thread),
				   TAKE_PTR(thread->unmapping), removed.size ? &removed : NULL);
	else if (removed.size)
		report(tracker, thread, &removed, record->pc);
	if (added.size) {
		added.stack = mapping_stack(tracker, thread, record);
		report(tracker, thread, &added, record->pc);
	}
}

void mappings_decode_pages(struct tracker *tracker, const struct thread *thread,
			   const struct pages_record *record)
{
	struct trace_event event = decode_event_of(thread, &record->head, TRACE_RSS, 0);
	uint64_t page = (uint64_t)getpagesize();

	if (record->head.kind == RECORD_RSS) {
		// The kernel's counters are batched by CPU, so one may be a little below zero.
		event.rss.anon = (uint64_t)MAX(record->pages[TRACE_RSS_ANON], 0) * page;
		event.rss.file = (uint64_t)MAX(record->pages[TRACE_RSS_FILE], 0) * page;
		event.rss.shared = (uint64_t)MAX(record->pages[TRACE_RSS_SHARED], 0) * page;
		footprint_take_own_off(tracker->recording, &event);
		recording_event(tracker->recording, NULL, &event);
		return;
	}
	if (footprint_is_own(tracker->recording, thread->process->pid, record->head.address))
		return;
	event.type = TRACE_RMAP;
	event.rmap.addr = record->head.address;
	for (event.rmap.member = 0; event.rmap.member <= TRACE_RSS_SHARED; event.rmap.member++) {
		event.rmap.pages = record->pages[event.rmap.member];
		if (event.rmap.pages)
			recording_event(tracker->recording, NULL, &event);
	}
}
