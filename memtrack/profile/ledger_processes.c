// Processes, their threads and the address spaces that they use.
#include "profile/ledger.h"

static struct address_space *new_space(void)
{
	struct address_space *space = xcalloc(1, sizeof(*space));

	space->users = 1;
	return space;
}

// The last user to leave decides: an exit leaks the blocks, and an exec discards them.
static void leave_space(struct ledger *ledger, uint32_t process, bool blocks_leak)
{
	struct address_space *space = TAKE_PTR(ledger->processes.items[process].space);

	if (space && !--space->users) {
		ledger_empty_space(ledger, space, blocks_leak);
		free(space);
	}
}

static void end_process(struct ledger *ledger, uint32_t process, uint64_t time_ns)
{
	if (ledger->processes.items[process].space)
		ledger->profile->processes.items[process].end_ns = time_ns;
	leave_space(ledger, process, true);
	ledger->last.valid = false;
}

static void apply_filter(struct ledger *ledger, uint32_t index)
{
	struct process *process = &ledger->profile->processes.items[index];

	ledger->processes.items[index].selected =
		filter_selects_process(ledger->profile->filter, process);
	process->listed |= ledger->processes.items[index].selected;
}

// The latest process to have the pid, whether or not it has ended.
static uint32_t find_process(const struct ledger *ledger, uint32_t pid)
{
	const struct map_slot *slot = map_find(&ledger->process_of_pid, pid + 1ULL);

	return slot ? (uint32_t)slot->value : NO_PROCESS;
}

static uint32_t start_process(struct ledger *ledger, const struct trace_event *event,
			      uint32_t parent)
{
	struct profile *profile = ledger->profile;
	uint32_t index = (uint32_t)profile->processes.count;
	uint32_t earlier = find_process(ledger, event->pid);
	struct process process = {.pid = event->pid, .parent = parent, .start_ns = event->time_ns};
	struct address_space *space = NULL;

	if (earlier != NO_PROCESS) // its exit may have gone unrecorded
		end_process(ledger, earlier, event->time_ns);
	if (parent != NO_PROCESS) {
		process.argv = profile->processes.items[parent].argv;
		process.argv_size = profile->processes.items[parent].argv_size;
		if (event->fork.shares_memory && (space = ledger->processes.items[parent].space))
			space->users++;
	}
	vec_push(&profile->processes, process);
	vec_push(&ledger->processes, (struct process_state){.space = space ? space : new_space()});
	map_slot(&ledger->process_of_pid, event->pid + 1ULL)->value = index;
	apply_filter(ledger, index);
	ledger->too_many_processes = index >= MAX_PROCESSES;
	return index;
}

static uint32_t running_process(struct ledger *ledger, const struct trace_event *event)
{
	uint32_t index = find_process(ledger, event->pid);

	if (index != NO_PROCESS && ledger->processes.items[index].space)
		return index;
	return start_process(ledger, event, NO_PROCESS);
}

uint32_t ledger_find_thread(struct ledger *ledger, const struct trace_event *event)
{
	uint32_t process = running_process(ledger, event);
	struct map_slot *slot =
		map_slot(&ledger->thread_of_id, (process + 1ULL) << 32 | event->tid);

	if (!slot->value) {
		vec_push(&ledger->threads, (struct thread){.process = process});
		slot->value = ledger->threads.count;
	}
	ledger->profile->thread_seen |= event->tid == ledger->profile->filter->tid;
	return (uint32_t)slot->value - 1;
}

static const char *keep_text(struct profile *profile, const char *text, size_t size)
{
	vec_push(&profile->owned_text, memcpy(xmalloc(size), size ? text : "", size));
	return profile->owned_text.items[profile->owned_text.count - 1];
}

static void exec(struct ledger *ledger, uint32_t index, const struct trace_event *event)
{
	struct process *process = &ledger->profile->processes.items[index];

	leave_space(ledger, index, false);
	ledger->processes.items[index].space = new_space();
	process->argv = keep_text(ledger->profile, event->argv.bytes, event->argv.size);
	process->argv_size = event->argv.size;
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
	if (total >= rss_total(&process->highest_rss))
		process->highest_rss = reading;
	process->totals.peak_rss_bytes = MAX(process->totals.peak_rss_bytes, total);
	if (state->space) {
		timeline_lower(&ledger->profile->timeline, SERIES_RSS, state->space->rss);
		timeline_raise(&ledger->profile->timeline, SERIES_RSS, state->space->rss = total);
	}
}

bool ledger_apply_process_event(struct ledger *ledger, const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	uint32_t index = find_process(ledger, event->pid);

	// Readings may trail a process's exit; only a fork or an exec means that its pid is reused.
	if (event->type == TRACE_FORK)
		index = start_process(ledger, event, find_process(ledger, event->fork.parent_pid));
	else if (event->type == TRACE_EXEC || index == NO_PROCESS)
		index = running_process(ledger, event);

	struct process *process = &profile->processes.items[index];

	if (event->type == TRACE_EXEC) {
		exec(ledger, index, event);
	} else if (event->type == TRACE_EXIT) {
		end_process(ledger, index, event->time_ns);
		process->exited = true;
		process->status = event->status;
	} else if (event->type == TRACE_RSS) {
		note_rss(ledger, index, event);
	} else if (event->type == TRACE_USAGE) {
		struct totals *totals = &process->totals;

		totals->peak_rss_bytes = MAX(totals->peak_rss_bytes, event->usage.peak_rss_bytes);
		totals->user_ns = MAX(totals->user_ns, event->usage.user_ns);
		totals->system_ns = MAX(totals->system_ns, event->usage.system_ns);
	} else if (event->type == TRACE_UNSEEN && !process->unseen) {
		process->unseen = keep_text(profile, event->text, strlen(event->text) + 1);
	}
	return ledger->processes.items[index].selected;
}

// The costs are summed as they arise, since regions and the peak need them as they go.
static void add_totals(struct totals *sum, const struct totals *totals)
{
	sum->frees += totals->frees;
	sum->leaked_allocations += totals->leaked_allocations;
	sum->suppressed_bytes += totals->suppressed_bytes;
	sum->suppressed_allocations += totals->suppressed_allocations;
	sum->mappings += totals->mappings;
	sum->mapped_bytes += totals->mapped_bytes;
	sum->peak_rss_bytes = MAX(sum->peak_rss_bytes, totals->peak_rss_bytes);
	sum->user_ns += totals->user_ns;
	sum->system_ns += totals->system_ns;
}

void ledger_end_processes(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	for (uint32_t index = 0; index < ledger->processes.count; index++)
		end_process(ledger, index, profile->outcome->end_ns);
	vec_for_each (process, &profile->processes)
		if (process->listed)
			add_totals(&profile->totals, &process->totals);
}
