#include "cli/engines.h"

#include <string.h>

#include "record/capabilities.h"
#include "sources/preload/engine.h"
#include "sources/uprobes/engine.h"
#include "util/log.h"

enum {
	ENGINE_BPF,
	ENGINE_PRELOAD
};

const struct engine engines[] = {
	[ENGINE_BPF] = {SOURCE_PROBES, bpf_engine_obstacle, .has_tracer = true},
	[ENGINE_PRELOAD] = {SOURCE_LIBRARY, preload_engine_obstacle, .has_library = true},
	{0},
};

static const char *automatic_obstacle(const struct record_options *options)
{
	const struct record_options for_kernel = {.fallbacks = options->fallbacks};

	return options->mmap ? bpf_engine_obstacle(&for_kernel) : NULL;
}

static const struct engine *engine_named(const char *name, const struct record_options *options)
{
	static const struct engine automatic = {"auto", automatic_obstacle, true, true};

	if (!strcmp(name, automatic.name) && !library_obstacle())
		return &automatic;
	if (!strcmp(name, automatic.name))
		return &engines[bpf_engine_obstacle(options) ? ENGINE_PRELOAD : ENGINE_BPF];
	for (const struct engine *engine = engines; engine->name; engine++)
		if (!strcmp(name, engine->name))
			return engine;
	return NULL;
}

const struct engine *engine_find(const char *name, const struct record_options *options,
				 const char **problem)
{
	const struct engine *engine = engine_named(name, options);

	*problem = engine ? engine->obstacle(options) : NULL;
	return *problem ? NULL : engine;
}

void engine_run(const struct engine *engine, struct recording *recording)
{
	struct heap_sources sources = {0};

	if (engine->has_tracer)
		tracer_open(recording, &sources);
	if (engine->has_library)
		library_open(recording, &sources);
	sources_run(recording, &sources);
}

const struct engine *engine_choose(const char *name, const struct record_options *options)
{
	const char *problem;
	const struct engine *engine = engine_find(name, options, &problem);

	if (problem)
		log_error("%s", problem);
	else if (!engine)
		log_error("'%s' is not an engine; use auto, bpf or preload", name);
	// Only BPF needs the file's capabilities.
	return engine && (engine->has_tracer || capabilities_restrict(false)) ? engine : NULL;
}
