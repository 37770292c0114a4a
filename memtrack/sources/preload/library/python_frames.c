// A thread's own chain of frames cannot change while it is in here, but a frame may be half built
// or half cleared. So each pointer is checked before it is followed.
#include "binary/unwind/step.h"
#include "sources/preload/library/delivery.h"
#include "sources/preload/library/python_codes.h"

enum {
	PAGE_BITS = 12,
	KNOWN_PAGE_BITS = 10,
	FIRST_SHIM_OWNER = 3,
	FEWEST_NATIVE_FRAMES = 8,
	// Offsets before 3.12.
	INTERPRETER_NEXT = 0,
	STATE_NEXT = 8,
	STATE_INTERPRETER = 16,
	MOST_STATES = 4096,
};

// Pages that have held frames. Python unlinks a frame before it gives up its page.
static uint64_t known_pages[1 << KNOWN_PAGE_BITS];

static inline bool is_page_readable(uint64_t page)
{
	uint64_t *known = &known_pages[(page ^ page >> KNOWN_PAGE_BITS) % (1 << KNOWN_PAGE_BITS)];

	if (likely(LOAD(*known) == page))
		return page;
	if (!is_readable(page << PAGE_BITS))
		return false;
	STORE(*known, page);
	return true;
}

static inline bool may_read(uint64_t address, size_t size)
{
	uint64_t first = address >> PAGE_BITS, last = (address + size - 1) >> PAGE_BITS;

	return address % 8 == 0 && is_page_readable(first) &&
	       (first == last || is_page_readable(last));
}

// Before its first instruction, a frame's position is just below 0.
static inline uint64_t position_of(const struct python_offsets *at, uint64_t frame, uint64_t code)
{
	int64_t position = at->code_instructions ? (int64_t)(word_of(frame, at->frame_position) -
							     code - at->code_instructions) /
							   2
						 : *(const int32_t *)(frame + at->frame_position) >>
							   at->position_is_in_bytes;

	return (uint64_t)MIN(MAX(position, 0), PYTHON_NO_POSITION);
}

// With a ring, it also sends the frame's code object there, unless the ring has had it.
static inline __attribute__((always_inline)) uint64_t
describe_frame(const struct python_layout *python, uint64_t frame, struct ring *ring)
{
	// From 3.14 the lowest bits of a reference are flags.
	uint64_t code = word_of(frame, python->offsets.frame_code) & ~7ULL;
	uint64_t id = python_code_id(python, code);

	if (unlikely(!id))
		return FRAME_PYTHON;
	if (ring) {
		uint64_t key = id << (64 - PYTHON_CODE_ID_BITS), *pair = ring_sent_pair(ring, key);

		if (pair[0] != key && pair[1] != key &&
		    python_code_send(&python->offsets, ring, code, id))
			ring_note_sent(pair, key);
	}
	return FRAME_PYTHON | position_of(&python->offsets, frame, code) << PYTHON_CODE_ID_BITS |
	       id;
}

// Another thread may free its state at any time, so the kernel is asked before each is read.
static bool is_own_state(const struct python_layout *python, uint64_t state, uint64_t first)
{
	if (!is_readable(state + python->thread_owner))
		return false;

	uint64_t owner = word_of(state, python->thread_owner);

	if (!python->owner_is_on_stack)
		return first && owner == word_of(first, python->thread_owner) &&
		       word_of(state, python->offsets.thread_frame);

	// A thread that libc has started has its own block just above its stack.
	uintptr_t low = (uintptr_t)__builtin_frame_address(0);
	uintptr_t high =
		session_is_first_thread(own_thread()) ? settings.main_stack_top : thread_pointer();

	return low < owner && owner < high;
}

static uint64_t follow(uint64_t structure, size_t offset)
{
	return structure && is_readable(structure + offset) ? word_of(structure, offset) : 0;
}

// Of two of the thread's states, whether it entered the first one later.
static bool is_deeper(const struct python_layout *python, uint64_t state, uint64_t other,
		      uint64_t first)
{
	return !python->owner_is_on_stack || !is_own_state(python, other, first) ||
	       word_of(state, python->thread_owner) < word_of(other, python->thread_owner);
}

// `running` holds the GIL. If this thread has released it, its state is on an interpreter's list.
static COLD uint64_t find_own_state(const struct python_layout *python, uint64_t running,
				    uint64_t first)
{
	uint64_t interpreter = ((uint64_t (*)(void))python->newest_interpreter)(), found = first;

	if (running && is_own_state(python, running, first))
		return running;
	for (int steps = 0; interpreter && steps++ < MOST_STATES;
	     interpreter = follow(interpreter, INTERPRETER_NEXT)) {
		if (first && interpreter == word_of(first, STATE_INTERPRETER))
			continue;
		for (uint64_t state = follow(interpreter, python->interpreter_threads);
		     state && steps++ < MOST_STATES; state = follow(state, STATE_NEXT))
			if (is_own_state(python, state, first) &&
			    is_deeper(python, state, found, first))
				found = state;
	}
	return found;
}

