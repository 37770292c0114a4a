// The half of recording.h through which events are reported.
#include <string.h>

#include "binary/allocators/entry_points.h"
#include "record/state.h"

// More than an idle recorder waits between two looks at the library's buffers.
#define MOST_LEAD_NS (20 * NS_PER_MS)

uint32_t recording_string(struct recording *recording, const char *text)
{
	return trace_writer_string(recording->writer, text);
}

static __attribute__((noinline)) uint32_t name_function(struct recording *recording,
							size_t entry_point)
{
	if (entry_point >= entry_point_count())
		return 0;
	while (recording->function_ids.count <= entry_point)
		vec_push(&recording->function_ids, 0);

	const struct entry_point *function = entry_point_at(entry_point);
	uint32_t id = recording_string(recording, function->name);

	if (id && (function->traits & TRAIT_ALIGNS))
		map_slot(&recording->aligning_ids, id);
	if (id && (function->traits & TRAIT_INNER))
		map_slot(&recording->blind_spots.inner_functions, id);
	return recording->function_ids.items[entry_point] = id;
}

uint32_t recording_function_id(struct recording *recording, size_t entry_point)
{
	if (entry_point < recording->function_ids.count &&
	    recording->function_ids.items[entry_point])
		return recording->function_ids.items[entry_point];
	return name_function(recording, entry_point);
}

bool recording_function_aligns(const struct recording *recording, uint32_t id)
{
	return id && map_find(&recording->aligning_ids, id);
}

// A mapping and a heap block may start at one address.
static uint64_t key_of(const struct space *space, const struct trace_event *event)
{
	bool is_mapping = event->type == TRACE_MMAP || event->type == TRACE_MUNMAP;

	return space_block_key(space, is_mapping ? ~event->addr : event->addr);
}

static uint64_t key_taken_by(const struct space *space, const struct trace_event *event)
{
	bool takes = event->type == TRACE_ALLOC || event->type == TRACE_REALLOC ||
		     event->type == TRACE_MMAP;

	return takes && space ? key_of(space, event) : 0;
}

static bool is_in_region(const struct recording *recording, const struct trace_event *event)
{
	const struct live_process *process =
		recording->processes.markers ? process_find(recording, (pid_t)event->pid) : NULL;

	return !recording->paused && !(process && process->is_marker);
}

// Outside a region only frees matter: a block from a region that is freed later is no leak.
static bool passes_regions(const struct recording *recording, struct trace_event *event)
{
	if (is_in_region(recording, event))
		return true;
	if (event->type == TRACE_REALLOC) {
		event->type = TRACE_FREE;
		event->addr = event->old_addr;
		event->stack = TRACE_STACK_ROOT;
	}
	return event->type != TRACE_ALLOC && event->type != TRACE_MMAP &&
	       event->type != TRACE_SAMPLE && event->type != TRACE_FAILED;
}

// After an attach, the free of an unknown block is most likely the program's.
static bool is_wanted(struct recording *recording, const struct space *space,
		      struct trace_event *event)
{
	return !(recording->options->command && own_frees_note(recording, space, event)) &&
	       passes_regions(recording, event);
}

// A leak check follows the pointers in blocks that the trace leaves out, too.
static void note_if_unlisted(struct recording *recording, const struct space *space,
			     struct trace_event event)
{
	uint64_t key = key_taken_by(space, &event);

	if (!options_scan_heap(recording->options) || is_in_region(recording, &event) ||
	    (event.type != TRACE_ALLOC && event.type != TRACE_REALLOC))
		return;
	event.type = EVENT_NOTE;
	event.fn = NOTE_UNLISTED;
	order_event(&recording->order, &event, key);
}

void recording_note(struct recording *recording, pid_t pid, enum note_kind kind, uint64_t address,
		    uint64_t size)
{
	order_event(&recording->order,
		    &(struct trace_event){EVENT_NOTE, (uint32_t)pid, .fn = kind,
					  .time_ns = UINT64_MAX, .addr = address, .size = size},
		    0);
}

// A reader's clock never goes back. So while memtrack is behind, what it reads from /proc must not
// be stamped far ahead of the calls that it has yet to write, or they would all fall at that time.
static uint64_t time_for(const struct recording *recording, enum trace_event_type type)
{
	bool is_reading = type == TRACE_FOOTPRINT || type == TRACE_RSS || type == TRACE_USAGE ||
			  type == TRACE_THREAD_NAME || type == TRACE_TITLE;
	uint64_t unread_ns =
		is_reading && recording->library ? ASK(recording->library, unread_from_ns) : 0;

	return MIN(monotonic_ns(), unread_ns ? unread_ns + MOST_LEAD_NS : UINT64_MAX);
}

