// This library's own unwind tables. When it was put into a running process the loader does not list
// it, and an exception could not pass its frames, so it answers unwinders' questions itself.
#pragma once

#include "sources/preload/library/threads.h"

// With its data.
size_t own_image_size(void);
struct shared_module own_image_module(void);

// These handle the hooks on _dl_find_object and dl_iterate_phdr, and return as handle_hook() does.
uint64_t own_image_answer_search(struct caller *caller);
uint64_t own_image_join_list(struct caller *caller);
