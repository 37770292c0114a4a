// A thread's own chain of frames cannot change while it is in here, but a frame may be half built
// or half cleared. So each pointer is checked before it is followed, and each code object for its
// type.
#include <string.h>

#include "preload/library/delivery.h"
#include "preload/library/python.h"

enum {
	PAGE_BITS = 12,
	KNOWN_PAGE_BITS = 12,
	PIECE_BYTES = 4096,
	LONGEST_NAME = 4096,
	FIRST_SHIM_OWNER = 3,
	STRING_IS_COMPACT = 1 << 5,
	STRING_IS_ASCII = 1 << 6,
};

static uint64_t known_pages[1 << KNOWN_PAGE_BITS];

static inline bool is_page_readable(uint64_t page)
{
	uint64_t *known = &known_pages[address_hash(page, KNOWN_PAGE_BITS)];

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

static inline uint64_t word_of(uint64_t structure, size_t offset)
{
	return *(const uint64_t *)(structure + offset);
}

static inline uint64_t mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0xd6e8feb86659fd93ULL;
	return hash ^ hash >> 32;
}

// A freed code object's address is soon used again, so its id stands for its contents too.
static inline uint64_t id_of(const struct python_layout *python, uint64_t code)
{
	const struct python_offsets *at = &python->offsets;

	if (!may_read(code, at->code_lines + 8U) ||
	    word_of(code, PYTHON_OBJECT_TYPE) != python->code_type)
		return 0;

	uint64_t name = word_of(code, at->code_name), file = word_of(code, at->code_file);
	uint64_t lines = word_of(code, at->code_lines);

	if (!may_read(name, PYTHON_STRING_STATE + 8) || !may_read(file, PYTHON_STRING_STATE + 8) ||
	    !may_read(lines, PYTHON_BYTES_CONTENTS + 1))
		return 0;

	uint64_t id = mix(code ^ name << 20, lines ^ file << 20);

	id = mix(id + word_of(name, PYTHON_STRING_HASH), word_of(file, PYTHON_STRING_HASH));
	id = mix(id + *(const uint32_t *)(code + at->code_first_line),
		 word_of(lines, PYTHON_OBJECT_SIZE) ^ word_of(name, PYTHON_OBJECT_SIZE) << 32);
	return id >> (64 - PYTHON_CODE_ID_BITS) ?: 1;
}

static bool is_all_readable(uint64_t address, size_t size)
{
	for (uint64_t page = address >> PAGE_BITS; page <= (address + size - 1) >> PAGE_BITS;
	     page++)
		if (!is_page_readable(page))
			return false;
	return true;
}

static bool send_part(struct ring *ring, struct message header, uint64_t bytes, size_t size)
{
	for (size_t done = 0; done < size; done += PIECE_BYTES) {
		size_t count = MIN(size - done, PIECE_BYTES);

		if (!is_all_readable(bytes + done, count))
			break;

		struct message *message =
			message_begin(ring, MESSAGE_CODE, sizeof(*message) + roundup(count, 8));

		if (!message)
			return false;
		message->function = (uint16_t)count;
		message->flags = header.flags;
		message->address = header.address;
		message->size = done;
		message->other = header.other;
		memcpy(message->payload, (const void *)(bytes + done), count);
		message_send(ring, message);
	}
	return true;
}

static bool send_string(const struct python_offsets *at, struct ring *ring, struct message header,
			enum python_code_part part, uint64_t string)
{
	uint8_t state = *(const uint8_t *)(string + PYTHON_STRING_STATE), width = state >> 2 & 7;

	header.flags = (uint8_t)(part | width << 4);
	return !(state & STRING_IS_COMPACT) ||
	       send_part(ring, header,
			 string + (state & STRING_IS_ASCII ? at->ascii_size : at->compact_size),
			 MIN(word_of(string, PYTHON_OBJECT_SIZE), LONGEST_NAME) * width);
}

