#include "sources/preload/library/turns.h"

#include "sources/preload/library/announce.h"

enum {
	LARGE_BLOCK = 16 << 10,
	LARGE_BLOCK_BITS = 8,
};

// One free of a large block can be the whole fall, so the sizes of recent ones are kept.
static struct large_block {
	uint64_t address, size;
} large_blocks[1 << LARGE_BLOCK_BITS];

static struct large_block *large_block_at(uint64_t block)
{
	return &large_blocks[block * 0x9e3779b97f4a7c15ULL >> (64 - LARGE_BLOCK_BITS)];
}

// A forked child starts again from nothing.
static struct heap_turns *own_turns(void)
{
	static struct heap_turns turns;
	static uint32_t epoch;

	if (epoch != session->epoch) {
		turns = (struct heap_turns){0};
		epoch = session->epoch;
	}
	return &turns;
}

void turns_note_allocation(uint64_t block, uint64_t size, uint64_t old_size)
{
	turns_count_allocation(own_turns(), (int64_t)(size - old_size));
	if (size >= LARGE_BLOCK)
		*large_block_at(block) = (struct large_block){block, size};
}

void turns_note_free(uint64_t size)
{
	if (size)
		turns_count_free(own_turns(), (int64_t)size);
}

void turns_await(enum heap_turn turn)
{
	if (unlikely(turn))
		announce((struct announcement){MESSAGE_TURN, turn, .waits = true});
}

void turns_await_before_allocation(void)
{
	turns_await(turns_before_allocation(own_turns()));
}

void turns_await_before_free(uint64_t block, uint64_t size)
{
	struct large_block *large = large_block_at(block);

	if (block && large->address == block) {
		size = size ?: large->size;
		large->address = 0;
	}
	turns_await(turns_before_free(own_turns(), (int64_t)size));
}
