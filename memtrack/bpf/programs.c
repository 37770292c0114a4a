#include "bpf/programs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "bpf/features.h"
#include "bpf/kernel_types.h"
#include "bpf/library_log.h"
#include "code/instruction.h"
#include "direct_probes.skel.h"
#include "probes.skel.h"
#include "util/log.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcU
#define MAX_LOAD_RETRIES 20

enum program_group programs_group_of(const struct bpf_program *program)
{
	const char *section = bpf_program__section_name(program);

	if (strstr(section, "probe"))
		return GROUP_HEAP;
	if (strstr(section, "signal"))
		return GROUP_STOPS;
	return strstr(section, "fentry") ? GROUP_RMAP
	       : strstr(section, "rss")  ? GROUP_RSS
					 : GROUP_MAPPINGS;
}

static struct bpf_object *open_image(const void *image, size_t size)
{
	// Both objects use the same kernel types, so one excerpt serves for the process's life.
	static char *excerpt_path;
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "memtrack");

	library_log_start();
	if (!excerpt_path) {
		struct bpf_object *object = bpf_object__open_mem(image, size, &options);
		int excerpt = object ? kernel_types_open(bpf_object__btf(object)) : -1;

		if (excerpt < 0)
			return object;
		excerpt_path = xasprintf("/proc/self/fd/%d", excerpt);
		bpf_object__close(object);
	}
	options.btf_custom_path = excerpt_path;
	return bpf_object__open_mem(image, size, &options);
}

struct bpf_object *programs_open(const struct program_settings *settings)
{
	const struct kernel_settings constants = {.pid_namespace = settings->pid_namespace,
						  .recorder_tid = (__u32)getpid(),
						  .page_size = (__u32)getpagesize(),
						  .multi = settings->multi,
						  .remote_stacks = settings->remote_stacks};
	size_t size;
	const void *image =
		settings->direct ? direct_probes__elf_bytes(&size) : probes__elf_bytes(&size);
	struct bpf_object *object = open_image(image, size);
	struct bpf_program *program;

	if (!object)
		return NULL;
	if (bpf_map__set_initial_value(bpf_object__find_map_by_name(object, SETTINGS_SECTION),
				       &constants, sizeof(constants))) {
		bpf_object__close(object);
		return NULL;
	}
	bpf_object__for_each_program(program, object)
	{
		bpf_program__set_autoload(program, settings->groups & programs_group_of(program));
		if (settings->multi && programs_group_of(program) == GROUP_HEAP)
			bpf_program__set_expected_attach_type(program, ATTACH_UPROBE_MULTI);
	}
	if (settings->multi)
		bpf_program__set_autoload(bpf_object__find_program_by_name(object, "on_return"),
					  false);
	return object;
}

static struct bpf_object *try_load(const struct program_settings *settings,
				   const struct bpf_object *maps_from)
{
	struct bpf_object *object = programs_open(settings);
	struct bpf_map *map;
	int error = 0;

	if (!object)
		return NULL;
	bpf_object__for_each_map(map, object)
	{
		if (maps_from && !bpf_map__is_internal(map) && !error)
			error = bpf_map__reuse_fd(map, bpf_object__find_map_fd_by_name(
							       maps_from, bpf_map__name(map)));
	}
	error = error ?: bpf_object__load(object);
	if (!error)
		return object;
	bpf_object__close(object);
	errno = -error;
	return NULL;
}

// NULL, with errno set, if it fails. The verifier gives up when a signal arrives, a stop included,
// and libbpf tries only five times.
static struct bpf_object *load(const struct program_settings *settings,
			       const struct bpf_object *maps_from)
{
	struct bpf_object *object = try_load(settings, maps_from);

	for (int i = 0; !object && errno == EAGAIN && i < MAX_LOAD_RETRIES; i++)
		object = try_load(settings, maps_from);
	return object;
}

