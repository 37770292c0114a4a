#include "profile/metric.h"

#include <strings.h>

#include "trace/event.h"
#include "util/log.h"

#define HEAP TRACE_HAS_HEAP, "memtrack record"
#define SCAN UNIT_BYTES, TRACE_HAS_LEAK_CHECK, "memtrack record --leak-check"
#define PAGES UNIT_BYTES, TRACE_HAS_RESIDENCY, "memtrack record --resident"

const struct metric_info metrics[METRIC_KINDS] = {
	[METRIC_PEAK] = {"peak", "peak_bytes", "peak heap", UNIT_BYTES, HEAP},
	[METRIC_LEAKED] = {"leaked", "leaked_bytes", "bytes live at exit", UNIT_BYTES, HEAP},
	[METRIC_ALLOCATED] = {"allocated", "allocated_bytes", "allocated bytes", UNIT_BYTES, HEAP},
	[METRIC_COUNT] = {"count", "allocations", "allocations", UNIT_COUNT, HEAP},
	[METRIC_TEMPORARY] = {"temporary", "temporary_allocations", "temporary allocations",
			      UNIT_COUNT, HEAP},
	[METRIC_MAPPED] = {"mapped", "peak_mapped_bytes", "peak mapped", UNIT_BYTES, TRACE_HAS_MMAP,
			   "memtrack record --mmap"},
	[METRIC_SAMPLES] = {"samples", "samples", "CPU samples", UNIT_COUNT, TRACE_HAS_SAMPLES,
			    "memtrack cpu"},
	[METRIC_LIVE] = {"live", "live_bytes", "live bytes", UNIT_BYTES, HEAP},
	[METRIC_GROWTH] = {"growth", "growth_bytes", "growth", UNIT_BYTES, HEAP},
	[METRIC_UNREACHABLE] = {"unreachable", "unreachable_bytes", "unreachable bytes", SCAN},
	[METRIC_INDIRECT] = {"indirect", "indirect_bytes", "bytes lost indirectly", SCAN},
	[METRIC_CYCLIC] = {"cyclic", "cyclic_bytes", "bytes lost in cycles", SCAN},
	[METRIC_RESIDENT] = {"resident", "resident_bytes", "resident bytes", PAGES},
	[METRIC_PINNED] = {"pinned", "pinned_bytes", "pinned bytes", PAGES},
	[METRIC_RESIDENT_MAPPED] = {"resident-mapped", "resident_mapped_bytes",
				    "resident bytes of mappings", UNIT_BYTES,
				    TRACE_HAS_RESIDENCY | TRACE_HAS_MMAP,
				    "memtrack record --resident --mmap"},
	[METRIC_HELD] = {"held", "held_bytes", "held bytes", UNIT_BYTES, TRACE_HAS_HOLDERS,
			 "memtrack record --holders"},
};

bool metric_parse(const char *name, enum metric *metric)
{
	char choices[256];
	size_t used = 0;

	for_each_metric (candidate) {
		if (!strcasecmp(name, metrics[candidate].name)) {
			*metric = candidate;
			return true;
		}
		used += (size_t)snprintf(choices + used, sizeof(choices) - used, "%s%s",
					 used ? ", " : "", metrics[candidate].name);
	}
	log_error("'%s' is not a metric; use %s", name, choices);
	return false;
}
