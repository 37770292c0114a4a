#include "record/blind_spots.h"

#include <string.h>

#include "binary/allocators/functions.h"
#include "record/state.h"

enum {
	MEAN_STEP = 128 << 10,
	// The growth that is judged by the estimated peak; half of it, by the exact sum of sizes.
	LEAST_GROWTH = 16 << 20,
	LEAST_GROWTH_IN_SAMPLES = 32, // with fewer, chance alone could explain a shortfall
	// An allocator may spend 32 bytes on a block of 8, and that is no blind spot.
	MOST_GROWTH_PER_BYTE = 5,
	MAX_NAMED_CALLERS = 8,
};

void blind_spots_unpick(struct watched_process *process, struct map_slot *slot)
{
	process->live_bytes -= slot->value;
	map_remove_slot(&process->picked, slot);
}

void blind_spots_pick(struct watched_process *process, uint64_t address, uint64_t bytes)
{
	// With a fixed step, a loop could make every pick fall on a block that is freed at once.
	uint64_t noise = process->allocated_bytes * 0x9e3779b97f4a7c15ULL >> 32;

	process->next_pick = process->allocated_bytes + MEAN_STEP / 2 + noise % MEAN_STEP;
	if (!address)
		return;

	struct map_slot *slot = map_slot(&process->picked, address);

	process->live_bytes -= slot->value;
	process->live_bytes += slot->value = bytes + MEAN_STEP;
	process->peak_bytes = MAX(process->peak_bytes, process->live_bytes);
}

static void judge_growth(struct recording *recording, pid_t pid,
			 const struct watched_process *process)
{
	const struct record_options *options = recording->options;
	uint64_t growth = process->most_anon - process->first_anon;

	// Such a trace shows the growth in another way, or leaves allocations out on purpose.
	if (options->mmap || options->rss || options->resident || options->regions ||
	    recording->is_full || recording->lifecycle.lost)
		return;

	uint64_t seen = growth < LEAST_GROWTH ? process->allocated_bytes
					      : MIN(process->allocated_bytes, process->peak_bytes);

	if (growth < MAX(LEAST_GROWTH / 2, options->sample_bytes * LEAST_GROWTH_IN_SAMPLES) ||
	    growth / MOST_GROWTH_PER_BYTE <= seen)
		return;

	AUTO_FREE char *reason = xasprintf(
		"its anonymous memory grew by %.1f MiB, and its recorded heap explains only about "
		"%.1f MiB; %s",
		(double)growth / (1 << 20), (double)seen / (1 << 20),
		!options->python && !strncmp(process->name, "python", strlen("python"))
			? "--python records Python's small objects, and --mmap shows who maps "
			  "memory"
			: "--mmap shows who maps the rest, and --allocator records an allocator of "
			  "its own");

	lifecycle_partly_seen(recording, pid, process->name, reason);
}

static void forget(struct recording *recording, pid_t pid)
{
	struct blind_spots *state = &recording->blind_spots;
	AUTO_FREE struct watched_process *process = map_pointer(&state->processes, (uint64_t)pid);

	if (!process)
		return;
	judge_growth(recording, pid, process);
	map_free(&process->picked);
	map_remove(&state->processes, (uint64_t)pid);
	state->last_pid = 0;
}

static void start_watching(struct recording *recording, pid_t pid)
{
	AUTO_FREE char *status = proc_read(pid, "status", NULL);

	if (!status || !strstr(status, "\nRssAnon:"))
		return;

	struct watched_process *process = xcalloc(1, sizeof(*process));

	sscanf(status, "Name:\t%15[^\n]", process->name);
	process->first_anon = process->most_anon = proc_field(status, "RssAnon", 10) << 10;
	map_slot(&recording->blind_spots.processes, (uint64_t)pid)->pointer = process;
	recording->blind_spots.last_pid = 0;
	recording->blind_spots.sample_bytes = recording->options->sample_bytes;
}

static char *name_bypassing_callers(const struct space *space)
{
	char *names = xstrdup("");
	struct map named = {0};

	vec_for_each (mapping, &space->mappings) {
		outside_calls calls = {0};

		if (mapping->file)
			allocator_functions_find_bypasses(mapping->file->module, &calls);
		vec_for_each (call, &calls) {
			if (map_slot(&named, call->caller + mapping->bias)->value++ ||
			    named.count > MAX_NAMED_CALLERS + 1)
				continue;

			AUTO_FREE char *earlier = names;

			names = xasprintf("%s%s%s", earlier, *earlier ? ", " : "",
					  named.count > MAX_NAMED_CALLERS ? "and others"
									  : call->caller_name);
		}
		vec_free(&calls);
	}
	map_free(&named);
	return names;
}

static void note_inner_call(struct recording *recording, const struct space *space,
			    const struct trace_event *event)
{
	struct blind_spots *state = &recording->blind_spots;
	struct watched_process *process = map_pointer(&state->processes, event->pid);

	// At an attach, a thread may be past an entry point and short of the inner function.
	if (!process || (!recording->options->command &&
			 !map_slot(&state->threads_seen_inside, event->tid)->value++))
		return;
	if (TAKE(process->bypasses_entry_points, true))
		return;

	AUTO_FREE char *callers = name_bypassing_callers(space);
	AUTO_FREE char *reason =
		xasprintf("its allocator was inlined, so most calls from these functions are not "
			  "recorded: %s; name each with --allocator FUNCTION:SHAPE",
			  callers);

	lifecycle_partly_seen(recording, (pid_t)event->pid, process->name, reason);
}

void blind_spots_note(struct recording *recording, const struct space *space,
		      const struct trace_event *event)
{
	struct blind_spots *state = &recording->blind_spots;
	struct watched_process *process;

	switch (event->type) {
	case TRACE_ALLOC:
	case TRACE_REALLOC:
	case TRACE_FREE:
		blind_spots_count(state, event);
		if (event->fn && map_find(&state->inner_functions, event->fn))
			note_inner_call(recording, space, event);
		break;
	case TRACE_EXEC:
	case TRACE_FORK:
	case TRACE_EXIT:
		forget(recording, (pid_t)event->pid);
		if (event->type == TRACE_EXEC ||
		    (event->type == TRACE_FORK && !event->fork.shares_memory))
			start_watching(recording, (pid_t)event->pid);
		break;
	case TRACE_FOOTPRINT:
		if ((process = map_pointer(&state->processes, event->pid)))
			process->most_anon = MAX(process->most_anon, event->rss.anon);
		break;
	default:
		break;
	}
}

// The last reading is judged, and not this one, whose allocations may not have been read yet.
void blind_spots_refresh(struct recording *recording, pid_t pid)
{
	struct watched_process *process =
		map_pointer(&recording->blind_spots.processes, (uint64_t)pid);

	if (!process)
		return;
	judge_growth(recording, pid, process);
	process->most_anon = MAX(process->most_anon, proc_status_field(pid, "RssAnon") << 10);
}

void blind_spots_finish(struct recording *recording)
{
	struct blind_spots *state = &recording->blind_spots;

	map_for_each (slot, &state->processes) {
		AUTO_FREE struct watched_process *process = slot->pointer;

		judge_growth(recording, (pid_t)slot->key, process);
		map_free(&process->picked);
	}
	map_free(&state->processes);
	map_free(&state->inner_functions);
	map_free(&state->threads_seen_inside);
	state->last_pid = 0;
}
