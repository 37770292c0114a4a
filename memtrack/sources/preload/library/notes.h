// For a leak check: tells the recorder whose memory is whose; see record/note.h.
#pragma once

#include "record/note.h"
#include "sources/preload/library/call.h"

void note_send(struct thread *thread, enum note_kind kind, uint64_t address, uint64_t size);

// These return as handle_hook() does. The first is for a call that is an allocator's own, and the
// second for libc's functions that map and unmap memory.
uint64_t notes_handle_inner_call(struct thread *thread, struct caller *caller);
uint64_t notes_handle_mapping(struct caller *caller);
uint64_t notes_handle_signal_stack(struct caller *caller);

// Call this after running any call that is recorded. It clears the new block, if there is one, and
// returns how much of that the program may use. `old_size` is as for clear_new_block().
uint64_t notes_end_call(struct thread *thread, const struct hook *hook, uint64_t block,
			const struct request *request, uint64_t old_size);
