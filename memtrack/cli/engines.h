// The table of engines that record heap events, and the choice that `--engine auto` makes.
#pragma once

#include "record/recording.h"

struct engine {
	const char *name;
	// NULL if it can record this; else the cause and the fix.
	const char *(*obstacle)(const struct record_options *options);
	void (*run)(struct recording *recording);
};

// In order of preference; the last row has no name.
extern const struct engine engines[];

// Whether the preload engine could record this command, or these processes.
bool engine_preload_would_do(const struct record_options *options);
// `name` may be "auto". Reports why there is none, and returns NULL.
const struct engine *engine_choose(const char *name, const struct record_options *options);
