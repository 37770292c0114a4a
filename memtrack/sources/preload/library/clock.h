// The time of a message.
//
// The system's clock waits for every earlier instruction, which is what orders two threads' events,
// and on x86-64 costs as much as a stack walk. A process with one thread needs no such order. It
// reads the system's clock every few microseconds, and the bare cycle counter in between.
#pragma once

#include "sources/preload/library/system.h"

// The first is that of the process's time namespace, and the second the recorder's.
uint64_t clock_of_process_ns(void);
uint64_t clock_ordered_ns(void);
void clock_prepare(void);
// A thread can have the kernel kill it for reading the cycle counter, which the vDSO does too.
void clock_avoid_counter(void);
void clock_check_counter(void);

#ifdef __x86_64__
enum {
	CLOCK_RATE_SHIFT = 24,
	CLOCK_MOST_CYCLES = 1 << 17
};

struct cycle_clock {
	uint64_t cycles, ns; // read together
	uint64_t rate;       // nanoseconds a cycle, shifted
	uint64_t span;       // how many cycles it may be trusted for; 0 until the rate is known
	uint64_t first_cycles, first_ns;
};

extern struct cycle_clock cycle_clock;

uint64_t clock_resynchronise(void);

static inline uint64_t clock_lone_ns(void)
{
	uint64_t elapsed = __builtin_ia32_rdtsc() - cycle_clock.cycles;

	if (unlikely(elapsed >= cycle_clock.span))
		return clock_resynchronise();
	return cycle_clock.ns + (elapsed * cycle_clock.rate >> CLOCK_RATE_SHIFT);
}
#else
static inline uint64_t clock_lone_ns(void)
{
	return clock_ordered_ns();
}
#endif
