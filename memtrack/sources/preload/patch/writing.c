#include "sources/preload/patch/writing.h"

#include <string.h>

bool patch_holds(const struct code_access *code, const struct hook *hook, const uint8_t *bytes)
{
	uint8_t present[MAX_PATCH_SIZE];

	return code->get(code->memory, hook->patched_address, present, hook->patch_size) &&
	       !memcmp(present, bytes, hook->patch_size);
}

// A patch is written as a whole word, which takes one store. This is that word's address.
static uint64_t word_of(uint64_t address, size_t size)
{
	uint64_t last_word = (address | (CACHE_LINE_SIZE - 1)) + 1 - sizeof(uint64_t);

#ifdef __aarch64__
	last_word = address & -sizeof(uint64_t);
#endif
	return patch_fits_block(address, size, CACHE_LINE_SIZE) ? MIN(address, last_word) : address;
}

static bool put_at_once(const struct code_access *code, uint64_t address, const uint8_t *bytes,
			size_t size)
{
	uint64_t start = word_of(address, size);
	uint8_t word[sizeof(uint64_t)];

	if (!code->get(code->memory, start, word, sizeof(word)))
		return false;
	memcpy(word + (address - start), bytes, size);
	return code->put(code->memory, start, word, sizeof(word));
}

// From the last: a short function's patch leads into that of the function after it.
bool patch_write_all(const struct code_access *code, const struct hook_block *block)
{
	for (const struct hook *hook = block->hooks + block->hook_count; hook-- > block->hooks;)
		if ((hook->relay_address &&
		     !put_at_once(code, hook->relay_address, hook->relay, RELAY_SIZE)) ||
		    !put_at_once(code, hook->patched_address, hook->patch, hook->patch_size))
			return false;
	return true;
}

void patch_remove(const struct code_access *code, const struct hook *hook)
{
	if (patch_holds(code, hook, hook->patch))
		put_at_once(code, hook->patched_address, hook->replaced, hook->patch_size);
}
