// A frame's module, if it is given as a path, must lead to the file that the program mapped.
#include <sys/stat.h>

#include "harness/judge.h"
#include "util/map.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

struct modules {
	const struct source *source;
	const char *folder; // of the fixture's program, plugins and helpers; NULL to judge nothing
	struct map right;   // the hashes of the paths that have passed
};

struct modules *modules_new(const struct trial *trial)
{
	const struct source *source = &trial->fixture->source;
	struct modules *modules = NEW(struct modules);

	modules->source = source;
	// Otherwise a path may mean one file to the program, and another to the harness.
	if (!source_contains(source, "chroot(") && !source_contains(source, "mount("))
		modules->folder = trial->folder;
	return modules;
}

// A fixture may copy a plugin to "./NAME" and remove it. The harness removes perf maps.
static bool outlasts_the_run(const struct modules *modules, const char *module)
{
	return !source_contains(modules->source, text("\"./%s\"", path_name(module))) &&
	       !strstr(module, " (deleted)") && !text_after(module, "/memfd:") &&
	       !text_after(module, "/proc/") && !text_matches("/tmp/perf-*.map", module);
}

static const char *judge_path(const struct modules *modules, const char *module)
{
	const char *built = text("%s/%s", modules->folder, path_name(module));
	struct stat named, own;

	if (!outlasts_the_run(modules, module))
		return NULL;
	if (stat(module, &named) != 0)
		return text("wrong module: there is no file %s", module);
	if (stat(built, &own) == 0 && (own.st_dev != named.st_dev || own.st_ino != named.st_ino))
		return text("wrong module: %s is not %s", module, built);
	return NULL;
}

const char *modules_take(struct modules *modules, const struct event *event)
{
	for (size_t i = 0; modules->folder && i < event->frame_count; i++) {
		const char *module = event->frames[i].module;

		if ((i && same(module, event->frames[i - 1].module)) || !strchr(module, '/'))
			continue;

		uint64_t hash = XXH64(module, strlen(module), 0) | 1;
		const char *fault =
			map_find(&modules->right, hash) ? NULL : judge_path(modules, module);

		if (fault)
			return text("%s\nactual    %s", fault, event_describe(event));
		map_slot(&modules->right, hash);
	}
	return NULL;
}
