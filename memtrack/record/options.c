#include "record/options.h"

#include <string.h>

#include "util/log.h"

bool fallbacks_parse(const char *list, unsigned int *fallbacks)
{
	static const char *const names[] = {"perf-links",    "thread-filter", "entry-placement",
					    "remote-stacks", "exit-probes",   "raw-tracepoints"};
	AUTO_FREE char *copy = xstrdup(list ?: "");
	char *rest = copy;

	for (char *name; (name = strtok_r(rest, ", ", &rest));) {
		size_t i = 0;

		while (i < ARRAY_SIZE(names) && strcmp(name, names[i]) != 0)
			i++;
		if (i == ARRAY_SIZE(names)) {
			log_error("'%s' is not a fallback; use perf-links, thread-filter, "
				  "entry-placement, remote-stacks, exit-probes or raw-tracepoints",
				  name);
			return false;
		}
		*fallbacks |= 1U << i;
	}
	return true;
}
