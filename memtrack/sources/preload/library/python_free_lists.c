// Python keeps freed floats, tuples and the like on free lists, and uses them again without a call
// to its allocator. A line that drops such an object would then be charged for the next one that
// another line keeps. So the lists are closed while memtrack records, in two ways:
//
// - A type's deallocator keeps only objects of exactly that type. It is wrapped, and the wrapper
//   gives the dying object a copy of the type.
// - Arithmetic goes round the deallocators. Its lists are linked ones, as all are from 3.14, and
//   take nothing more once their length says that they are full.
//
// They are opened again on detaching. Some stay open before 3.14: those of slices, contexts, and
// the first key table of a dict that has grown or was cleared; before 3.11, also frames and every
// small key table. In a sub-interpreter, so do floats from 3.11, and all kinds from 3.14.
#include <string.h>

#include "sources/preload/library/python_codes.h"

enum {
	TYPE_DEALLOCATOR = 48,
	TYPE_WORDS = 51,    // up to tp_vectorcall; a deallocator reads nothing beyond
	DICT_WATCHERS = 24, // the offset of a byte that has a bit for each
	DICT_KEYS = 32,
	DICT_SPLIT_VALUES = 40,
	SMALLEST_KEYS_BITS = 3,
	MOST_FLOATS = 100,
	LINKED_LIST_SIZE = 16,
};

typedef void deallocator(uint64_t object);

static struct python_free_lists lists;
static uint64_t copies[PYTHON_RECYCLED_TYPES][TYPE_WORDS];
static uint64_t first_list; // the head of the list of floats; 0 until it is found
static uint64_t floats_freed;
static bool are_closed;

static inline uint64_t *deallocator_of(uint64_t type)
{
	return (uint64_t *)(type + TYPE_DEALLOCATOR);
}

static inline deallocator *original(enum python_recycled_type type)
{
	return (deallocator *)*deallocator_of((uintptr_t)copies[type]);
}

// The copy names the original deallocator, which Python demands before it guards against deep
// recursion.
static inline void deallocate(enum python_recycled_type type, uint64_t object)
{
	if (word_of(object, PYTHON_OBJECT_TYPE) == lists.types[type])
		*(uint64_t *)(object + PYTHON_OBJECT_TYPE) = (uintptr_t)copies[type];
	original(type)(object);
}

// From 3.14 a length has 64 bits, of which these are the lower.
static inline int32_t *length_of(uint64_t head)
{
	return (int32_t *)(head + (uint64_t)lists.length_offset);
}

static uint64_t find_in_runtime(uint64_t word)
{
	for (uint64_t at = 0; at + 8 <= lists.runtime_size; at += 8)
		if (word_of(lists.runtime, at) == word)
			return lists.runtime + at;
	return 0;
}

// No version says where its lists are. The list of floats is where one turns up when it is freed.
static COLD void free_and_follow(uint64_t object)
{
	bool is_ambiguous = find_in_runtime(object);

	original(PYTHON_FLOAT)(object);

	uint64_t head = is_ambiguous ? 0 : find_in_runtime(object);

	if (head && *length_of(head) > 0 && *length_of(head) <= MOST_FLOATS)
		first_list = head;
}

// The search fails while the list is full, or in a sub-interpreter, so it is made ever more rarely.
static bool is_time_to_search(void)
{
	uint64_t earlier = floats_freed++;

	return !(earlier & floats_freed);
}

static void deallocate_float(uint64_t object)
{
	if (unlikely(!first_list) && lists.count && is_time_to_search())
		free_and_follow(object);
	else
		deallocate(PYTHON_FLOAT, object);
}

static void deallocate_tuple(uint64_t object)
{
	deallocate(PYTHON_TUPLE, object);
}

static void deallocate_list(uint64_t object)
{
	deallocate(PYTHON_LIST, object);
}

// Only key tables of the smallest size are kept. From 3.11, freeing one uses its size for nothing
// else, so a dying table can claim another.
static void disguise_keys(uint64_t dict)
{
	struct keys {
		int64_t references;
		uint8_t size_bits;
	} *keys = (struct keys *)word_of(dict, DICT_KEYS);

	if (keys && !word_of(dict, DICT_SPLIT_VALUES) && keys->references == 1 &&
	    keys->size_bits == SMALLEST_KEYS_BITS)
		keys->size_bits++;
}

// A watcher is shown the dying dict, and may keep it.
static void deallocate_dict(uint64_t object)
{
	if (lists.has_dict_watchers && *(const uint8_t *)(object + DICT_WATCHERS)) {
		original(PYTHON_DICT)(object);
		return;
	}
	if (lists.has_keys_size_in_bits)
		disguise_keys(object);
	deallocate(PYTHON_DICT, object);
}

static deallocator *const wrappers[] = {[PYTHON_FLOAT] = deallocate_float,
					[PYTHON_TUPLE] = deallocate_tuple,
					[PYTHON_LIST] = deallocate_list,
					[PYTHON_DICT] = deallocate_dict};

static COLD void wrap_deallocators(const struct python_layout *python)
{
	if (lists.runtime != python->free_lists.runtime) {
		memset(copies, 0, sizeof(copies));
		first_list = floats_freed = 0;
		lists = python->free_lists;
	}
	for (int type = 0; type < PYTHON_RECYCLED_TYPES; type++) {
		uint64_t *slot = lists.types[type] ? deallocator_of(lists.types[type]) : NULL;

		// Anything else may lead to the wrapper, which must not call itself.
		if (!slot || (original(type) && *slot != (uintptr_t)original(type)))
			continue;
		memcpy(copies[type], (const void *)lists.types[type], sizeof(copies[type]));
		STORE(*slot, (uintptr_t)wrappers[type]);
	}
}

// From 3.14, Python's own mark of a closed list is -1. A list that still holds objects is left
// until they have been used, so that its length is never wrong.
static void mark_empty_lists(bool as_closed)
{
	for (uint64_t i = 0, head = first_list; head && i < lists.count;
	     i++, head += LINKED_LIST_SIZE) {
		if (word_of(head, 0))
			continue;
		if (lists.count > 1)
			*(int64_t *)length_of(head) = as_closed ? -1 : 0;
		else
			*length_of(head) = as_closed ? MOST_FLOATS : 0;
	}
}

void python_close_free_lists(const struct python_layout *python)
{
	if (!((int (*)(void))python->is_initialized)())
		return;
	if (unlikely(!LOAD(are_closed)) && SWAP_IF(are_closed, false, true))
		wrap_deallocators(python);
	mark_empty_lists(true);
}

// The interpreter may have been unloaded since.
static bool is_still_wrapped(enum python_recycled_type type)
{
	uint64_t *slot = deallocator_of(lists.types[type]);

	return lists.types[type] && is_readable((uintptr_t)slot) &&
	       *slot == (uintptr_t)wrappers[type];
}

void python_reopen_free_lists(void)
{
	if (!LOAD(are_closed) || !SWAP_IF(are_closed, true, false))
		return;
	if (is_still_wrapped(PYTHON_FLOAT))
		mark_empty_lists(false);
	for (int type = 0; type < PYTHON_RECYCLED_TYPES; type++)
		if (is_still_wrapped(type))
			STORE(*deallocator_of(lists.types[type]), (uintptr_t)original(type));
}
