// The library's half of --python. It reads the calling thread's Python frames, with or without the
// GIL, and wraps Python's pool allocator through the interface that Python offers for that.
#pragma once

#include "sources/preload/library/stack.h"

// NULL unless the process has an interpreter that has begun to start up. Before that it may not
// even be relocated.
static inline const struct python_layout *python_if_ready(void)
{
	const struct shared_area *area = session->area;
	uint64_t code_type = area ? LOAD(area->python.code_type) : 0;

	return unlikely(code_type) && (*(const uint64_t *)(code_type + PYTHON_TYPE_FLAGS) &
				       PYTHON_TYPE_IS_READY)
		       ? &area->python
		       : NULL;
}

// Appends the thread's Python frames to the native ones in its ring, and describes any code object
// that the ring has not met. `limit` is the most frames that the stack may have.
void python_add_frames(const struct python_layout *python, struct ring *ring,
		       struct walked_stack *stack, uint32_t limit);
// The hash that the above would give a native stack of this hash; 0 if Python's frames need more
// than `room`. It overwrites the ring's frames.
uint64_t python_extend_hash(const struct python_layout *python, struct ring *ring,
			    const struct caller *caller, uint64_t hash, uint32_t room);

extern bool python_pool_is_wrapped;

// It calls Python's functions, which may change any register that a call may. So call it only from
// an allocator's hook, or in a thread that the recorder has borrowed.
void python_wrap_pool(const struct python_layout *python);
// Python puts its own functions back if it is started a second time.
void python_rewrap_pool(const struct python_layout *python);
// Wraps the pool again if another tool has dropped the wrappers. It is cheap.
void python_check_wrappers(const struct python_layout *python);
// Handles HOOK_POOL, and returns as handle_hook() does.
uint64_t python_handle_pool(struct caller *caller);

// Stops Python from keeping freed objects to use again, and lets it do so again. Both need the GIL.
// Python reopens some lists by itself, so the first is called whenever an object is recorded.
void python_close_free_lists(const struct python_layout *python);
void python_reopen_free_lists(void);
