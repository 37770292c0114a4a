#include "sources/preload/library/clearing.h"

#include "sources/preload/library/turns.h"

enum {
	WORD = sizeof(uint64_t),
	// From this size on, it is cheaper to ask which pages are resident than to read them all.
	LARGE_BLOCK = 64 << 10,
	PAGES_AT_ONCE = 128,
	LARGEST_SIZE_BITS = 40,
	// An allocator may notice a second free by these bytes.
	FREE_LIST_BYTES = 2 * WORD,
};

// The kernel stores the thread's signal mask there, or fails.
static bool try_overwriting(const uint64_t *word)
{
	return !SYSTEM(SYS_rt_sigprocmask, SIG_BLOCK, 0, word, WORD);
}

// One byte over and over is no pointer. It is zeros, or the pattern with which the program has
// asked its allocator to fill blocks, as with M_PERTURB.
static bool is_filling(uint64_t word)
{
	return word == (word << 8 | word >> 56);
}

// Only words that need it are written, since reading takes no memory. A page that starts inside the
// block may be a guard page.
static void clear_on_page(uint64_t start, uint64_t end)
{
	bool may_be_protected = !(start & (settings.page_size - 1));
	uint64_t *word = (uint64_t *)start;

	if (may_be_protected && !is_readable(start))
		return;
	while (word < (uint64_t *)end && is_filling(*word))
		word++;
	if (word < (uint64_t *)end && (!may_be_protected || try_overwriting(word)))
		for (; word < (uint64_t *)end; word++)
			*(volatile uint64_t *)word = is_filling(*word) ? *word : 0;
}

static COLD void clear_resident_pages(uint64_t start, uint64_t end)
{
	const uint64_t page_size = settings.page_size;
	uint8_t is_resident[PAGES_AT_ONCE] = {0};

	for (uint64_t page = start & -page_size, count; page < end;) {
		count = MIN(PAGES_AT_ONCE, (end - page + page_size - 1) / page_size);
		if (SYSTEM(SYS_mincore, page, count * page_size, is_resident))
			return;
		for (uint64_t i = 0; i < count; i++, page += page_size)
			if (is_resident[i] & 1)
				clear_on_page(MAX(page, start), MIN(page + page_size, end));
	}
}

static void clear_bytes(uint64_t start, uint64_t end)
{
	if (start < end && !(start & (settings.page_size - 1)) && !is_readable(start))
		return;

	const uint8_t *first = (const uint8_t *)start, *other = first;

	while (other < (const uint8_t *)end && *other == *first)
		other++;
	for (; other < (const uint8_t *)end && start < end; start++)
		*(volatile uint8_t *)start = 0;
}

void clear_memory(uint64_t start, uint64_t end)
{
	if (start >= end)
		return;

	uint64_t words_start = MIN(roundup(start, WORD), end),
		 words_end = MAX(end & -WORD, words_start);

	// A part of an old pointer is enough: the program's own bytes may complete it.
	clear_bytes(start, words_start);
	clear_bytes(words_end, end);
	start = words_start;
	end = words_end;
	if (end > start + LARGE_BLOCK) {
		clear_resident_pages(start, end);
		return;
	}
	for (uint64_t next; start < end; start = next) {
		next = MIN((start | (settings.page_size - 1)) + 1, end);
		clear_on_page(start, next);
	}
}

uint64_t clear_new_block(const struct hook *hook, uint64_t block, const struct request *request,
			 uint64_t old_size)
{
	uint64_t usable = usable_size_of(hook, block), size = MAX(usable, request->size);
	uint64_t kept = hook->shape_kind == SHAPE_STRING   ? request->size
			: hook->shape_kind == SHAPE_RESIZE ? old_size
							   : MIN(old_size, request->size);

	if (settings.tells_turns && usable)
		turns_note_allocation(block, usable, old_size);
	if (!(hook->traits & TRAIT_CUSTOM) && (old_size || !request->old_block)) {
		// An allocator's filling ends with the request.
		clear_memory(block + kept, block + request->size);
		clear_memory(block + MAX(kept, request->size), block + size);
	}
	return size;
}

// A large block usually goes back to the kernel, and the scan knows where freed blocks were.
void clear_freed_block(const struct hook *hook, uint64_t block)
{
	uint64_t size = usable_size_of(hook, block);

	if (settings.tells_turns)
		turns_note_free(size);
	if (size <= LARGE_BLOCK)
		clear_memory(block + FREE_LIST_BYTES, block + size);
}

// A register that the function has changed is one that no caller counts on. The second result
// register may hold a size.
void call_and_clear_registers(struct caller *caller)
{
	uint64_t before[ARRAY_SIZE(caller->registers)];

	__builtin_memcpy(before, caller->registers, sizeof(before));
	call_original(caller, caller->hook->original, 0);
	for (uint64_t *value = caller->registers; value < caller->registers + ARRAY_SIZE(before);
	     value++)
		if (value != &CALLER_RESULT(caller) &&
		    *value != before[value - caller->registers] &&
		    (value != &CALLER_SECOND_RESULT(caller) || *value >> LARGEST_SIZE_BITS))
			*value = 0;
}
