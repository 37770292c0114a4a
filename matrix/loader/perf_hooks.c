#include "perf_hooks.h"

#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct counter {
	const char *name;
	unsigned type, config;
} counters[] = {
	{"cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK},
	{"task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
	{"page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
	{"context-switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES},
	{"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
	{"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
	{"cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
	{"cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
	{"branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
	{0},
};

// The event stays open until the loader ends.
static int open_event(unsigned type, unsigned long config)
{
	struct perf_event_attr event = {.size = sizeof(event),
					.type = type,
					.config = config,
					.sample_period = 1000000,
					.disabled = 1};
	int fd = (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);

	return fd < 0 ? -errno : fd;
}

int perf_check_tracepoint(const char *name, int program, int stand_in)
{
	char path[PATH_MAX], id[32] = "";

	snprintf(path, sizeof(path), "/sys/kernel/tracing/events/%s/id", name);
	FILE *file = fopen(path, "r");

	if (!file)
		return -errno;
	int event = fgets(id, sizeof(id), file)
			    ? open_event(PERF_TYPE_TRACEPOINT, strtoul(id, NULL, 10))
			    : -EIO;

	fclose(file);
	if (event < 0)
		return event;
	if (ioctl(event, PERF_EVENT_IOC_SET_BPF, stand_in) != 0)
		return -errno;
	// The kernel compares the program with the fields before it sees that the event is taken.
	return ioctl(event, PERF_EVENT_IOC_SET_BPF, program) == 0 || errno == EEXIST ? 0 : -errno;
}

int perf_check_counter(const char *name)
{
	const struct counter *counter = counters;

	while (counter->name && strcmp(counter->name, name) != 0)
		counter++;
	int event = counter->name ? open_event(counter->type, counter->config) : -ENOENT;

	return event < 0 ? event : 0;
}
