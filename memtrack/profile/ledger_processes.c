// Processes, their threads and the address spaces that they use.
#include <xxhash.h>

#include "profile/ledger_state.h"

enum {
	// With `forgets_ended`, so many stay, since readings may trail a process's exit.
	KEPT_ENDED = 64
};

static struct address_space *new_space(void)
{
	struct address_space *space = xcalloc(1, sizeof(*space));

	space->users = 1;
	return space;
}

static struct process_rss *rss_of(struct process *process)
{
	return process->rss = process->rss ?: xcalloc(1, sizeof(*process->rss));
}

// Processes share pages, so a sum of their RSS would be too high. The timeline has the largest.
static void set_rss(struct ledger *ledger, uint32_t process, uint64_t bytes)
{
	struct timeline *timeline = &ledger->profile->timeline;

	timeline_lower(timeline, SERIES_RSS, timeline->now[SERIES_RSS]);
	timeline_raise(timeline, SERIES_RSS, highest_set(&ledger->rss, process, bytes));
}

// The last user to leave decides: an exit leaks the blocks, and an exec discards them.
static void leave_space(struct ledger *ledger, uint32_t process, bool blocks_leak)
{
	struct address_space *space = TAKE_PTR(ledger->processes.items[process].space);

	ledger->last.valid = false;
	ledger_empty_history(ledger, process, blocks_leak);
	if (ledger->profile->timeline.now[SERIES_RSS])
		set_rss(ledger, process, 0);
	if (space && space->blocks.capacity) {
		struct process_rss *rss = rss_of(&ledger->profile->processes.items[process]);

		rss->most_blocks = MAX(rss->most_blocks, space->blocks.capacity);
	}
	if (space && !--space->users) {
		ledger_empty_space(ledger, space, blocks_leak);
		free(space);
	}
}

// A process that is killed gets no last reading. --rss needs none.
static void check_last_reading(struct ledger *ledger, uint32_t process)
{
	const struct profile *profile = ledger->profile;
	struct process_rss *rss = profile->processes.items[process].rss;

	if (rss && !(profile->info->flags & TRACE_HAS_RSS) && !profile->window.has_end)
		rss->last_is_stale |= ledger->processes.items[process].live >
				      rss->last.heap + rss_total(&rss->last) / 4;
}

static void end_process(struct ledger *ledger, uint32_t process, uint64_t time_ns)
{
	if (!ledger->processes.items[process].space)
		return;
	ledger->profile->processes.items[process].end_ns = time_ns;
	ledger->running_processes--;
	check_last_reading(ledger, process);
	ledger_end_probations(ledger, ledger->processes.items[process].space);
	ledger_end_life(ledger, process, LIFE_EXITED);
	ledger_note_exit(ledger);
	leave_space(ledger, process, true);
	free(TAKE_PTR(ledger->processes.items[process].pressure));
	// The first names the recording. The blocks of a child of vfork may outlive it.
	if (ledger->profile->filter->forgets_ended && process &&
	    !ledger->processes.items[process].live && !ledger->processes.items[process].mapped)
		vec_push(&ledger->ended, process);
}

static void apply_filter(struct ledger *ledger, uint32_t index)
{
	struct process *process = &ledger->profile->processes.items[index];

	ledger->processes.items[index].selected =
		filter_selects_process(ledger->profile->filter, process);
	process->listed |= ledger->processes.items[index].selected;
}

uint32_t ledger_find_process(const struct ledger *ledger, uint32_t pid)
{
	const struct map_slot *slot = map_find(&ledger->process_of_pid, pid + 1ULL);

	return slot ? (uint32_t)slot->value : NO_PROCESS;
}

// The place for a new process: that of one which has long ended, or else one more.
static uint32_t place_process(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	if (ledger->ended.count <= KEPT_ENDED) {
		vec_push(&profile->processes, (struct process){0});
		vec_push(&ledger->processes, (struct process_state){0});
		return (uint32_t)profile->processes.count - 1;
	}

	uint32_t index = *ledger->ended.items;
	struct process *old = &profile->processes.items[index];

	memmove(ledger->ended.items, ledger->ended.items + 1,
		--ledger->ended.count * sizeof(index));
	if (ledger_find_process(ledger, old->pid) == index)
		map_remove(&ledger->process_of_pid, old->pid + 1ULL);
	free(old->rss);
	return index;
}

