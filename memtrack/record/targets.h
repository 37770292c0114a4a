// The running processes that a recording attaches to.
#pragma once

#include "record/options.h"
#include "util/map.h"

// What became of one process. An engine reports why it failed, unless `is_optional` and it is gone.
enum target_result {
	TARGET_ATTACHED,
	TARGET_SKIPPED, // it has ended, or the engine follows it already
	TARGET_FAILED,
	TARGET_DECLINED, // in silence, and untouched, so that another source may try
};

typedef enum target_result target_attach_fn(void *engine, pid_t pid, bool is_optional);

// Attaches to each --pid and, with --children, to their descendants, parents first.
// False if a --pid failed.
bool targets_attach(const struct record_options *options, target_attach_fn *attach, void *engine,
		    tid_list *attached);
// Says what is recorded, and names the children that are not. Call it once the recording has begun.
void targets_announce(const struct record_options *options, const tid_list *attached);
