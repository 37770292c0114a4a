// For all of the library. Its system calls are made directly: libc's may be interposed or unready.
#pragma once

#include "util/system_call.h"

#define EXPORTED __attribute__((visibility("default")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define SWAP_IF(variable, expected, value)                                                         \
	__sync_bool_compare_and_swap(&(variable), expected, value)
