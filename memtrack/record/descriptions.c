// Titles and thread names. Nothing announces a change in these, so they are read from
// /proc: about once a second, and when an engine sees a thread or a process end.
#include <string.h>

#include "record/state.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define REFRESH_INTERVAL_NS NS_PER_SECOND

enum {
	REFRESH_SHARE = 100 // refreshing takes at most one part in this many of the time
};

// Hashes of what was last written.
struct description {
	uint64_t title;
	struct map thread_names;
};

// A program that sets its title pads it with NULs or spaces.
static size_t trimmed_size(const char *title, size_t size)
{
	while (size && (!title[size - 1] || title[size - 1] == ' '))
		size--;
	return size;
}

static uint64_t hash_title(const char *title, size_t size)
{
	return XXH3_64bits(title, trimmed_size(title, size));
}

void descriptions_forget(struct recording *recording, pid_t pid)
{
	struct description *description = process_part(recording, pid, PART_DESCRIPTION);

	if (description)
		map_free(&description->thread_names);
	free(description);
	process_set_part(recording, pid, PART_DESCRIPTION, NULL);
}

void descriptions_note(struct recording *recording, const struct trace_event *event)
{
	descriptions_forget(recording, (pid_t)event->pid);
	if (event->type == TRACE_EXIT)
		return;

	struct description *description = xcalloc(1, sizeof(*description));
	const struct description *parent =
		event->type == TRACE_FORK
			? process_part(recording, (pid_t)event->fork.parent_pid, PART_DESCRIPTION)
			: NULL;

	if (event->type == TRACE_EXEC)
		description->title = hash_title(event->argv.bytes, event->argv.size);
	else if (parent)
		description->title = parent->title;
	process_set_part(recording, (pid_t)event->pid, PART_DESCRIPTION, description);
}

void recording_name_thread(struct recording *recording, pid_t pid, pid_t tid)
{
	struct description *description = process_part(recording, pid, PART_DESCRIPTION);
	size_t size = 0;
	AUTO_FREE char *name = description ? proc_read(tid, "comm", &size) : NULL;

	if (!size)
		return;
	name[size - 1] = '\0'; // in place of the newline

	uint64_t hash = XXH3_64bits(name, size);

	if (TAKE(map_slot(&description->thread_names, (uint64_t)tid)->value, hash) != hash)
		recording_event(recording, NULL,
				&(struct trace_event){TRACE_THREAD_NAME, (uint32_t)pid,
						      (uint32_t)tid, .text = name});
}

static void read_title(struct recording *recording, pid_t pid, pid_t tid)
{
	struct description *description = process_part(recording, pid, PART_DESCRIPTION);
	size_t size = 0;
	AUTO_FREE char *title = description ? proc_read(tid, "cmdline", &size) : NULL;
	uint64_t hash = hash_title(title, size);

	size = trimmed_size(title, size);
	if (!size || TAKE(description->title, hash) == hash)
		return;
	title[size++] = '\0';
	recording_event(recording, NULL,
			&(struct trace_event){TRACE_TITLE, (uint32_t)pid, (uint32_t)pid,
					      .argv = {title, size}});
}

static void read_names(struct recording *recording, pid_t pid, pid_t tid)
{
	tid_list tids = {0};

	read_title(recording, pid, tid);
	proc_threads(pid, &tids);
	vec_for_each (thread, &tids)
		recording_name_thread(recording, pid, *thread);

	// The names of the threads that still run are then written once more.
	struct description *description = process_part(recording, pid, PART_DESCRIPTION);

	if (description && description->thread_names.count > 2 * tids.count + MOST_ENDED_THREADS)
		map_free(&description->thread_names);
	if (description && tids.count && process_find(recording, pid)->space)
		heaps_forget_ended_threads(process_find(recording, pid)->space->heaps, &tids);
	vec_free(&tids);
}

void recording_describe(struct recording *recording, pid_t pid, pid_t tid)
{
	read_names(recording, pid, tid);
	footprint_record(recording, TRACE_FOOTPRINT, pid, tid);
}

void descriptions_refresh(struct recording *recording, uint64_t now_ns)
{
	struct descriptions *descriptions = &recording->descriptions;

	if (now_ns - MAX(descriptions->refreshed_ns, recording->start_ns) <
	    MAX(REFRESH_INTERVAL_NS, descriptions->refresh_cost_ns * REFRESH_SHARE))
		return;
	process_for_each (process, recording, PART_DESCRIPTION) {
		read_names(recording, process->pid, process->pid);
		blind_spots_refresh(recording, process->pid);
	}
	descriptions->refreshed_ns = now_ns;
	descriptions->refresh_cost_ns = monotonic_ns() - now_ns;
}
