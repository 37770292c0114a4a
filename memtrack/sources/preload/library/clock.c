#include "sources/preload/library/clock.h"

#include <sys/prctl.h>
#include <time.h>

#include "sources/preload/library/session.h"

static int (*vdso_clock)(clockid_t, struct timespec *);
static bool avoids_counter;

void clock_avoid_counter(void)
{
	avoids_counter = true;
	STORE(vdso_clock, NULL);
	STORE(session->has_many_writers, true); // a lone writer would read it itself
}

void clock_check_counter(void)
{
	int mode = PR_TSC_ENABLE;

	SYSTEM(SYS_prctl, PR_GET_TSC, &mode);
	if (mode == PR_TSC_SIGSEGV)
		clock_avoid_counter();
}

void clock_prepare(void)
{
	if (avoids_counter)
		clock_avoid_counter();
	else
		vdso_clock = (__typeof__(vdso_clock))settings.clock_gettime;
#ifdef __x86_64__
	cycle_clock = (struct cycle_clock){0};
#endif
}

uint64_t clock_of_process_ns(void)
{
	__typeof__(vdso_clock) read_clock = __atomic_load_n(&vdso_clock, __ATOMIC_RELAXED);
	struct timespec now = {0};

	if (unlikely(!read_clock || read_clock(CLOCK_MONOTONIC, &now)))
		SYSTEM(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t clock_ordered_ns(void)
{
	return clock_of_process_ns() - settings.clock_offset_ns;
}

#ifdef __x86_64__
struct cycle_clock cycle_clock;

// The counter is read after the clock, and the rate is taken a little low, so an estimate is never
// ahead of the clock: it lags by at most 0.2 microseconds.
uint64_t clock_resynchronise(void)
{
	enum {
		SLOWEST_READING = 400,
		SHORTEST_BASE = 1 << 21
	};
	struct cycle_clock *clock = &cycle_clock;
	uint64_t before = __builtin_ia32_rdtsc(), ns = clock_ordered_ns();
	uint64_t cycles = __builtin_ia32_rdtsc(), base = cycles - clock->first_cycles;

	clock->span = 0;
	if (cycles - before > SLOWEST_READING) // it was interrupted
		return ns;
	if (base >= SHORTEST_BASE) {
		// A counter that has stopped or jumped, or an idle second, starts a new base.
		bool is_usable = clock->first_ns && ns - clock->first_ns < NS_PER_SECOND;

		clock->rate = is_usable ? ((ns - clock->first_ns) << CLOCK_RATE_SHIFT) / base : 0;
		clock->rate -= clock->rate / 1024;
		clock->first_cycles = cycles;
		clock->first_ns = ns;
	}
	clock->cycles = cycles;
	clock->ns = ns;
	if (clock->rate && clock->rate < 2 << CLOCK_RATE_SHIFT)
		clock->span = CLOCK_MOST_CYCLES;
	return ns;
}
#endif