static uint32_t start_process(struct ledger *ledger, const struct trace_event *event,
			      uint32_t parent)
{
	struct profile *profile = ledger->profile;
	uint32_t earlier = ledger_find_process(ledger, event->pid);
	struct process process = {.pid = event->pid, .parent = parent, .start_ns = event->time_ns};
	struct address_space *space = NULL;

	if (earlier != NO_PROCESS) // its exit may have gone unrecorded
		end_process(ledger, earlier, event->time_ns);
	if (parent != NO_PROCESS) {
		ledger->processes.items[parent].has_forked = true;
		process.argv = profile->processes.items[parent].argv;
		process.argv_size = profile->processes.items[parent].argv_size;
		process.source = profile->processes.items[parent].source;
		process.title = profile->processes.items[parent].title;
		process.title_size = profile->processes.items[parent].title_size;
		if (event->fork.shares_memory && (space = ledger->processes.items[parent].space))
			space->users++;
	}

	uint32_t index = place_process(ledger);

	profile->processes.items[index] = process;
	ledger->processes.items[index] =
		(struct process_state){.space = space ? space : new_space()};
	// With a filter, the free of an unknown block may be that of one which was not selected.
	if (parent != NO_PROCESS && !space && !filter_narrows_processes(profile->filter))
		ledger->processes.items[index].space->has_inherited_blocks = true;
	map_slot(&ledger->process_of_pid, event->pid + 1ULL)->value = index;
	apply_filter(ledger, index);
	ledger->running_processes++;
	return index;
}

static uint32_t running_process(struct ledger *ledger, const struct trace_event *event)
{
	uint32_t index = ledger_find_process(ledger, event->pid);

	if (index != NO_PROCESS && ledger->processes.items[index].space)
		return index;
	index = start_process(ledger, event, NO_PROCESS);
	ledger->profile->processes.items[index].attached =
		ledger->processes.items[index].space->has_earlier_blocks =
			profile_is_attached(ledger->profile);
	return index;
}

uint32_t ledger_thread_in(struct ledger *ledger, uint32_t process, uint32_t tid)
{
	if (ledger->profile->filter->forgets_ended)
		tid = 0;

	struct map_slot *slot = map_slot(&ledger->thread_of_id, (process + 1ULL) << 32 | tid);

	if (!slot->value) {
		vec_push(&ledger->threads, (struct thread_state){.process = process});
		vec_push(&ledger->profile->threads,
			 (struct thread_costs){.process = process, .tid = tid});
		slot->value = ledger->threads.count;
	}
	return (uint32_t)slot->value - 1;
}

uint32_t ledger_find_thread(struct ledger *ledger, const struct trace_event *event)
{
	ledger->profile->thread_seen |= event->tid == ledger->profile->filter->tid;
	return ledger_thread_in(ledger, running_process(ledger, event), event->tid);
}

const char *ledger_keep_text(struct ledger *ledger, const char *text, size_t size)
{
	struct map_slot *same = ledger->profile->filter->forgets_ended
					? map_slot(&ledger->text_by_hash, XXH64(text, size, 0) ?: 1)
					: NULL;

	if (same && same->pointer)
		return same->pointer;

	char *copy = memcpy(xmalloc(size), size ? text : "", size);

	if (same)
		same->pointer = copy;
	vec_push(&ledger->profile->owned_text, copy);
	return copy;
}

// Keeps the old text if the new one is the same, since recorders may repeat names and titles.
static void replace_text(struct ledger *ledger, const char **kept, size_t kept_size,
			 const char *text, size_t size)
{
	if (!*kept || kept_size != size || memcmp(*kept, text, size) != 0)
		*kept = ledger_keep_text(ledger, text, size);
}

// Until its first exec, most of a child's RSS is its parent's.
static void leave_readings(struct process *process)
{
	if (!process->has_execed && process->parent != NO_PROCESS) {
		process->totals.peak_rss_bytes = 0;
		process->totals.peak_rss_is_at_least = false;
		if (process->rss)
			*process->rss =
				(struct process_rss){.most_blocks = process->rss->most_blocks};
	} else if (process->rss) {
		process->rss->last_is_stale = true;
	}
}

