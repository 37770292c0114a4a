// The BPF programs are built twice. With uprobe_multi, the "direct" object is loaded, whose ring is
// a plain array. Elsewhere it is the object that works on Linux 5.10, with the kernel's ring
// buffer.
//
// Meanwhile another thread plans the probes for memtrack's own C library and unpacks its debug
// file, as the command most likely uses the same one. Nothing is cached between runs.
#include "sources/uprobes/programs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "direct_probes.skel.h"
#include "probes.skel.h"
#include "sources/uprobes/features.h"
#include "sources/uprobes/kernel_types.h"
#include "sources/uprobes/library_log.h"
#include "sources/uprobes/trace_events.h"
#include "util/log.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcU
#define MAX_LOAD_RETRIES 20

enum program_group programs_group_of(const struct bpf_program *program)
{
	const char *section = bpf_program__section_name(program);

	if (strstr(section, "probe"))
		return GROUP_HEAP;
	if (strstr(section, "signal") || strstr(section, "sched"))
		return GROUP_STOPS;
	if (strstr(section, "tracepoint/"))
		return strstr(section, "rss") ? GROUP_RSS_EVENTS : GROUP_MAPPING_EVENTS;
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
						  .recorder_tid = (__u32)gettid(),
						  .page_size = (__u32)getpagesize(),
						  .multi = settings->multi,
						  .remote_stacks = settings->remote_stacks,
						  .never_block = settings->never_block,
						  .sample_bytes = settings->sample_bytes,
						  .sample_rate = SAMPLE_ONE /
								 (settings->sample_bytes ?: 1)};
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

static int attach_hook(const struct bpf_program *program, enum program_group group, fd_list *links)
{
	const char *tracepoint = strchr(bpf_program__section_name(program), '/') + 1;

	if (group & (GROUP_MAPPING_EVENTS | GROUP_RSS_EVENTS))
		return trace_events_attach(tracepoint, bpf_program__fd(program), links);

	int link = bpf_raw_tracepoint_open(group == GROUP_RMAP ? NULL : tracepoint,
					   bpf_program__fd(program));

	if (link >= 0)
		vec_push(links, link);
	return MIN(link, 0);
}

// Attaches all of a group's programs or none, since a part would give wrong sums. They fire for
// every process, and ignore those that are not recorded. Sets errno if it fails.
static bool attach_group(struct programs *programs, const struct bpf_object *object,
			 enum program_group group)
{
	size_t before = programs->links.count;
	struct bpf_program *program;
	int error = 0;

	bpf_object__for_each_program(program, object)
	{
		if (!error && bpf_program__autoload(program) && programs_group_of(program) == group)
			error = attach_hook(program, group, &programs->links);
	}
	if (error)
		log_debug("cannot attach the programs of group %#x: %s", group, strerror(-error));
	while (error && programs->links.count > before)
		close(programs->links.items[--programs->links.count]);
	if (programs->links.count > before)
		programs->attached |= group;
	errno = -error;
	return programs->attached & group;
}

// A real-time kernel can preempt these programs, and then skips them for every other task on that
// CPU. The counts would not be exact, so they are left out.
static void start_rmap(struct programs *programs)
{
	struct program_settings settings = programs->settings;
	struct utsname kernel;

	if (!uname(&kernel) && strstr(kernel.version, "PREEMPT_RT"))
		return;
	settings.groups = GROUP_RMAP;
	programs->rmap = load(&settings, programs->main);
	if (programs->rmap)
		attach_group(programs, programs->rmap, GROUP_RMAP);
}

static uint64_t skipped_runs(const struct bpf_program *program)
{
	// bpf_prog_info up to recursion_misses, which some hosts' headers lack.
	uint64_t info[27] = {0};
	__u32 size = sizeof(info);

	bpf_obj_get_info_by_fd(bpf_program__fd(program), info, &size);

	uint64_t skipped = info[ARRAY_SIZE(info) - 1];

	if (skipped)
		log_debug("the kernel has skipped %s %lu times", bpf_program__name(program),
			  skipped);
	return skipped;
}

uint64_t programs_skipped_runs(const struct programs *programs, unsigned int groups)
{
	struct bpf_program *program;
	uint64_t count = 0;

	groups &= programs->attached;
	bpf_object__for_each_program(program, programs->main)
	{
		if (programs_group_of(program) & groups & ~(unsigned int)GROUP_RMAP)
			count += skipped_runs(program);
	}
	if (groups & GROUP_RMAP)
		bpf_object__for_each_program(program, programs->rmap)
		{
			if (bpf_program__autoload(program))
				count += skipped_runs(program);
		}
	return count;
}

bool programs_rmap_works(void)
{
	struct programs programs = {0};

	start_rmap(&programs);

	bool works = programs.attached & GROUP_RMAP;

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
			.never_block = options->never_block,
			.sample_bytes = options->sample_bytes,
			.multi = features_choose_multi(options->fallbacks),
			// What the direct programs need is all older than uprobe_multi.
			.direct = features_choose_multi(options->fallbacks),
			.remote_stacks = options->fallbacks & FALLBACK_REMOTE_STACKS,
			.pid_namespace = own_pid_namespace(),
		}};
	unsigned int needed = programs->settings.groups & ~(unsigned int)GROUP_STOPS;

	if (!(options->fallbacks & FALLBACK_RAW_TRACEPOINTS))
		programs->settings.groups |= (options->mmap ? GROUP_MAPPING_EVENTS : 0) |
					     (options->rss ? GROUP_RSS_EVENTS : 0);
	programs->main = load(&programs->settings, NULL);
	// A token may allow no tracepoints, and some kernels lack the fields that these read.
	if (!programs->main) {
		programs->settings.groups = needed;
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
	attach_group(programs, programs->main, GROUP_STOPS);
	attach_group(programs, programs->main, GROUP_RSS_EVENTS);
	if ((options->mmap && !attach_group(programs, programs->main, GROUP_MAPPING_EVENTS) &&
	     !attach_group(programs, programs->main, GROUP_MAPPINGS)) ||
	    (options->rss && !attach_group(programs, programs->main, GROUP_RSS))) {
		log_error("cannot attach to a tracepoint: %m; record without --rss and --mmap");
		return false;
	}
	if (options->rss)
		start_rmap(programs);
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
