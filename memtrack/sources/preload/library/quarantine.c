#include "sources/preload/library/quarantine.h"

#include "sources/preload/library/clearing.h"

enum {
	// Each queue takes blocks up to eight times the size of the last one's, and as many bytes.
	QUEUES = 4,
	SMALLEST_LIMIT = 128,
	QUEUE_BYTES = 1 << 20,
	MOST_SLOTS = QUEUE_BYTES / SMALLEST_LIMIT,
	MARK_WORD = 1,
};

static uint64_t slots[QUEUES][MOST_SLOTS];
static unsigned int next_slots[QUEUES];
// That of the program's first C library, which is never unloaded.
static const struct hook *free_hook;

static uint64_t take_out(uint64_t *slot, uint64_t replacement)
{
	uint64_t block = __atomic_exchange_n(slot, replacement, __ATOMIC_ACQ_REL);

	if (block)
		((uint64_t *)block)[MARK_WORD] = 0;
	return block;
}

static void free_all(void)
{
	for (int queue = 0; queue < QUEUES; queue++)
		for (size_t i = 0; i < (size_t)MOST_SLOTS >> 3 * queue; i++)
			if (LOAD(slots[queue][i]))
				((void (*)(uint64_t))free_hook->original)(
					take_out(&slots[queue][i], 0));
}

uint64_t quarantine_exchange(const struct hook *hook, uint64_t block)
{
	uint64_t size = usable_size_of(hook, block), *mark = (uint64_t *)block + MARK_WORD;
	int queue = 0;

	SWAP_IF(free_hook, NULL, hook);
	while (queue < QUEUES && size > (uint64_t)SMALLEST_LIMIT << 3 * queue)
		queue++;
	if (hook != free_hook || !size || queue == QUEUES)
		return block;
	// A second free of one block is left for the allocator to notice.
	if (*mark == ~block) {
		free_all();
		return block;
	}
	*mark = ~block;

	unsigned int turn = __atomic_fetch_add(&next_slots[queue], 1, __ATOMIC_RELAXED);

	return take_out(&slots[queue][turn % (MOST_SLOTS >> 3 * queue)], block);
}

void quarantine_empty(struct thread *thread, const struct caller *caller)
{
	struct mark outer = TAKE(thread->mark, ((struct mark){caller, 0}));

	if (!outer.caller)
		free_all();
	thread->mark = outer;
}