static void exec(struct ledger *ledger, uint32_t index, const struct trace_event *event)
{
	struct process *process = &ledger->profile->processes.items[index];

	// An attached process's first such event only names the program that it was running.
	if (!process->attached || process->argv) {
		ledger_end_life(ledger, index, LIFE_EXITED);
		leave_space(ledger, index, false);
		ledger->processes.items[index].space = new_space();
		leave_readings(process);
		process->has_execed = true;
	}
	process->argv_size = (uint32_t)event->argv.size;
	// Each child may have other arguments, but the programs are few.
	if (ledger->profile->filter->forgets_ended && index && event->argv.size)
		process->argv_size = (uint32_t)strlen(event->argv.bytes) + 1;
	process->argv = ledger_keep_text(ledger, event->argv.bytes, process->argv_size);
	process->title = NULL;
	process->title_size = 0;
	apply_filter(ledger, index);
}

static void note_rss(struct ledger *ledger, uint32_t index, const struct trace_event *event)
{
	struct process *process = &ledger->profile->processes.items[index];
	struct process_state *state = &ledger->processes.items[index];
	struct rss_reading reading = {event->rss.anon, event->rss.file, event->rss.shared,
				      state->live};
	uint64_t total = rss_total(&reading);

	if (!state->selected)
		return;

	struct process_rss *rss = rss_of(process);

	if (!rss_total(&rss->first))
		rss->first = reading;
	if (ledger->phase != AFTER_WINDOW && total && (state->space || event->type != TRACE_RSS)) {
		rss->last = reading;
		rss->last_is_stale = false;
		ledger_note_resident(ledger, index, reading.anon + reading.shared);
	}
	rss->highest_anon = MAX(rss->highest_anon, reading.anon);
	process->totals.peak_rss_bytes = MAX(process->totals.peak_rss_bytes, total);
	if (event->type == TRACE_RSS && total >= rss_total(&rss->highest))
		rss->highest = reading;
	if (event->type == TRACE_RSS && state->space && ledger->phase != AFTER_WINDOW)
		set_rss(ledger, index, total);
}

static void note_usage(struct ledger *ledger, struct totals *totals,
		       const struct trace_event *event)
{
	uint64_t peak = event->usage.peak_rss_bytes;

	totals->user_ns = MAX(totals->user_ns, event->usage.user_ns);
	totals->system_ns = MAX(totals->system_ns, event->usage.system_ns);
	if (event->usage.peak_kind == TRACE_PEAK_OF_TREE) {
		ledger->tree_peak_rss = MAX(ledger->tree_peak_rss, peak);
	} else if (peak) {
		totals->peak_rss_bytes = MAX(totals->peak_rss_bytes, peak);
		totals->peak_rss_is_at_least = event->usage.peak_kind == TRACE_PEAK_AT_LEAST;
	}
}

static void add_reason(struct ledger *ledger, const char **reasons, const char *reason)
{
	enum {
		ENOUGH_BYTES = 2048
	};

	if (*reasons && (strlen(*reasons) > ENOUGH_BYTES || strstr(*reasons, reason)))
		return;

	AUTO_FREE char *all =
		xasprintf("%s%s%s", *reasons ?: "", *reasons ? ". Also, " : "", reason);

	*reasons = ledger_keep_text(ledger, all, strlen(all) + 1);
}

static void note_text(struct ledger *ledger, uint32_t index, const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	struct process *process = &profile->processes.items[index];

	if (profile->filter->forgets_ended &&
	    (event->type == TRACE_THREAD_NAME || (event->type == TRACE_TITLE && process->argv)))
		return;
	if (event->type == TRACE_TITLE) {
		if (ledger->phase == AFTER_WINDOW)
			return;
		replace_text(ledger, &process->title, process->title_size, event->argv.bytes,
			     event->argv.size);
		process->title_size = (uint32_t)event->argv.size;
	} else if (event->type == TRACE_THREAD_NAME) {
		uint32_t thread = ledger_thread_in(ledger, index, event->tid);
		const char **name = &profile->threads.items[thread].name;

		replace_text(ledger, name, *name ? strlen(*name) + 1 : 0, event->text,
			     strlen(event->text) + 1);
	} else if (event->type == TRACE_SOURCE) {
		process->source = ledger_keep_text(ledger, event->text, strlen(event->text) + 1);
	} else if (event->type == TRACE_UNSEEN) {
		process->unseen =
			process->unseen
				?: ledger_keep_text(ledger, event->text, strlen(event->text) + 1);
	} else {
		add_reason(ledger, &process->partly_seen, event->text);
	}
}

