// A growable array. A zeroed one is empty. It owns its items, but not what they point to.
//
// Pushing or reserving may move the items. So keep an index across those calls, never a pointer,
// and do not push or reserve inside vec_for_each. If you call vec_swap_remove inside that loop, the
// item that takes the removed one's place is skipped.
#pragma once

#include "util/base.h"

#define VEC(...)                                                                                   \
	struct {                                                                                   \
		__VA_ARGS__ *items;                                                                \
		size_t count, capacity;                                                            \
	}

typedef VEC(const char *) word_list;

#define vec_reserve(vec, wanted)                                                                   \
	do {                                                                                       \
		if ((wanted) > (vec)->capacity) {                                                  \
			(vec)->capacity = MAX((size_t)(wanted), (vec)->capacity * 2 + 8);          \
			(vec)->items = xreallocarray((vec)->items, (vec)->capacity,                \
						     sizeof(__typeof__(*(vec)->items)));           \
		}                                                                                  \
	} while (0)

#define vec_push(vec, ...)                                                                         \
	do {                                                                                       \
		__typeof__(*(vec)->items) pushed_ = __VA_ARGS__;                                   \
		vec_reserve(vec, (vec)->count + 1);                                                \
		(vec)->items[(vec)->count++] = pushed_;                                            \
	} while (0)

// Removes the item that `item` points to, by moving the last one into its place.
#define vec_swap_remove(vec, item) (*(item) = (vec)->items[--(vec)->count])

#define vec_for_each(item, vec)                                                                    \
	for (__typeof__(*(vec)->items) *item = (vec)->items;                                       \
	     (item) && (item) < (vec)->items + (vec)->count; (item)++)

// In a vec that is sorted by `field`: how many items have it at or below `value`.
#define vec_count_up_to(vec, field, value)                                                         \
	({                                                                                         \
		size_t low_ = 0, high_ = (vec)->count;                                             \
                                                                                                   \
		while (low_ < high_) {                                                             \
			size_t middle_ = low_ + (high_ - low_) / 2;                                \
                                                                                                   \
			if ((vec)->items[middle_].field <= (value))                                \
				low_ = middle_ + 1;                                                \
			else                                                                       \
				high_ = middle_;                                                   \
		}                                                                                  \
		low_;                                                                              \
	})

#define vec_free(vec)                                                                              \
	do {                                                                                       \
		free((vec)->items);                                                                \
		(vec)->items = NULL;                                                               \
		(vec)->count = (vec)->capacity = 0;                                                \
	} while (0)
