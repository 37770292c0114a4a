// For all of the library. It calls nothing outside itself: any function of libc may be wrapped,
// unready, or waiting for a lock that the calling thread holds.
#pragma once

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "util/system_call.h"

#define EXPORTED __attribute__((visibility("default")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define SWAP_IF(variable, expected, value)                                                         \
	__sync_bool_compare_and_swap(&(variable), expected, value)
// Keeps the compiler from moving memory accesses past a point that a signal handler may observe.
#define HANDLER_BARRIER() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define OWN_SYMBOL(name) __asm__(name) __attribute__((visibility("hidden")))
#define COLD __attribute__((noinline, cold))

// The linker puts the code between these two.
extern const char library_start[] OWN_SYMBOL("__ehdr_start");
extern const char library_end[] OWN_SYMBOL("_DYNAMIC");

static inline bool is_our_code(uintptr_t address)
{
	return address - (uintptr_t)library_start <
	       (uintptr_t)library_end - (uintptr_t)library_start;
}

// The kernel reads the set before it looks at the invalid first argument.
static inline bool is_readable(uintptr_t address)
{
	return address && SYSTEM(SYS_rt_sigprocmask, -1, address, 0, 8) == -EINVAL;
}

// NULL on failure.
static inline void *map_private(size_t size)
{
	long address =
		SYSTEM(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	return is_failure(address) ? NULL : (void *)address;
}

// Leaves the signals that an instruction can raise: the kernel kills a thread that blocks those.
static inline uint64_t block_signals(void)
{
	uint64_t former = 0;
	uint64_t set = ~(1ULL << (SIGSEGV - 1) | 1ULL << (SIGBUS - 1) | 1ULL << (SIGSYS - 1) |
			 1ULL << (SIGTRAP - 1));

	SYSTEM(SYS_rt_sigprocmask, SIG_BLOCK, &set, &former, sizeof(set));
	return former;
}

static inline void restore_signals(uint64_t former)
{
	SYSTEM(SYS_rt_sigprocmask, SIG_SETMASK, &former, 0, sizeof(former));
}

void switch_stack_and_call(void *argument, void (*function)(void *), void *stack_top);

// For work that needs more stack than a thread may have. No handler of the program's may run
// meanwhile: it might need more room, or check which stack it is on, as garbage collectors do.
static inline void call_on_own_stack(void (*function)(void *), void *argument, void *stack_top)
{
	uint64_t former = block_signals();

	switch_stack_and_call(argument, function, stack_top);
	restore_signals(former);
}
