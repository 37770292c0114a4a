// The engines that `--engine` names, each of which is one or both sources of heap events.
#pragma once

#include "record/source.h"

struct engine {
	const char *name;
	// NULL if it can record this; else the cause and the fix.
	const char *(*obstacle)(const struct record_options *options);
	bool has_library, has_tracer;
};

// Those with one source. The last row has no name.
extern const struct engine engines[];

// `name` may be "auto". NULL if there is none; `*problem` is then its obstacle, or NULL for a wrong
// name.
const struct engine *engine_find(const char *name, const struct record_options *options,
				 const char **problem);
// The same for the user's choice. It reports why there is none, and gives up unneeded capabilities.
const struct engine *engine_choose(const char *name, const struct record_options *options);
void engine_run(const struct engine *engine, struct recording *recording);
