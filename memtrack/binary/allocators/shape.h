// What an allocator function does with its arguments, written like `alloc(_,size)`.
//
//   alloc    returns a new block           size   the size, or an element's size
//   realloc  returns the block, resized    count  multiplies the size
//   resize   resizes in place, and         ptr    the block to free or resize
//            returns the size it reached   out    where the block is stored; 0 is returned
//   string   returns a new C string        buffer if not null, it is used and nothing is allocated
//   free                                   heap   the heap that the block is from
//   clear    frees all of a heap's blocks  _      any other argument
//   merge    ends a heap, and leaves its blocks live
//   select   makes a heap the one that the thread's other calls allocate from
//   create   returns a new heap
//   part     returns the calling thread's part of a heap
//   control  is jemalloc's mallctl, whose ptr gets the old value and whose out has the new one
#pragma once

#include "util/base.h"

enum shape_kind {
	SHAPE_ALLOC,
	SHAPE_REALLOC,
	SHAPE_RESIZE,
	SHAPE_STRING,
	SHAPE_FREE,
	SHAPE_CLEAR, // from here on, a call concerns a whole heap
	SHAPE_MERGE,
	SHAPE_SELECT,
	SHAPE_CREATE,
	SHAPE_PART,
	SHAPE_CONTROL,
};
enum shape_role {
	ROLE_SIZE,
	ROLE_COUNT,
	ROLE_PTR,
	ROLE_OUT,
	ROLE_BUFFER,
	ROLE_HEAP,
	ROLE_TOTAL
};
enum {
	SHAPE_MAX_ARGUMENTS = 6,
	NO_ARGUMENT = 0xff
};

struct shape {
	enum shape_kind kind;
	uint8_t arguments[ROLE_TOTAL]; // each role's position, or NO_ARGUMENT
};

static inline bool shape_allocates(const struct shape *shape)
{
	return shape->kind < SHAPE_FREE;
}

// Returns NULL, or what is wrong with the text.
const char *shape_parse(const char *text, struct shape *shape);