// Tracepoints and fentry fire for every process; the programs ignore those that are not recorded.
static int attach_kernel_hooks(const struct bpf_object *object, fd_list *links)
{
	struct bpf_program *program;

	bpf_object__for_each_program(program, object)
	{
		enum program_group group = programs_group_of(program);

		if (!bpf_program__autoload(program) || group == GROUP_HEAP)
			continue;

		const char *tracepoint = strchr(bpf_program__section_name(program), '/') + 1;
		int link = bpf_raw_tracepoint_open(group == GROUP_RMAP ? NULL : tracepoint,
						   bpf_program__fd(program));

		if (link < 0)
			return link;
		vec_push(links, link);
	}
	return 0;
}

// All of them or none: a part would give wrong sums.
static struct bpf_object *start_rmap(struct program_settings settings,
				     const struct bpf_object *maps_from, fd_list *links)
{
	size_t before = links->count;

	settings.groups = GROUP_RMAP;

	struct bpf_object *object = load(&settings, maps_from);

	if (!object || !attach_kernel_hooks(object, links))
		return object;
	while (links->count > before)
		close(links->items[--links->count]);
	bpf_object__close(object);
	return NULL;
}

bool programs_rmap_works(void)
{
	struct programs programs = {0};

	programs.rmap = start_rmap(programs.settings, NULL, &programs.links);

	bool works = programs.rmap != NULL;

	programs_free(&programs);
	return works;
}

static uint32_t own_pid_namespace(void)
{
	struct stat status;

	if (stat("/proc/self/ns/pid", &status) || status.st_ino == INITIAL_PID_NAMESPACE)
		return 0;
	return (uint32_t)status.st_ino;
}

bool programs_load(struct programs *programs, const struct record_options *options)
{
	*programs = (struct programs){
		.settings = {
			.groups = GROUP_HEAP | GROUP_STOPS | (options->mmap ? GROUP_MAPPINGS : 0) |
				  (options->rss ? GROUP_RSS : 0),
			.multi = features_choose_multi(options->fallbacks),
			// What the direct programs need is all older than uprobe_multi.
			.direct = features_choose_multi(options->fallbacks),
			.remote_stacks = options->fallbacks & FALLBACK_REMOTE_STACKS,
			.pid_namespace = own_pid_namespace(),
		}};
	programs->main = load(&programs->settings, NULL);
	// A token may allow no tracepoints, and some kernels lack the fields that this one reads.
	if (!programs->main && ARCH_NATIVE == ARCH_ARM64) {
		programs->settings.groups &= ~(unsigned int)GROUP_STOPS;
		programs->main = load(&programs->settings, NULL);
	}
	if (!programs->main) {
		log_error("the kernel refused memtrack's BPF programs: %m; see `memtrack doctor`");
		library_log_print_end();
		return false;
	}
	programs->ring = bpf_object__find_map_fd_by_name(programs->main, "ring");
	if (!tables_open(&programs->tables, programs->main)) {
		log_error("cannot map the BPF maps: %m; raise the memory limit (ulimit -v)");
		return false;
	}
	errno = -attach_kernel_hooks(programs->main, &programs->links);
	if (errno) {
		log_error("cannot attach to a tracepoint: %m; record without --rss and --mmap");
		return false;
	}
	if (options->rss)
		programs->rmap = start_rmap(programs->settings, programs->main, &programs->links);
	return true;
}

int programs_uprobe(struct programs *programs, bool multi, bool on_return)
{
	const struct bpf_object *object = programs->main;

	if (multi != programs->settings.multi) {
		struct program_settings settings = programs->settings;

		settings.groups = GROUP_HEAP;
		settings.multi = multi;
		programs->perf = programs->perf ?: load(&settings, programs->main);
		object = programs->perf;
	}
	if (!object)
		return -errno;
	return bpf_program__fd(bpf_object__find_program_by_name(
		object, on_return && !multi ? "on_return" : "on_probe"));
}

void programs_free(struct programs *programs)
{
	vec_for_each (link, &programs->links)
		close(*link);
	vec_free(&programs->links);
	tables_close(&programs->tables);
	bpf_object__close(programs->rmap);
	bpf_object__close(programs->perf);
	bpf_object__close(programs->main);
}
