#include "record/heapscan/thread_stacks.h"

#include "process/proc.h"

enum {
	LARGEST_GUARD = 1 << 20,
	USUAL_STACK_SIZE = 8 << 20,
	WORD = sizeof(uint64_t),
	MOST_BEFORE_FIELDS = 1792, // of a descriptor, before those that describe the stack
	// In glibc's descriptor, as offsets from its list of robust mutexes.
	STATE_WORD = 5,
	FLAGS_WORD = 102,
	RESULT_WORD = 105,
	FUNCTION_WORD = 107,
	STACK_WORD = 118,
	FLAG_IS_USERS_STACK = 1 << 16,
	STATE_IS_EXITING = 1 << 4,
	STATE_IS_FREED = 1 << 5,
#ifdef __aarch64__
	DESCRIPTOR_OFFSET = 0xe0,
#else
	DESCRIPTOR_OFFSET = 0x2e0,
#endif
};

// A guard is a small mapping that cannot be read or, from glibc 2.42, marked pages in the stack's
// own.
static bool is_guard(const struct memory_map *map, const struct area *area, uint64_t address)
{
	if (address >= area->start)
		return memory_map_bits(map, address) & PAGE_GUARD;
	return area > map->areas.items && address == area[-1].start &&
	       area[-1].end == area->start && !area[-1].is_readable &&
	       area->start - address <= LARGEST_GUARD;
}

// glibc's descriptor is known by its empty list of robust mutexes, which points to itself.
// Memory that the program gave for a stack is the program's again once the thread has ended.
static bool read_glibc_descriptor(const struct memory_map *map, struct thread_stack *stack,
				  bool has_guard)
{
	uint64_t words[MOST_BEFORE_FIELDS / WORD];
	size_t count = proc_read_memory(map->tid, stack->frames_end, words, sizeof(words)) / WORD;

	for (size_t i = 1; i + STATE_WORD < count; i++) {
		uint64_t list = stack->frames_end + i * WORD;
		uint32_t state = (uint32_t)words[i + STATE_WORD];

		if (words[i] != list || words[i - 1] != list ||
		    list - DESCRIPTOR_OFFSET < stack->start)
			continue;

		bool is_users = !has_guard;

		if (i + STACK_WORD == ARRAY_SIZE(words)) {
			is_users = words[i + FLAGS_WORD] & FLAG_IS_USERS_STACK;
			stack->result = list + (uint64_t)RESULT_WORD * WORD;
			stack->function = words[i + FUNCTION_WORD];
			stack->fields_end = list + (uint64_t)STACK_WORD * WORD;
		}
		stack->frames_end = list - DESCRIPTOR_OFFSET;
		if (!is_users && state <= UINT8_MAX && (state & STATE_IS_EXITING))
			stack->state = state & STATE_IS_FREED ? STACK_SPARE : STACK_ENDED;
		return true;
	}
	return false;
}

// glibc and musl put a thread's descriptor at the top of its stack, and in it the start and the
// size of the whole mapping. Returns that start, or 0.
static uint64_t find_stack_below(thread_stack_list *stacks, const struct memory_map *map,
				 const struct area *area, uint64_t end)
{
	enum {
		SEARCHED = 32 << 10,
		STEP = 4096,
	};
	uint64_t words[STEP / WORD], start = 0;
	struct thread_stack found;

	for (uint64_t at = end - STEP; !start && end - at <= SEARCHED && at >= area->start;
	     at -= STEP) {
		if (!memory_map_peek(map, at, words, sizeof(words)))
			continue;
		for (size_t i = 0; i + 1 < ARRAY_SIZE(words); i++) {
			// A thread's result may be a block that starts where its stack ends.
			if (!words[i] || words[i] >= at || words[i] + words[i + 1] != end)
				continue;

			struct thread_stack stack = {MAX(words[i], area->start),
						     at + i * WORD - MOST_BEFORE_FIELDS, end,
						     .fields_end = end};
			bool has_guard = is_guard(map, area, words[i]);

			// A dead frame may hold the same two words, so the search goes on to
			// glibc's.
			bool is_glibcs = read_glibc_descriptor(map, &stack, has_guard);

			if (is_glibcs || (has_guard && !start)) {
				found = stack;
				start = words[i];
			}
			if (is_glibcs)
				break;
		}
	}
	if (start)
		vec_push(stacks, found);
	return start;
}

// From the bottom up, for those that lie under some other mapping.
static void find_usual_stacks(thread_stack_list *stacks, const struct memory_map *map,
			      const struct area *area, uint64_t limit)
{
	for (uint64_t at = area->start; limit - at > USUAL_STACK_SIZE;) {
		for (uint64_t most = at + LARGEST_GUARD; at < most && is_guard(map, area, at);)
			at += (uint64_t)getpagesize();
		at += USUAL_STACK_SIZE;
		if (at >= limit || !find_stack_below(stacks, map, area, at))
			return;
	}
}

static int compare_stacks(const void *left, const void *right)
{
	const struct thread_stack *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

// The kernel may have merged a stack with other stacks, or with the mapping above it.
void thread_stacks_find(thread_stack_list *stacks, const struct memory_map *map,
			const struct area *area)
{
	uint64_t end = area->end, searched = end;
	size_t first = stacks->count;

	if (area->is_main_stack) {
		// The arguments and the environment lie above the frames.
		uint64_t top = proc_main_stack_top(map->tid) - MAIN_STACK_SLACK;

		vec_push(stacks, {area->start, top > area->start && top < end ? top : end, end,
				  .is_main = true});
		return;
	}
	while (end > area->start)
		end = find_stack_below(stacks, map, area, searched = end);
	if (!end)
		find_usual_stacks(stacks, map, area, searched);
	if (stacks->count > first)
		qsort(stacks->items + first, stacks->count - first, sizeof(*stacks->items),
		      compare_stacks);
}

static int compare_to_stack(const void *key, const void *item)
{
	const uint64_t *address = key;
	const struct thread_stack *stack = item;

	return *address < stack->start ? -1 : *address >= stack->end;
}

const struct thread_stack *thread_stack_at(const thread_stack_list *stacks, uint64_t address)
{
	return stacks->count ? bsearch(&address, stacks->items, stacks->count,
				       sizeof(*stacks->items), compare_to_stack)
			     : NULL;
}
