#include "cli/engines.h"

#include <string.h>

#include "record/capabilities.h"
#include "sources/preload/engine.h"
#include "sources/uprobes/engine.h"
#include "util/log.h"

const struct engine engines[] = {
	{"bpf", bpf_engine_obstacle, bpf_engine_run},
	{"preload", preload_engine_obstacle, preload_engine_run},
	{0},
};

bool engine_preload_would_do(const struct record_options *options)
{
	return !preload_engine_obstacle(options) && preload_engine_reaches(options);
}

// Sampling saves the BPF engine only its stacks, since every call still traps. And it cannot clear
// memory for a leak check.
static bool prefers_preload(const struct record_options *options)
{
	return options->python ||
	       ((options->sample_bytes || options->leak_check) && engine_preload_would_do(options));
}

const struct engine *engine_choose(const char *name, const struct record_options *options)
{
	const char *first_obstacle = NULL;

	if (!strcmp(name, "auto") && prefers_preload(options))
		name = "preload";
	for (const struct engine *engine = engines; engine->name; engine++) {
		if (strcmp(name, "auto") != 0 && strcmp(name, engine->name) != 0)
			continue;

		const char *obstacle = engine->obstacle(options);

		if (!obstacle && first_obstacle)
			log_note("using the %s engine, since %s", engine->name, first_obstacle);
		// Only BPF needs the file's capabilities.
		if (!obstacle)
			return engine == engines || capabilities_restrict(false) ? engine : NULL;
		first_obstacle = first_obstacle ?: obstacle;
	}
	if (first_obstacle)
		log_error("%s", first_obstacle);
	else
		log_error("'%s' is not an engine; use auto, bpf or preload", name);
	return NULL;
}