bool ledger_apply_process_event(struct ledger *ledger, const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	uint32_t index = ledger_find_process(ledger, event->pid);

	// Readings may trail a process's exit; only a fork or an exec means that its pid is reused.
	if (event->type == TRACE_FORK)
		index = start_process(ledger, event,
				      ledger_find_process(ledger, event->fork.parent_pid));
	else if (event->type == TRACE_EXEC || event->type == TRACE_HISTORY || index == NO_PROCESS)
		index = running_process(ledger, event);

	struct process *process = &profile->processes.items[index];

	switch (event->type) {
	case TRACE_EXEC:
		exec(ledger, index, event);
		break;
	case TRACE_EXIT:
		ledger_end_life(ledger, index, life_ending_by(event->signal));
		end_process(ledger, index, event->time_ns);
		process->exited = true;
		process->status = event->status;
		process->signal = event->signal;
		break;
	case TRACE_RSS:
	case TRACE_FOOTPRINT:
		note_rss(ledger, index, event);
		break;
	case TRACE_USAGE:
		note_usage(ledger, &process->totals, event);
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
	case TRACE_THREAD_NAME:
	case TRACE_SOURCE:
	case TRACE_TITLE:
		note_text(ledger, index, event);
		break;
	case TRACE_HOLDER ... TRACE_HOLDER_SCAN:
		ledger_apply_holders(ledger, index, event);
		break;
	case TRACE_HISTORY:
		return ledger_apply_history(ledger, index, event);
	case TRACE_PRESSURE:
		ledger_apply_pressure(ledger, index, event);
		break;
	case TRACE_FAILED:
		return ledger_count_failure(ledger, index, event);
	default:
		if (event->type >= TRACE_UNREACHABLE)
			ledger_apply_finding(ledger, index, event);
	}
	return ledger->processes.items[index].selected;
}

void ledger_end_processes(struct ledger *ledger)
{
	for (uint32_t index = 0; index < ledger->processes.count; index++)
		end_process(ledger, index, ledger->profile->outcome->end_ns);
}

static void add_totals(struct totals *sum, const struct totals *totals)
{
	sum->frees += totals->frees;
	sum->leaked_allocations += totals->leaked_allocations;
	sum->unreachable_allocations += totals->unreachable_allocations;
	sum->earlier_frees += totals->earlier_frees;
	sum->failed_allocations += totals->failed_allocations;
	sum->suppressed_bytes += totals->suppressed_bytes;
	sum->suppressed_allocations += totals->suppressed_allocations;
	sum->mappings += totals->mappings;
	sum->mapped_bytes += totals->mapped_bytes;
	sum->peak_rss_bytes = MAX(sum->peak_rss_bytes, totals->peak_rss_bytes);
	sum->peak_rss_is_at_least |= totals->peak_rss_is_at_least;
	sum->user_ns += totals->user_ns;
	sum->system_ns += totals->system_ns;
}

void ledger_sum_processes(struct ledger *ledger)
{
	static const enum metric summed[] = {
		METRIC_LEAKED,   METRIC_ALLOCATED, METRIC_COUNT,  METRIC_TEMPORARY,
		METRIC_SAMPLES,  METRIC_LIVE,      METRIC_GROWTH, METRIC_UNREACHABLE,
		METRIC_INDIRECT, METRIC_CYCLIC,
	};
	struct profile *profile = ledger->profile;

	vec_for_each (process, &profile->processes) {
		process->totals.frees = 0;
		for (size_t i = 0; i < ARRAY_SIZE(summed); i++)
			process->totals.costs.of[summed[i]] = 0;
	}
	vec_for_each (thread, &profile->threads) {
		struct totals *totals = &profile->processes.items[thread->process].totals;

		// In a summary, a window may have a rise without the allocations that made it.
		totals->frees += (uint64_t)MAX((int64_t)thread->frees, 0);
		for (size_t i = 0; i < ARRAY_SIZE(summed); i++)
			totals->costs.of[summed[i]] += thread->costs.of[summed[i]];
	}
	// The profile's own costs are summed as they arise, since regions and the peak need them.
	profile->totals = (struct totals){.costs = profile->totals.costs};
	vec_for_each (process, &profile->processes)
		if (process->listed)
			add_totals(&profile->totals, &process->totals);
	if (ledger->tree_peak_rss &&
	    profile_listed_processes(profile) == profile->processes.count) {
		profile->totals.peak_rss_bytes =
			MAX(profile->totals.peak_rss_bytes, ledger->tree_peak_rss);
		profile->totals.peak_rss_is_at_least = false;
	}
}
