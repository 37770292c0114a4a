#include "record/processes.h"

#include <errno.h>
#include <string.h>
#include <sys/wait.h>

#include "record/footprints.h"
#include "record/state.h"

struct live_process *process_find(const struct recording *recording, pid_t pid)
{
	return pid > 0 ? map_pointer(&recording->processes.by_pid, (uint64_t)pid) : NULL;
}

struct live_process *process_find_or_add(struct recording *recording, pid_t pid)
{
	struct process_table *table = &recording->processes;
	struct map_slot *slot = map_slot(&table->by_pid, (uint64_t)pid);

	if (!slot->pointer) {
		struct live_process *process = slot->pointer = xmalloc(sizeof(*process));

		*process = (struct live_process){pid, .place = table->rows.count};
		vec_push(&table->rows, process);
		vec_push(&table->maybe_unused, pid);
	}
	return slot->pointer;
}

void *process_part(const struct recording *recording, pid_t pid, enum process_part part)
{
	const struct live_process *process = process_find(recording, pid);

	return process ? process->parts[part] : NULL;
}

void process_set_part(struct recording *recording, pid_t pid, enum process_part part, void *value)
{
	struct process_table *table = &recording->processes;

	table->counts[part] -=
		TAKE(process_find_or_add(recording, pid)->parts[part], value) != NULL;
	table->counts[part] += value != NULL;
	if (!value)
		vec_push(&table->maybe_unused, pid);
}

size_t process_count_with(const struct recording *recording, enum process_part part)
{
	return recording->processes.counts[part];
}

struct live_process *process_next_with(const struct recording *recording, enum process_part part,
				       const struct live_process *previous)
{
	const struct process_table *table = &recording->processes;

	for (size_t i = previous ? previous->place + 1 : 0;
	     table->counts[part] && i < table->rows.count; i++)
		if (table->rows.items[i]->parts[part])
			return table->rows.items[i];
	return NULL;
}

static void free_row(struct live_process *process)
{
	vec_free(&process->caveats);
	free(process);
}

void processes_sweep(struct process_table *table)
{
	static void *const no_parts[PROCESS_PARTS];

	while (table->maybe_unused.count) {
		uint64_t pid = (uint64_t)table->maybe_unused.items[--table->maybe_unused.count];
		struct live_process *process = map_pointer(&table->by_pid, pid);

		if (!process || process->space ||
		    memcmp(process->parts, no_parts, sizeof(no_parts)) != 0)
			continue;
		table->rows.items[table->rows.count - 1]->place = process->place;
		vec_swap_remove(&table->rows, &table->rows.items[process->place]);
		map_remove(&table->by_pid, pid);
		free_row(process);
	}
}

void processes_free(struct process_table *table)
{
	vec_for_each (process, &table->rows)
		free_row(*process);
	vec_free(&table->rows);
	vec_free(&table->maybe_unused);
	map_free(&table->by_pid);
}

// `space` is NULL if the process runs no program any more.
static struct live_process *change_program(struct recording *recording, pid_t pid,
					   struct space *space)
{
	struct live_process *process = process_find_or_add(recording, pid);

	blind_spots_forget(recording, pid);
	recording_release_space(recording, TAKE(process->space, space));
	recording->processes.markers -= TAKE(process->is_marker, false);
	process->is_forked = process->is_unseen = process->lacks_library = false;
	process->caveats.count = 0;
	if (!space)
		vec_push(&recording->processes.maybe_unused, pid);
	return process;
}

static void report(struct recording *recording, pid_t pid, struct trace_event event)
{
	event.pid = event.tid = (uint32_t)pid;
	recording_event(recording, NULL, &event);
}

struct space *process_forked(struct recording *recording, pid_t pid, pid_t parent,
			     bool shares_memory, uint64_t time_ns)
{
	const struct live_process *known = process_find(recording, parent);
	struct space *space = !known || !known->space ? space_new(&recording->files)
			      : shares_memory         ? space_share(known->space)
						      : space_fork(known->space);

	struct live_process *process = change_program(recording, pid, space);

	process->is_forked = true;
	process->source = known ? known->source : NULL;
	report(recording, pid,
	       (struct trace_event){TRACE_FORK, .time_ns = time_ns,
				    .fork = {(uint32_t)parent, shares_memory}});
	return space;
}

// `memtrack region stop` starts up inside the region, but is no part of what is measured.
static bool is_marker(const char *arguments, size_t size)
{
	static const char verb[] = "region";
	size_t rest = size ? strlen(arguments) + 1 : 0;

	return size >= rest + sizeof(verb) && !memcmp(arguments + rest, verb, sizeof(verb)) &&
	       !strcmp(basename(arguments), program_invocation_short_name);
}

struct space *process_executed(struct recording *recording, pid_t pid, const char *arguments,
			       size_t size, uint64_t time_ns)
{
	struct live_process *process = change_program(recording, pid, space_new(&recording->files));

	process->is_marker = recording->options->regions && is_marker(arguments, size);
	recording->processes.markers += process->is_marker;
	report(recording, pid,
	       (struct trace_event){TRACE_EXEC, .time_ns = time_ns, .argv = {arguments, size}});
	return process->space;
}

struct space *process_found_running(struct recording *recording, pid_t pid, pid_t tid)
{
	size_t size = 0;
	AUTO_FREE char *arguments = proc_read(tid, "cmdline", &size);

	// A program that has rewritten its arguments may have left the last NUL out.
	size += size && arguments[size - 1];
	return process_executed(recording, pid, arguments ?: "", size, 0);
}

static void end_program(struct recording *recording, pid_t pid, uint64_t time_ns)
{
	if (process_part(recording, pid, PART_FOOTPRINT))
		report(recording, pid,
		       (struct trace_event){TRACE_USAGE, .time_ns = time_ns,
					    .usage.peak_rss_bytes =
						    footprint_peak(recording, pid)});
	change_program(recording, pid, NULL);
}

void process_exited(struct recording *recording, pid_t pid, int wait_status, uint64_t time_ns)
{
	struct trace_event event = {TRACE_EXIT, .time_ns = time_ns};

	event.status = wait_status == WAIT_STATUS_UNKNOWN ? -1 : launch_exit_status(wait_status);
	if (wait_status != WAIT_STATUS_UNKNOWN && WIFSIGNALED(wait_status))
		event.signal = WTERMSIG(wait_status);
	pressure_judge_end(recording, pid, wait_status, time_ns);
	end_program(recording, pid, time_ns);
	report(recording, pid, event);
}

void process_let_go(struct recording *recording, pid_t pid)
{
	end_program(recording, pid, 0);
	descriptions_forget(recording, pid);
	footprints_forget(recording, pid);
	pressure_forget(recording, pid);
}

const char *process_source(const struct recording *recording, const struct live_process *process)
{
	return process->source ?: recording->engine;
}

void process_set_source(struct recording *recording, pid_t pid, const char *source)
{
	struct live_process *process = process_find_or_add(recording, pid);

	if (!strcmp(process_source(recording, process), source))
		return;
	process->source = source;
	report(recording, pid, (struct trace_event){TRACE_SOURCE, .text = source});
}

struct space *process_space(struct recording *recording, pid_t pid)
{
	struct live_process *process = process_find_or_add(recording, pid);

	if (!process->space)
		process->space = space_new(&recording->files);
	return process->space;
}