static COLD bool send_code(const struct python_offsets *at, struct ring *ring, uint64_t code,
			   uint64_t id)
{
	struct message header = {.flags = PYTHON_CODE_LINES,
				 .address = id,
				 .other = *(const uint32_t *)(code + at->code_first_line)};
	uint64_t lines = word_of(code, at->code_lines);

	return send_string(at, ring, header, PYTHON_CODE_NAME, word_of(code, at->code_name)) &&
	       send_string(at, ring, header, PYTHON_CODE_FILE, word_of(code, at->code_file)) &&
	       send_part(ring, header, lines + PYTHON_BYTES_CONTENTS,
			 MIN(word_of(lines, PYTHON_OBJECT_SIZE), 16 << 20));
}

// Before its first instruction, a frame's position is just below 0.
static inline uint64_t position_of(const struct python_offsets *at, uint64_t frame, uint64_t code)
{
	int64_t position = at->code_instructions ? (int64_t)(word_of(frame, at->frame_position) -
							     code - at->code_instructions) /
							   2
						 : *(const int32_t *)(frame + at->frame_position) >>
							   at->position_is_in_bytes;

	return (uint64_t)MIN(MAX(position, 0), (1 << PYTHON_POSITION_BITS) - 1);
}

static inline uint64_t describe_frame(const struct python_layout *python, struct ring *ring,
				      uint64_t frame)
{
	// From 3.14 the lowest bits of a reference are flags.
	uint64_t code = word_of(frame, python->offsets.frame_code) & ~7ULL,
		 id = id_of(python, code);
	uint64_t key = id << (64 - PYTHON_CODE_ID_BITS), *pair = ring_sent_pair(ring, key);

	if (!id)
		return FRAME_PYTHON;
	if (unlikely(pair[0] != key && pair[1] != key) &&
	    send_code(&python->offsets, ring, code, id))
		ring_note_sent(pair, key);
	return FRAME_PYTHON | position_of(&python->offsets, frame, code) << PYTHON_CODE_ID_BITS |
	       id;
}

// While Python is shutting down, it frees the states of threads that may still be running.
static uint64_t innermost_frame(const struct python_layout *python)
{
	const struct python_offsets *at = &python->offsets;
	uint64_t state = ((int (*)(void))python->is_initialized)()
				 ? ((uint64_t (*)(void))python->this_thread_state)()
				 : 0;
	uint64_t frame =
		may_read(state + at->thread_frame, 8) ? word_of(state, at->thread_frame) : 0;

	if (at->indirect_frame < 0)
		return frame;
	frame += (uint64_t)at->indirect_frame;
	return may_read(frame, 8) ? word_of(frame, 0) : 0;
}

void python_add_frames(const struct python_layout *python, struct ring *ring,
		       struct walked_stack *stack, uint32_t limit)
{
	const struct python_offsets *at = &python->offsets;
	const size_t frame_size = MAX(at->frame_marker, at->frame_position) + 4U;
	uint64_t *first = ring->frames + stack->count, *next = first, hash = stack->hash;
	uint64_t frame = innermost_frame(python);

	for (; may_read(frame, frame_size) && next < ring->frames + limit;
	     frame = word_of(frame, at->frame_previous)) {
		uint8_t marker = *(const uint8_t *)(frame + at->frame_marker);

		if (at->grouping != PYTHON_SHIM_FRAME)
			*next++ = describe_frame(python, ring, frame) |
				  (at->grouping == PYTHON_ONE_FRAME_A_CALL || marker
					   ? FRAME_PYTHON_ENTRY
					   : 0);
		else if (marker < FIRST_SHIM_OWNER)
			*next++ = describe_frame(python, ring, frame);
		else if (next > first && !(next[-1] & FRAME_PYTHON_ENTRY))
			next[-1] |= FRAME_PYTHON_ENTRY;
		else
			*next++ = FRAME_PYTHON | FRAME_PYTHON_ENTRY;
	}
	for (const uint64_t *word = first; word < next; word++)
		hash = mix(hash, *word);
	stack->hash = hash ?: 1;
	stack->count = (uint32_t)(next - ring->frames);
	stack->cut |= frame && next == ring->frames + limit;
}
