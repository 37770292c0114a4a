// Gives each code object an id, and describes it to the recorder.
//
// The id is a hash of the object's name, file and lines, so an address that is used again gets a
// new one. Working it out checks every read with the kernel. After that the id is remembered by
// address, until the pool's wrapper sees the object freed.
#include "sources/preload/library/python_codes.h"

#include <string.h>

#include "sources/preload/library/delivery.h"

enum {
	PAGE_BYTES = 4096,
	PIECE_BYTES = 4096,
	LONGEST_NAME = 4096,
	LARGEST_LINE_TABLE = 16 << 20,
	STRING_IS_COMPACT = 1 << 5,
	STRING_IS_ASCII = 1 << 6,
};

struct known_code known_codes[2 << KNOWN_CODE_BITS];

struct part {
	const uint8_t *bytes;
	size_t size;
	uint8_t width; // of a string's characters
};

static bool is_all_readable(uint64_t address, size_t size)
{
	for (uint64_t page = address & -(uint64_t)PAGE_BYTES; page < address + size;
	     page += PAGE_BYTES)
		if (!is_readable(page))
			return false;
	return address + size >= address;
}

// The rest of a page that has just been checked needs no checking.
static struct part part_after(uint64_t object, size_t header_size, size_t size, uint8_t width)
{
	bool is_on_one_page = object % PAGE_BYTES + header_size + size <= PAGE_BYTES;

	return is_on_one_page || is_all_readable(object, header_size + size)
		       ? (struct part){(const uint8_t *)object + header_size, size, width}
		       : (struct part){0};
}

static struct part text_of(const struct python_offsets *at, uint64_t string)
{
	if (string % 8 || !is_all_readable(string, PYTHON_STRING_STATE + 8))
		return (struct part){0};

	uint8_t state = *(const uint8_t *)(string + PYTHON_STRING_STATE), width = state >> 2 & 7;

	// An instance of a subclass of str keeps its characters elsewhere.
	if (!(state & STRING_IS_COMPACT))
		return (struct part){0};
	return part_after(string, state & STRING_IS_ASCII ? at->ascii_size : at->compact_size,
			  MIN(word_of(string, PYTHON_OBJECT_SIZE), LONGEST_NAME) * width, width);
}

// A part that cannot be read is empty.
static struct part part_of(const struct python_offsets *at, uint64_t code,
			   enum python_code_part which)
{
	if (which != PYTHON_CODE_LINES)
		return text_of(at, word_of(code, which == PYTHON_CODE_NAME ? at->code_name
									   : at->code_file));

	uint64_t table = word_of(code, at->code_lines);

	if (table % 8 || !is_all_readable(table, PYTHON_BYTES_CONTENTS))
		return (struct part){0};
	return part_after(table, PYTHON_BYTES_CONTENTS,
			  MIN(word_of(table, PYTHON_OBJECT_SIZE), LARGEST_LINE_TABLE), 0);
}

static uint32_t first_line_of(const struct python_offsets *at, uint64_t code)
{
	return *(const uint32_t *)(code + at->code_first_line);
}

static uint64_t mix_part(uint64_t hash, struct part part)
{
	uint64_t word = 0;
	size_t done = 0;

	for (; done + sizeof(word) <= part.size; done += sizeof(word)) {
		__builtin_memcpy(&word, part.bytes + done, sizeof(word));
		hash = python_mix(hash, word);
	}
	for (word = 0; done < part.size; done++)
		word = word << 8 | part.bytes[done];
	return python_mix(python_mix(hash, word), part.size << 3 | part.width);
}

uint64_t python_code_learn(const struct python_layout *python, uint64_t code)
{
	const struct python_offsets *at = &python->offsets;

	if (!is_all_readable(code, at->code_lines + sizeof(uint64_t)) ||
	    word_of(code, PYTHON_OBJECT_TYPE) != python->code_type)
		return 0;

	struct known_code *pair = known_code_pair(code);
	uint64_t hash = first_line_of(at, code);

	for (enum python_code_part which = 0; which < PYTHON_CODE_PARTS; which++)
		hash = mix_part(hash, part_of(at, code, which));

	uint64_t id = hash >> (64 - PYTHON_CODE_ID_BITS) ?: 1;
	uint64_t value = code_fingerprint(at, code) << PYTHON_CODE_ID_BITS | id;

	if (LOAD(pair[0].value)) {
		STORE(pair[1].value, LOAD(pair[0].value));
		STORE(pair[1].key, LOAD(pair[0].key));
	}
	STORE(pair[0].value, value);
	STORE(pair[0].key, code ^ value);
	return id;
}

bool python_code_send(const struct python_offsets *at, struct ring *ring, uint64_t code,
		      uint64_t id)
{
	for (enum python_code_part which = 0; which < PYTHON_CODE_PARTS; which++) {
		struct part part = part_of(at, code, which);

		for (size_t done = 0; done < part.size; done += PIECE_BYTES) {
			size_t count = MIN(part.size - done, PIECE_BYTES);
			struct message *message = message_begin(
				ring, MESSAGE_CODE, sizeof(*message) + roundup(count, 8));

			if (!message)
				return false;
			message->function = (uint16_t)count;
			message->flags = (uint8_t)(which | part.width << 4);
			message->address = id;
			message->size = done;
			message->other = first_line_of(at, code);
			memcpy(message->payload, part.bytes + done, count);
			message_send(ring, message);
		}
	}
	return true;
}
