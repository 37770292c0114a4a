#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "sources/uprobes/sites.h"
#include "sources/uprobes/tracker.h"
#include "util/log.h"

// The sites of an address space. A forked child shares its parent's until either loads more.
struct layout {
	uint64_t id;
	unsigned int users;
	VEC(struct placed_file {
		struct code_file *file;
		uint64_t bias;
	})
	files;
};

static const char copied_code[] =
	"it has moved its allocator's code to anonymous memory, where probes do not work; turn off "
	"its remapping of code to huge pages, or link the allocator as a shared library";

static void free_plan(void *plan)
{
	probe_plan_free(plan);
	free(plan);
}

static const struct probe_plan *plan_of(const struct tracker *tracker, struct code_file *file)
{
	if (file->probes.data)
		return file->probes.data;

	struct probe_plan *plan = xmalloc(sizeof(*plan));

	probe_plan_make(plan, file->module, tracker->probe_style);
	for (size_t i = plan->probes.count; i-- && !tracker->watches_exec;)
		if (plan->probes.items[i].purpose == PROBE_EXEC)
			vec_swap_remove(&plan->probes, &plan->probes.items[i]);
	file->probes.data = plan;
	file->probes.free = free_plan;
	return plan;
}

static void *plan_ahead(void *context)
{
	const struct tracker *tracker = context;

	plan_of(tracker, tracker->likely_file);
	if (recording_options(tracker->recording)->stacks)
		module_read_ahead(tracker->likely_file->module);
	return NULL;
}

void probing_begin_planning(struct tracker *tracker)
{
	if (recording_options(tracker->recording)->command)
		tracker->likely_file = code_files_own_libc(recording_files(tracker->recording));
	if (tracker->likely_file && pthread_create(&tracker->planner, NULL, plan_ahead, tracker))
		TAKE_PTR(tracker->likely_file)->users--;
}

void probing_end_planning(struct tracker *tracker)
{
	if (!tracker->likely_file)
		return;
	pthread_join(tracker->planner, NULL);
	TAKE_PTR(tracker->likely_file)->users--;
}

struct layout *layout_share(struct layout *layout)
{
	if (layout)
		layout->users++;
	return layout;
}

uint64_t layout_id(const struct layout *layout)
{
	return layout ? layout->id : 0;
}

static void remove_sites(struct tracker *tracker, uint64_t id, const struct placed_file *placed)
{
	vec_for_each (probe, &plan_of(tracker, placed->file)->probes)
		tables_remove_site(&tracker->programs.tables,
				   site_key(probe->address + placed->bias, id));
	placed->file->users--;
}

void layout_release(struct tracker *tracker, struct layout *layout)
{
	if (!layout || --layout->users)
		return;
	vec_for_each (placed, &layout->files)
		remove_sites(tracker, layout->id, placed);
	vec_free(&layout->files);
	free(layout);
}

static int add_sites(struct tracker *tracker, struct layout *layout, struct placed_file placed)
{
	int error = 0;

	placed.file->users++;
	vec_push(&layout->files, placed);
	vec_for_each (probe, &plan_of(tracker, placed.file)->probes) {
		__u64 key = site_key(probe->address + placed.bias, layout->id);
		struct site site = site_for_probe(probe);

		error = error ?: tables_add_site(&tracker->programs.tables, key, &site);
	}
	return error;
}

static bool layout_has(const struct layout *layout, const struct mapping *mapping)
{
	if (layout)
		vec_for_each (placed, &layout->files)
			if (placed->file == mapping->file && placed->bias == mapping->bias)
				return true;
	return false;
}

static bool is_still_mapped(const struct space *space, const struct placed_file *placed)
{
	vec_for_each (mapping, &space->mappings)
		if (mapping->file == placed->file && mapping->bias == placed->bias)
			return true;
	return false;
}

// Makes the memory's layout its own, and free of libraries that have been unloaded.
static int prepare_layout(struct tracker *tracker, struct probed_memory *memory)
{
	struct layout *old = memory->layout;
	int error = 0;

	if (old && old->users == 1) {
		for (size_t i = old->files.count; i--;)
			if (!is_still_mapped(memory->space, &old->files.items[i])) {
				remove_sites(tracker, old->id, &old->files.items[i]);
				vec_swap_remove(&old->files, &old->files.items[i]);
			}
		return 0;
	}
	memory->layout = xcalloc(1, sizeof(*memory->layout));
	*memory->layout = (struct layout){.id = ++tracker->last_layout_id, .users = 1};
	if (old)
		vec_for_each (placed, &old->files)
			if (is_still_mapped(memory->space, placed))
				error = add_sites(tracker, memory->layout, *placed) ?: error;
	layout_release(tracker, old);
	return error;
}

static int attach_file(struct tracker *tracker, struct traced_process *process,
		       struct code_file *file)
{
	// uprobe_multi can follow only a process's first thread.
	bool multi = tracker->programs.settings.multi && process->anchor == process->pid;
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", module_file(file->module)->fd);
	const struct probe_plan *plan = plan_of(tracker, file);
	AUTO_FREE uint64_t *offsets = xcalloc(plan->probes.count, sizeof(*offsets));
	int error = 0;

	vec_for_each (probed, &process->probed_files)
		if (*probed == file)
			return 0;
	file->users++;
	vec_push(&process->probed_files, file);
	for (int on_return = 1; on_return >= 0 && !error; on_return--) {
		struct link_request request = {
			programs_uprobe(&tracker->programs, multi, on_return),
			path,
			offsets,
			0,
			on_return,
			process->anchor};

		vec_for_each (probe, &plan->probes)
			if (!on_return || probe->result == RESULT_RETURN_PROBE)
				offsets[request.count++] = probe->offset;
		error = request.program < 0 ? request.program
					    : links_attach(&request, multi, &process->links);
	}
	return error;
}

