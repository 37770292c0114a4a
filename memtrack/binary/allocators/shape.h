// What an allocator function does with its arguments, written like `alloc(_,size)`.
//
//   alloc    returns a new block           size   the size, or an element's size
//   realloc  returns the block, resized    count  multiplies the size
//   resize   resizes in place, and         ptr    the block to free or resize
//            returns the size it reached   out    where the block is stored; 0 is returned
//   string   returns a new C string        buffer if not null, it is used and nothing is allocated
//   free                                   _      any other argument
#pragma once

#include "util/base.h"

enum shape_kind {
	SHAPE_ALLOC,
	SHAPE_REALLOC,
	SHAPE_RESIZE,
	SHAPE_STRING,
	SHAPE_FREE
};
enum shape_role {
	ROLE_SIZE,
	ROLE_COUNT,
	ROLE_PTR,
	ROLE_OUT,
	ROLE_BUFFER,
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

// Returns NULL, or what is wrong with the text.
const char *shape_parse(const char *text, struct shape *shape);