static inline uint64_t state_in_any_interpreter(const struct python_layout *python)
{
	uint64_t first = ((uint64_t (*)(void))python->this_thread_state)();

	if (!python->running_thread_state)
		return first;

	uint64_t running = ((uint64_t (*)(void))python->running_thread_state)();

	if (likely(running == first && first) ||
	    ((uint64_t (*)(void))python->newest_interpreter)() ==
		    ((uint64_t (*)(void))python->main_interpreter)())
		return first;
	return find_own_state(python, running, first);
}

// While Python is shutting down, it frees the states of threads that may still be running.
static uint64_t thread_state(const struct python_layout *python)
{
	static bool was_running;
	bool is_running = ((int (*)(void))python->is_initialized)();

	if (unlikely(is_running != LOAD(was_running)) &&
	    SWAP_IF(was_running, !is_running, is_running) && is_running)
		python_rewrap_pool(python);
	python_check_wrappers(python);
	return is_running ? state_in_any_interpreter(python) : 0;
}

static uint64_t innermost_frame(const struct python_layout *python)
{
	const struct python_offsets *at = &python->offsets;
	uint64_t state = thread_state(python);
	uint64_t frame =
		may_read(state + at->thread_frame, 8) ? word_of(state, at->thread_frame) : 0;

	if (at->indirect_frame < 0)
		return frame;
	frame += (uint64_t)at->indirect_frame;
	return may_read(frame, 8) ? word_of(frame, 0) : 0;
}

// Writes a word for each frame, from `first` up to `end`, and returns how many. `*frame` becomes
// the first that was left out, or 0. `ring` is as for describe_frame().
static inline __attribute__((always_inline)) uint32_t
describe_frames(const struct python_layout *python, uint64_t *frame, uint64_t *first,
		const uint64_t *end, struct ring *ring)
{
	const struct python_offsets *at = &python->offsets;
	const size_t frame_size = MAX(at->frame_marker, at->frame_position) + 4U;
	uint64_t *next = first, current = *frame, checked_page = 0;

	for (; current && next < end; current = word_of(current, at->frame_previous)) {
		// Most frames lie next to their callers'.
		bool is_checked = checked_page && current % 8 == 0 &&
				  current - checked_page <= (1 << PAGE_BITS) - frame_size;

		if (!is_checked && !may_read(current, frame_size))
			break;
		checked_page = current >> PAGE_BITS << PAGE_BITS;

		uint8_t marker = *(const uint8_t *)(current + at->frame_marker);

		if (at->grouping != PYTHON_SHIM_FRAME)
			*next++ = describe_frame(python, current, ring) |
				  (at->grouping == PYTHON_ONE_FRAME_A_CALL || marker
					   ? FRAME_PYTHON_ENTRY
					   : 0);
		else if (marker < FIRST_SHIM_OWNER)
			*next++ = describe_frame(python, current, ring);
		else if (next > first && !(next[-1] & FRAME_PYTHON_ENTRY))
			next[-1] |= FRAME_PYTHON_ENTRY;
		else
			*next++ = FRAME_PYTHON | FRAME_PYTHON_ENTRY;
	}
	*frame = current;
	return (uint32_t)(next - first);
}

static COLD void send_codes(const struct python_layout *python, uint64_t frame, uint64_t *first,
			    const uint64_t *end, struct ring *ring)
{
	describe_frames(python, &frame, first, end, ring);
}

static inline bool is_in_loader(const struct python_layout *python, uint64_t frame)
{
	return frame - python->loader_start < python->loader_size;
}

static inline uint64_t hash_frames(uint64_t hash, const uint64_t *frames, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		hash = python_mix(hash, frames[i]);
	return hash ?: 1;
}

uint64_t python_extend_hash(const struct python_layout *python, struct ring *ring,
			    const struct caller *caller, uint64_t hash, uint32_t room)
{
	if (is_in_loader(python, unwind_strip_signature(caller->return_address)))
		return hash;

	uint64_t left_out = innermost_frame(python);
	uint32_t count =
		describe_frames(python, &left_out, ring->frames, ring->frames + room, NULL);

	return left_out ? 0 : hash_frames(hash, ring->frames, count);
}

void python_add_frames(const struct python_layout *python, struct ring *ring,
		       struct walked_stack *stack, uint32_t limit)
{
	if (stack->count && is_in_loader(python, ring->frames[0]))
		return;

	uint64_t *first = ring->frames + stack->count, *end = ring->frames + limit;
	uint64_t innermost = innermost_frame(python), left_out = innermost;
	uint32_t count = describe_frames(python, &left_out, first, end, NULL);

	// Native frames must not take all the room, or a deep stack would have no line of Python.
	if (unlikely(left_out && first + count == end) &&
	    stack->count > MAX(limit / 2, FEWEST_NATIVE_FRAMES)) {
		stack->count = MAX(limit / 2, FEWEST_NATIVE_FRAMES);
		stack->cut = true;
		first = ring->frames + stack->count;
		left_out = innermost;
		count = describe_frames(python, &left_out, first, end, NULL);
	}
	stack->hash = hash_frames(stack->hash, first, count);
	stack->count += count;
	stack->cut |= left_out && stack->count == limit;

	if (unlikely(!ring_has_sent(ring, stack->hash)))
		send_codes(python, innermost, first, end, ring);
}