static __attribute__((noinline)) void
take_any_event(struct recording *recording, const struct space *space, struct trace_event *event)
{
	if (!event->time_ns)
		event->time_ns = time_for(recording, event->type);
	blind_spots_note(recording, space, event);
	heaps_note(space, event);
	if (event->type == TRACE_EXEC || event->type == TRACE_FORK || event->type == TRACE_EXIT) {
		descriptions_note(recording, event);
		footprints_note(recording, event);
		if (recording->footprints.are_wanted)
			pressure_note(recording, event);
	}
	if (event->type == TRACE_USAGE)
		footprints_qualify(recording, event);

	const struct trace_event whole = *event;

	if (is_wanted(recording, space, event))
		order_event(&recording->order, event, key_taken_by(space, event));
	note_if_unlisted(recording, space, whole);
}

// Nearly every event is an allocation or a free that nothing holds up or leaves out.
void recording_event(struct recording *recording, const struct space *space,
		     struct trace_event *event)
{
	if (((event->type == TRACE_ALLOC) | (event->type == TRACE_FREE)) && event->time_ns &&
	    !recording->paused && !recording->processes.markers && !space->has_own_frees &&
	    !space->heaps && !recording->blind_spots.inner_functions.count &&
	    order_is_idle(&recording->order)) {
		if (event->type == TRACE_ALLOC)
			blind_spots_count(recording, &recording->blind_spots, event);
		else if (may_have_own_mapping(event->addr))
			blind_spots_release(recording, event);
		trace_writer_event(recording->writer, event);
	} else {
		take_any_event(recording, space, event);
	}
}

struct move *recording_begin_move(struct recording *recording, const struct space *space,
				  const struct trace_event *release)
{
	struct move *move = order_begin_move(&recording->order, key_of(space, release), release);

	heaps_begin_move(space, move, release);
	return move;
}

void recording_end_move(struct recording *recording, const struct space *space, struct move *move,
			struct trace_event *event)
{
	const struct trace_event whole = event ? *event : (struct trace_event){TRACE_FREE};

	if (event)
		blind_spots_note(recording, space, event);
	heaps_end_move(space, move, event);
	if (event && !is_wanted(recording, space, event))
		event = NULL;
	order_end_move(&recording->order, move, event, event ? key_taken_by(space, event) : 0);
	note_if_unlisted(recording, space, whole);
}

void recording_release_space(struct recording *recording, struct space *space)
{
	if (space && space->users == 1)
		stacks_forget_space(&recording->stacks, space);
	space_release(space);
}

static void catch_up(struct recording *recording, bool paused)
{
	vec_for_each (source, &recording->sources)
		(*source)->catch_up((*source)->context, paused);
}

void recording_catch_up(struct recording *recording)
{
	catch_up(recording, recording->paused);
}

void recording_write_waiting(struct recording *recording)
{
	order_flush(&recording->order, true);
}

bool recording_forget_stacks(struct recording *recording)
{
	if (recording->order.waiting.count)
		return false;
	stacks_free(&recording->stacks);
	vec_for_each (source, &recording->sources)
		if ((*source)->forget_stacks)
			(*source)->forget_stacks((*source)->context);
	return true;
}

void recording_forget_locations(struct recording *recording,
				bool (*is_kept)(const void *context, uint32_t id),
				const void *context)
{
	map_for_each (file, &recording->files.by_identity)
		map_for_each (slot, &((struct code_file *)file->pointer)->points) {
			struct code_point *point = slot->pointer;

			if (point->location && !is_kept(context, point->location))
				point->location = 0;
		}
}

bool recording_has_moves(const struct recording *recording, pid_t pid)
{
	return order_has_moves(&recording->order, (uint32_t)pid);
}

bool recording_has_waiting(const struct recording *recording)
{
	return recording->order.waiting.count;
}

bool recording_look_at_tracee(struct recording *recording, pid_t pid)
{
	vec_for_each (source, &recording->sources)
		if ((*source)->look_at && (*source)->look_at((*source)->context, pid))
			return true;
	return false;
}

void recording_set_observer(struct recording *recording, struct recording_observer observer)
{
	recording->observer = observer;
	recording->order.observe = observer.on_event;
	recording->order.observer = observer.context;
}

const struct recording_observer *recording_observer(const struct recording *recording)
{
	return &recording->observer;
}

void recording_region(struct recording *recording, pid_t pid, const char *name, bool start)
{
	// The time that catching up takes is no part of the region.
	uint64_t time_ns = start ? 0 : monotonic_ns();

	recording->open_regions += start ? 1 : -1;
	catch_up(recording, !recording->open_regions);
	recording->paused = !recording->open_regions;
	if (name)
		recording_event(recording, NULL,
				&(struct trace_event){TRACE_REGION, (uint32_t)pid, (uint32_t)pid,
						      .time_ns = time_ns, .region = {name, start}});
}
