// The ids of Python's code objects. Any thread may call these, with or without the GIL.
#pragma once

#include "sources/preload/library/python.h"

enum {
	KNOWN_CODE_BITS = 12
};

// `value` is a fingerprint and the id, and `key` is the address XOR `value`. So an entry that two
// threads have each half written matches no address, and no lock is needed.
extern struct known_code {
	uint64_t key, value;
} known_codes[2 << KNOWN_CODE_BITS];

static inline uint64_t word_of(uint64_t structure, size_t offset)
{
	return *(const uint64_t *)(structure + offset);
}

static inline uint64_t python_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0xd6e8feb86659fd93ULL;
	return hash ^ hash >> 32;
}

static inline struct known_code *known_code_pair(uint64_t code)
{
	return &known_codes[(size_t)address_hash(code, KNOWN_CODE_BITS) * 2];
}

// For a free that goes unseen because the program has replaced the pool's wrappers.
static inline uint64_t code_fingerprint(const struct python_offsets *at, uint64_t code)
{
	return (word_of(code, at->code_name) + 3 * word_of(code, at->code_lines)) >> 4 &
	       (UINT64_MAX >> PYTHON_CODE_ID_BITS);
}

uint64_t python_code_learn(const struct python_layout *python, uint64_t code);

// 0 if there is no code object at that address.
static inline uint64_t python_code_id(const struct python_layout *python, uint64_t code)
{
	const struct known_code *pair = known_code_pair(code);

	for (const struct known_code *known = pair; known < pair + 2 && code; known++) {
		uint64_t value = LOAD(known->value);

		if (likely((LOAD(known->key) ^ value) == code &&
			   value >> PYTHON_CODE_ID_BITS ==
				   code_fingerprint(&python->offsets, code)))
			return value & ((1ULL << PYTHON_CODE_ID_BITS) - 1);
	}
	return python_code_learn(python, code);
}

static inline void python_code_forget(uint64_t code)
{
	struct known_code *pair = known_code_pair(code);

	for (struct known_code *known = pair; known < pair + 2; known++)
		if ((LOAD(known->key) ^ LOAD(known->value)) == code) {
			STORE(known->key, 0);
			STORE(known->value, 0);
		}
}

// Returns whether all of the description was sent.
bool python_code_send(const struct python_offsets *at, struct ring *ring, uint64_t code,
		      uint64_t id);
