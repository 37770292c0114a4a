#include "bpf/programs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "bpf/features.h"
#include "bpf/library_log.h"
#include "probes.skel.h"
#include "util/log.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcU
#define MAX_LOAD_RETRIES 20

enum program_group programs_group_of(const struct bpf_program *program)
{
	const char *section = bpf_program__section_name(program);

	if (strstr(section, "probe"))
		return GROUP_HEAP;
	return strstr(section, "fentry") ? GROUP_RMAP
	       : strstr(section, "rss")  ? GROUP_RSS
					 : GROUP_MAPPINGS;
}

struct probes *programs_open(const struct program_settings *settings)
{
	library_log_start();

	struct probes *skeleton = probes__open();
	struct bpf_program *program;

	if (!skeleton)
		return NULL;
	skeleton->rodata->pid_namespace = settings->pid_namespace;
	skeleton->rodata->page_size = (__u32)getpagesize();
	skeleton->rodata->remote_stacks = settings->remote_stacks;
	bpf_object__for_each_program(program, skeleton->obj)
	{
		bpf_program__set_autoload(program, settings->groups & programs_group_of(program));
		if (settings->multi && programs_group_of(program) == GROUP_HEAP)
			bpf_program__set_expected_attach_type(program, ATTACH_UPROBE_MULTI);
	}
	return skeleton;
}

struct bpf_object *programs_object(const struct probes *skeleton)
{
	return skeleton->obj;
}

void programs_close(struct probes *skeleton)
{
	probes__destroy(skeleton);
}

static struct probes *try_load(const struct program_settings *settings,
			       const struct probes *maps_from)
{
	struct probes *skeleton = programs_open(settings);
	struct bpf_map *map;
	int error = 0;

	if (!skeleton)
		return NULL;
	if (maps_from)
		bpf_object__for_each_map(map, skeleton->obj) if (!bpf_map__is_internal(map) &&
								 !error) error =
			bpf_map__reuse_fd(map, bpf_object__find_map_fd_by_name(maps_from->obj,
									       bpf_map__name(map)));
	error = error ?: bpf_object__load(skeleton->obj);
	if (!error)
		return skeleton;
	programs_close(skeleton);
	errno = -error;
	return NULL;
}

// NULL, with errno set, if it fails. The verifier gives up when a signal arrives, a stop included,
// and libbpf tries only five times.
static struct probes *load(const struct program_settings *settings, const struct probes *maps_from)
{
	struct probes *skeleton = try_load(settings, maps_from);

	for (int i = 0; !skeleton && errno == EAGAIN && i < MAX_LOAD_RETRIES; i++)
		skeleton = try_load(settings, maps_from);
	return skeleton;
}

// Tracepoints and fentry fire for every process; the programs ignore those that are not recorded.
static int attach_kernel_hooks(const struct probes *skeleton, fd_list *links)
{
	struct bpf_program *program;

	bpf_object__for_each_program(program, skeleton->obj)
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
static struct probes *start_rmap(struct program_settings settings, const struct probes *maps_from,
				 fd_list *links)
{
	size_t before = links->count;

	settings.groups = GROUP_RMAP;

	struct probes *skeleton = load(&settings, maps_from);

	if (!skeleton || !attach_kernel_hooks(skeleton, links))
		return skeleton;
	while (links->count > before)
		close(links->items[--links->count]);
	programs_close(skeleton);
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

static void *map_array(const struct bpf_map *map, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

	return memory == MAP_FAILED ? NULL : memory;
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
			.groups = GROUP_HEAP | (options->mmap ? GROUP_MAPPINGS : 0) |
				  (options->rss ? GROUP_RSS : 0),
			.multi = features_choose_multi(options->fallbacks),
			.remote_stacks = options->fallbacks & FALLBACK_REMOTE_STACKS,
			.pid_namespace = own_pid_namespace(),
		}};
	programs->main = load(&programs->settings, NULL);
	if (!programs->main) {
		log_error("the kernel refused memtrack's BPF programs: %m; see `memtrack doctor`");
		library_log_print_end();
		return false;
	}
	programs->thread_slots = bpf_map__fd(programs->main->maps.thread_slots);
	programs->sites = bpf_map__fd(programs->main->maps.sites);
	programs->ring = bpf_map__fd(programs->main->maps.ring);
	programs->threads = map_array(programs->main->maps.thread_states,
				      MAX_THREADS * sizeof(struct thread_state));
	programs->shared = map_array(programs->main->maps.shared, sizeof(struct shared_state));
	if (!programs->threads || !programs->shared) {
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
	const struct probes *skeleton = programs->main;

	if (multi != programs->settings.multi) {
		struct program_settings settings = programs->settings;

		settings.groups = GROUP_HEAP;
		settings.multi = multi;
		programs->perf = programs->perf ?: load(&settings, programs->main);
		skeleton = programs->perf;
	}
	if (!skeleton)
		return -errno;
	return bpf_program__fd(on_return ? skeleton->progs.on_return : skeleton->progs.on_probe);
}

void programs_free(struct programs *programs)
{
	vec_for_each (link, &programs->links)
		close(*link);
	vec_free(&programs->links);
	if (programs->threads)
		munmap(programs->threads, MAX_THREADS * sizeof(struct thread_state));
	if (programs->shared)
		munmap(programs->shared, sizeof(struct shared_state));
	programs_close(programs->rmap);
	programs_close(programs->perf);
	programs_close(programs->main);
}