static void report_failure(struct tracker *tracker, struct traced_process *process,
			   const struct code_file *file, int error)
{
	const char *fix = error == -EMFILE  ? "raise the limit on open files (ulimit -Hn)"
			  : error == -E2BIG ? "fewer processes must run at once"
			  : error == -EPERM || error == -EACCES ? "run memtrack with sudo"
								: "see `memtrack doctor`";
	AUTO_FREE char *reason = xasprintf("cannot probe %s: %s; %s", module_path(file->module),
					   strerror(-error), fix);

	if (error != -ESRCH) // else it has just been killed
		tree_mark_unseen(tracker, process, reason);
}

bool probing_has_leak_sanitizer(const struct tracker *tracker, const struct space *space)
{
	vec_for_each (mapping, &space->mappings)
		if (mapping->file && plan_of(tracker, mapping->file)->has_leak_sanitizer)
			return true;
	return false;
}

void probing_update(struct tracker *tracker, struct traced_process *process)
{
	struct probed_memory *memory = process->memory;

	// This comes first, so that the process's allocators do not count as seen.
	if (probing_has_leak_sanitizer(tracker, memory->space)) {
		tree_release(
			tracker, process,
			"its leak sanitizer cannot run under a tracer, so it runs unrecorded; use "
			"--engine preload, or build it without -fsanitize=address or leak");
		return;
	}
	vec_for_each (mapping, &memory->space->mappings) {
		const struct probe_plan *plan =
			mapping->file ? plan_of(tracker, mapping->file) : NULL;
		int error = 0;

		if (plan && plan->has_go_allocator)
			tree_mark_unseen(
				tracker, process,
				"--allocator names a Go function, and Go's own heap cannot be "
				"recorded; use Go's heap profiler for that");
		if (!plan || !plan->probes.count)
			continue;
		process->has_loader |= plan->has_loader;
		if (mapping->is_copy && plan->has_allocator)
			tree_mark_unseen(tracker, process, copied_code);
		if (!layout_has(memory->layout, mapping))
			error = prepare_layout(tracker, memory)
					?: add_sites(tracker, memory->layout,
						     (struct placed_file){mapping->file,
									  mapping->bias});
		error = error ?: attach_file(tracker, process, mapping->file);
		if (error)
			report_failure(tracker, process, mapping->file, error);
		else if (plan->has_allocator) {
			process->has_allocator = true;
			lifecycle_saw_allocator(tracker->recording);
		}
	}
	vec_for_each (thread, &process->threads)
		if ((*thread)->state)
			(*thread)->state->layout = layout_id(memory->layout);
}

void probing_refresh(struct tracker *tracker, struct thread *thread)
{
	const struct probed_memory *memory = thread->process->memory;

	space_follow_loader(memory->space, thread->tid);
	if (memory->users == 1) {
		probing_update(tracker, thread->process);
		return;
	}
	traced_for_each (process, tracker)
		if (process->memory == memory)
			probing_update(tracker, process);
}

bool probing_has_site(struct tracker *tracker, const struct traced_process *process,
		      uint64_t address)
{
	if (process->memory->layout)
		vec_for_each (placed, &process->memory->layout->files)
			vec_for_each (probe, &plan_of(tracker, placed->file)->probes)
				if (probe->address + placed->bias == address)
					return true;
	return false;
}

// Through /proc, so that the thread need not be stopped.
static void restore_instruction(pid_t tid, const struct mapping *mapping, const struct probe *probe)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/mem", tid);
	AUTO_CLOSE int memory = open(path, O_WRONLY | O_CLOEXEC);
	size_t size = ARCH_NATIVE == ARCH_ARM64 ? 4 : 1;

	if (pwrite(memory, module_file(mapping->file->module)->bytes + probe->offset, size,
		   (off_t)(probe->address + mapping->bias)) < 0)
		log_warning("cannot take a breakpoint out of the code that thread %d copied: %m",
			    tid);
}

bool probing_clean_copies(struct tracker *tracker, struct thread *thread, uint64_t address)
{
	struct space *space = thread->process->memory->space;

	space_refresh(space, thread->tid);
	vec_for_each (mapping, &space->mappings) {
		if (!mapping->is_copy)
			continue;
		vec_for_each (probe, &plan_of(tracker, mapping->file)->probes)
			if (space_mapping_at(space, probe->address + mapping->bias) == mapping) {
				restore_instruction(thread->tid, mapping, probe);
				tree_mark_unseen(tracker, thread->process, copied_code);
			}
	}

	const struct mapping *mapping = space_mapping_at(space, address);

	return mapping && mapping->is_copy;
}

static void forget_probed_files(struct traced_process *process)
{
	vec_for_each (file, &process->probed_files)
		(*file)->users--;
	vec_free(&process->probed_files);
}

void probing_stop(struct tracker *tracker, struct traced_process *process)
{
	forget_probed_files(process);
	closer_take(&tracker->closer, &process->links);
}

// The old links stay until the new ones are in place, so that no call falls between them.
void probing_reanchor(struct tracker *tracker, struct traced_process *process, pid_t anchor)
{
	fd_list old_links = TAKE(process->links, (fd_list){0});

	forget_probed_files(process);
	process->anchor = anchor;
	if (process->is_probed)
		probing_update(tracker, process);
	closer_take(&tracker->closer, &old_links);
}
