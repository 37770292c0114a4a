#include "sources/uprobes/advice.h"

#include <sys/resource.h>

#include "util/log.h"

// What the traps for one record cost, from the cheapest machines to the dearest.
enum {
	LEAST_RECORD_NS = 1000,
	MOST_RECORD_NS = 3000
};

#define LEAST_NOTICED_NS (250 * NS_PER_MS)

static uint64_t ns_of(struct timeval time)
{
	return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

// A trap is charged partly to the program's user time, so two fifths of the run in the kernel means
// that traps took most of it. Nothing tells how an attached process has spent its time.
void advice_on_traps(const struct record_options *options, uint64_t records, uint64_t wall_ns)
{
	uint64_t traps_ns = records * LEAST_RECORD_NS, run_ns = wall_ns;
	struct rusage usage;

	if (options->command && !getrusage(RUSAGE_CHILDREN, &usage)) {
		traps_ns = MIN(ns_of(usage.ru_stime), records * MOST_RECORD_NS);
		run_ns = ns_of(usage.ru_stime) + ns_of(usage.ru_utime);
	}
	if (options->may_advise_preload && traps_ns >= LEAST_NOTICED_NS &&
	    traps_ns * 5 >= run_ns * 2)
		log_note("BPF's probes took most of this run (over %.1f s); --engine preload "
			 "would save about four fifths of that, and --sample 512K nearly all",
			 (double)traps_ns / NS_PER_SECOND);
}
