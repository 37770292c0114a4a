// A hooked allocator call: what it asks for, running it, and what it gave.
#pragma once

#include <string.h>

#include "binary/allocators/arenas.h"
#include "binary/allocators/entry_points.h"
#include "sources/preload/library/session.h"

#define INLINE static inline __attribute__((always_inline))

struct request {
	uint64_t size, old_block;
	const uint64_t *out;
	uint64_t heap; // that the call names, or 0
};

INLINE uint64_t argument(const struct caller *caller, enum shape_role role)
{
	uint8_t position = caller->hook->arguments[role];

	return position == NO_ARGUMENT ? 0 : caller->registers[position];
}

INLINE struct request read_request(const struct caller *caller)
{
	struct request request = {argument(caller, ROLE_SIZE), argument(caller, ROLE_PTR),
				  (const uint64_t *)argument(caller, ROLE_OUT)};

	if (unlikely(request.out) && caller->hook->shape_kind == SHAPE_REALLOC)
		request.old_block = *request.out;
	if (caller->hook->arguments[ROLE_COUNT] != NO_ARGUMENT &&
	    __builtin_mul_overflow(request.size, argument(caller, ROLE_COUNT), &request.size))
		request.size = UINT64_MAX;
	if (unlikely(caller->hook->arguments[ROLE_HEAP] != NO_ARGUMENT))
		request.heap = caller->hook->traits & TRAIT_ARENA_FLAGS
				       ? arena_in_flags(argument(caller, ROLE_HEAP))
				       : argument(caller, ROLE_HEAP);
	return request;
}

// A function that the user names may have more arguments than fit in registers.
uint64_t custom_stack_words(const struct caller *caller);

// For a leak check: leaves none of the allocator's own pointers in the caller's registers.
void call_and_clear_registers(struct caller *caller);

// `new_size` is as in struct mark.
INLINE void forward(struct thread *thread, struct caller *caller, uint64_t new_size)
{
	const struct hook *hook = caller->hook;

	thread->mark = (struct mark){caller, new_size};
	if (unlikely(hook->traits & TRAIT_CUSTOM))
		call_original(caller, hook->original, custom_stack_words(caller));
	else if (unlikely(settings.checks_leaks))
		call_and_clear_registers(caller);
	else
		call_original(caller, hook->original, 0);
	// An exception that was caught inside has cleared the mark.
	thread->mark = (struct mark){caller, 0};
}

// 0 if the call gave none.
INLINE uint64_t block_given(const struct caller *caller, struct request *request)
{
	uint64_t result = CALLER_RESULT(caller);
	uint8_t kind = caller->hook->shape_kind;

	if (unlikely(kind == SHAPE_RESIZE))
		return result >= request->size ? request->old_block : 0;
	if (unlikely(request->out))
		return (int)result ? 0 : *request->out;
	if (unlikely(kind == SHAPE_STRING) && result)
		request->size = strlen((const char *)result) + 1;
	return result;
}

// Whether the call is part of the one that the thread has marked.
bool is_inner_call(struct thread *thread, const struct caller *caller);
