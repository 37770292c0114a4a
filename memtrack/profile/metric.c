#include "profile/metric.h"

#include <strings.h>

#include "trace/event.h"
#include "util/log.h"

#define HEAP TRACE_HAS_HEAP, "memtrack record"

const struct metric_info metrics[METRIC_KINDS] = {
	[METRIC_PEAK] = {"peak", "peak_bytes", "peak heap", UNIT_BYTES, HEAP},
	[METRIC_LEAKED] = {"leaked", "leaked_bytes", "leaked bytes", UNIT_BYTES, HEAP},
	[METRIC_ALLOCATED] = {"allocated", "allocated_bytes", "allocated bytes", UNIT_BYTES, HEAP},
	[METRIC_COUNT] = {"count", "allocations", "allocations", UNIT_COUNT, HEAP},
	[METRIC_TEMPORARY] = {"temporary", "temporary_allocations", "temporary allocations",
			      UNIT_COUNT, HEAP},
	[METRIC_MAPPED] = {"mapped", "peak_mapped_bytes", "peak mapped", UNIT_BYTES, TRACE_HAS_MMAP,
			   "memtrack record --mmap"},
	[METRIC_SAMPLES] = {"samples", "samples", "CPU samples", UNIT_COUNT, TRACE_HAS_SAMPLES,
			    "memtrack cpu"},
};

bool metric_parse(const char *name, enum metric *metric)
{
	for_each_metric (candidate) {
		if (!strcasecmp(name, metrics[candidate].name)) {
			*metric = candidate;
			return true;
		}
	}
	log_error("'%s' is not a metric; use peak, leaked, allocated, count, temporary, mapped or "
		  "samples",
		  name);
	return false;
}
