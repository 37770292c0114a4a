#include "record/watch/digest.h"

#include "trace/sampling.h"

enum {
	// The reader judges growth in the same steps.
	FIRST_STEP_NS = 781250,
	MOST_STEPS = 256,
	MOST_READINGS = 64,
	MOST_NOTES_OF_A_KIND = 8,
	MOST_THREAD_NAMES = 256,
};

// Its text is the caller's to free, with free_event().
static struct trace_event copy_event(struct trace_event event)
{
	size_t size;
	const char **text = trace_event_text(&event, &size);

	if (text && *text)
		*text = memcpy(xcalloc(1, size + 1), *text, size);
	return event;
}

static void free_event(struct trace_event *event)
{
	size_t size;
	const char **text = trace_event_text(event, &size);

	if (text)
		free((void *)*text);
}

static void remove_note(event_list *notes, struct trace_event *note)
{
	free_event(note);
	memmove(note, note + 1, (size_t)(notes->items + --notes->count - note) * sizeof(*note));
}

static size_t most_notes(enum trace_event_type type)
{
	if (type == TRACE_THREAD_NAME)
		return MOST_THREAD_NAMES;
	return type == TRACE_PARTLY_SEEN || type == TRACE_FAILED ? MOST_NOTES_OF_A_KIND : 1;
}

static bool is_replaced_by(const struct trace_event *note, const struct trace_event *event)
{
	return event->type == TRACE_THREAD_NAME   ? note->tid == event->tid
	       : event->type == TRACE_PARTLY_SEEN ? !strcmp(note->text, event->text)
						  : false;
}

void digest_add_note(struct digest_process *process, const struct trace_event *event)
{
	struct trace_event *oldest = NULL, *replaced = NULL, copy = copy_event(*event);
	size_t count = 0;

	vec_for_each (note, &process->notes) {
		if (note->type != event->type)
			continue;
		count++;
		oldest = oldest ?: note;
		replaced = is_replaced_by(note, event) ? note : replaced;
	}
	if (replaced || (oldest && count >= most_notes(event->type)))
		remove_note(&process->notes, replaced ?: oldest);
	copy.pid = process->pid;
	vec_push(&process->notes, copy);
}

// Drops the reading whose neighbours are closest in time, so the first and the last stay.
static void add_reading(struct digest_process *process, const struct trace_event *event)
{
	event_list *readings = &process->readings;
	struct trace_event *closest = NULL;

	vec_push(readings, *event);
	if (readings->count <= MOST_READINGS)
		return;
	for (struct trace_event *at = readings->items + 1;
	     at + 1 < readings->items + readings->count; at++)
		if (!closest ||
		    at[1].time_ns - at[-1].time_ns < closest[1].time_ns - closest[-1].time_ns)
			closest = at;
	if (closest)
		remove_note(readings, closest);
}

struct holding digest_block_holding(const struct digest_block *block)
{
	double weight = sample_weight(block->size, block->interval);
	// No real block is larger, and so sums do not overflow.
	double bytes = fmin((double)block->size * weight, 0x1p48);
	struct holding holding = {llround(bytes), weight, bytes * bytes * (1 - 1 / weight)};

	holding_add(&holding, digest_held_back(block), -1);
	return holding;
}

struct digest_site *digest_site(struct digest *digest, struct digest_process *process,
				uint32_t stack)
{
	struct map_slot *slot = map_slot(&process->sites, stack + 1ULL);

	if (!slot->pointer) {
		struct digest_site *site = slot->pointer = xmalloc(sizeof(*site));

		*site = (struct digest_site){process, stack, .peaks_noted = digest->peak_count,
					     .smallest = UINT64_MAX};
		digest->site_count++;
	}
	return slot->pointer;
}

void digest_free_site(struct digest *digest, struct digest_site *site)
{
	digest->period_count -= site->periods.count;
	digest->site_count--;
	vec_free(&site->periods);
	free(site);
}

static uint64_t step_end_ns(const struct digest *digest, const struct digest_site *site,
			    uint64_t time_ns)
{
	const struct digest_process *process = site->process;
	uint64_t start_ns = digest_is_group(process) ? digest->start_ns
						     : MAX(process->start_ns, process->exec_ns);
	uint64_t age_ns = MAX(digest_last_ns(digest, process), start_ns) - start_ns;
	uint64_t fewest = age_ns / FIRST_STEP_NS / MOST_STEPS;
	uint64_t step_ns = (uint64_t)FIRST_STEP_NS
			   << ((fewest ? 64 - __builtin_clzll(fewest) : 0) + site->coarseness);

	return start_ns + ((MAX(time_ns, start_ns) - start_ns) / step_ns + 1) * step_ns - 1;
}

struct period digest_period_at(const struct digest *digest, uint64_t time_ns, struct holding change)
{
	return (struct period){time_ns, time_ns, time_ns,
			       (double)change.bytes * (double)(time_ns - digest->start_ns), change};
}

void digest_add_period(struct digest *digest, struct digest_site *site, struct period period)
{
	period.end_ns = step_end_ns(digest, site, period.last_ns);

	size_t index = vec_count_up_to(&site->periods, end_ns, period.end_ns);

	holding_add(&site->held, period.change, 1);
	if (index && site->periods.items[index - 1].end_ns == period.end_ns) {
		struct period *known = &site->periods.items[index - 1];

		known->first_ns = MIN(known->first_ns, period.first_ns);
		known->last_ns = MAX(known->last_ns, period.last_ns);
		known->moment += period.moment;
		holding_add(&known->change, period.change, 1);
		holding_add(&known->allocated, period.allocated, 1);
		known->blocks_variance += period.blocks_variance;
		known->samples += period.samples;
		return;
	}
	// Most sites have a period or two, so the list starts small.
	if (site->periods.count == site->periods.capacity)
		site->periods.items = xreallocarray(
			site->periods.items,
			site->periods.capacity = site->periods.count * 3 / 2 + 1, sizeof(period));
	memmove(site->periods.items + index + 1, site->periods.items + index,
		(site->periods.count++ - index) * sizeof(period));
	site->periods.items[index] = period;
	digest->period_count++;
}

static void unlist(struct digest *digest, struct digest_block *block)
{
	if (!TAKE(block->is_listed, false))
		return;

	struct digest_site *site = block->site;
	struct holding holding = digest_block_holding(block);
	struct period period = digest_period_at(digest, block->time_ns, holding);

	digest_note_peaks(digest, site);
	for_each_scope (scope)
		if (digest_heap(digest, site->process, scope)->peak_number > block->peaks_before)
			holding_add(&site->at_peak[scope], holding, 1);
	period.allocated = holding;
	holding_add(&period.allocated, digest_held_back(block), 1);
	period.blocks_variance = period.allocated.blocks * (period.allocated.blocks - 1);
	period.samples = 1;
	digest_add_period(digest, site, period);
	site->listed_bytes -= holding.bytes;
	digest->listed_count--;
}

void digest_unlist(struct digest *digest)
{
	vec_for_each (process, &digest->processes)
		map_for_each (slot, &(*process)->blocks)
			unlist(digest, slot->pointer);
}

static void retire(struct digest *digest, struct digest_block *block)
{
	unlist(digest, block);
	block->site->block_count--;
	digest_forget_sample(digest, block);
}

static const struct digest_site *free_block(struct digest *digest, struct digest_process *process,
					    uint64_t addr)
{
	struct map_slot *slot = addr ? map_find(&process->blocks, addr) : NULL;

	if (!slot)
		return NULL;

	AUTO_FREE struct digest_block *block = slot->pointer;
	struct period period = digest_period_at(digest, digest->now_ns,
						holding_negated(digest_block_holding(block)));
	bool was_listed = block->is_listed;

	map_remove_slot(&process->blocks, slot);
	retire(digest, block);
	digest_note_peaks(digest, block->site);
	digest_add_period(digest, block->site, period);
	digest_move_heaps(digest, process, period.change.bytes);
	return was_listed ? NULL : block->site;
}

static void allocate(struct digest *digest, struct digest_process *process,
		     const struct trace_event *event)
{
	struct digest_block *block = xmalloc(sizeof(*block));

	free_block(digest, process, event->addr); // if its free was never seen
	*block = (struct digest_block){digest_site(digest, process, event->stack),
				       event->size,
				       event->time_ns,
				       .tid = event->tid,
				       .fn = event->fn,
				       .interval = event->sample_bytes ?: digest->sample_bytes,
				       .is_listed = true};
	map_slot(&process->blocks, event->addr)->pointer = block;
	block->site->listed_bytes += digest_enter_heaps(digest, block);
	digest_note_sizes(block->site, block->size, block->size);
	block->site->block_count++;
	digest->listed_count++;
}

static struct holding holding_of(uint64_t bytes, uint64_t blocks, uint64_t error)
{
	return (struct holding){(int64_t)bytes, (double)blocks, (double)error * (double)error};
}

// Only an earlier file has these.
static void take_history(struct digest *digest, struct digest_process *process,
			 const struct trace_event *event)
{
	const struct trace_history *history = event->history;
	struct digest_site *site = digest_site(digest, process, event->stack);
	struct holding change =
		holding_of(history->live_bytes, history->live_blocks, history->live_error);

	holding_add(&change, site->held, -1);

	struct period period = digest_period_at(digest, event->time_ns, change);

	period.first_ns = MAX(trace_history_first_ns(event), digest->start_ns);
	period.last_ns = trace_history_last_ns(event);
	period.moment -= (double)(int64_t)unzigzag(history->unshown_bytes) *
			 (double)(period.last_ns - period.first_ns);
	period.allocated = holding_of(history->allocated_bytes, history->allocated_blocks,
				      history->allocated_error);
	period.blocks_variance = (double)history->blocks_error * (double)history->blocks_error;
	period.samples = history->samples;
	digest_note_sizes(site, history->smallest, history->largest);
	digest_note_peaks(digest, site);
	digest_add_period(digest, site, period);
	holding_add(
		&site->leaked,
		holding_of(history->leaked_bytes, history->leaked_blocks, history->leaked_error),
		1);
	digest_move_heaps(digest, process, period.change.bytes);
}

struct trace_event digest_history_event(const struct digest_site *site, struct holding held,
					uint64_t time_ns, struct trace_history *history)
{
	*history = (struct trace_history){0};
	if (held.bytes > 0 || held.blocks >= 0.5)
		*history = (struct trace_history){(uint64_t)MAX(held.bytes, 0),
						  (uint64_t)llround(fmax(held.blocks, 1)),
						  (uint64_t)llround(sqrt(fmax(held.variance, 0)))};
	history->smallest = site->smallest;
	history->largest = site->largest;
	return (struct trace_event){TRACE_HISTORY,        site->process->pid, site->process->pid,
				    .stack = site->stack, .time_ns = time_ns, .history = history};
}

// What its sites hold stays in their history, but is no longer live.
static void leave_memory(struct digest *digest, struct digest_process *process)
{
	map_for_each (slot, &process->blocks) {
		AUTO_FREE struct digest_block *block = slot->pointer;

		retire(digest, block);
	}
	map_free(&process->blocks);
	digest_move_heaps(digest, process, -process->heap.live);
	process->host_pid = 0;
}

static void end_process(struct digest *digest, struct digest_process *process, int status,
			int signal)
{
	leave_memory(digest, process);
	process->end_ns = digest->now_ns;
	process->status = status;
	process->signal = signal;
	map_remove(&digest->running, process->pid + 1ULL);
}

void digest_set_program(struct digest_process *process, const char *argv, size_t size)
{
	free_event(&process->program);
	process->program = copy_event((struct trace_event){TRACE_EXEC, process->pid, process->pid,
							   .argv = {argv ?: "", size}});
}

struct digest_process *digest_add_process(struct digest *digest, uint32_t pid, uint64_t start_ns)
{
	struct digest_process *process = xmalloc(sizeof(*process));

	*process = (struct digest_process){pid, .start_ns = start_ns, .status = -1};
	digest_set_program(process, NULL, 0);
	vec_push(&digest->processes, process);
	return process;
}

static struct digest_process *find_running(const struct digest *digest, uint32_t pid)
{
	return map_pointer(&digest->running, pid + 1ULL);
}

static struct digest_process *start_process(struct digest *digest, uint32_t pid)
{
	if (find_running(digest, pid)) { // its exit went unrecorded
		end_process(digest, find_running(digest, pid), -1, 0);
		digest->now_ns++;
	}
	return map_slot(&digest->running, pid + 1ULL)->pointer =
		       digest_add_process(digest, pid, digest->now_ns);
}

static void take_fork(struct digest *digest, const struct trace_event *event)
{
	struct digest_process *process = start_process(digest, event->pid);
	const struct digest_process *parent = find_running(digest, event->fork.parent_pid);

	process->parent_pid = event->fork.parent_pid ?: UINT32_MAX;
	if (!parent || parent == process)
		return;
	if (event->fork.shares_memory)
		process->host_pid = parent->host_pid ?: parent->pid;
	digest_set_program(process, parent->program.argv.bytes, parent->program.argv.size);
	vec_for_each (note, &parent->notes)
		if (note->type == TRACE_TITLE || note->type == TRACE_SOURCE)
			digest_add_note(process, note);
}

static void take_exec(struct digest *digest, const struct trace_event *event)
{
	struct digest_process *process = find_running(digest, event->pid);

	if (process) {
		leave_memory(digest, process);
		if (process->sites.count && !digest_is_group(process))
			digest_join_group(digest, process, digest->now_ns, false);
		process->exec_ns = digest->now_ns;
		process->heap = (struct digest_heap){0};
		process->readings.count = 0;
		for (size_t i = process->notes.count; i--;)
			if (process->notes.items[i].type == TRACE_TITLE)
				remove_note(&process->notes, &process->notes.items[i]);
	}
	digest_set_program(process ?: start_process(digest, event->pid), event->argv.bytes,
			   event->argv.size);
}

static const struct digest_site *take_call(struct digest *digest, const struct trace_event *event)
{
	struct digest_process *process =
		find_running(digest, event->pid) ?: start_process(digest, event->pid);
	const struct digest_site *changed = NULL;

	if (process->host_pid)
		process = find_running(digest, process->host_pid) ?: process;
	if (event->type == TRACE_HISTORY)
		take_history(digest, process, event);
	else if (event->type != TRACE_ALLOC)
		changed = free_block(digest, process,
				     event->type == TRACE_FREE ? event->addr : event->old_addr);
	if ((event->type == TRACE_ALLOC || event->type == TRACE_REALLOC) && event->addr)
		allocate(digest, process, event);
	return changed;
}

static void take_note(struct digest *digest, struct digest_process *process,
		      const struct trace_event *event)
{
	switch (event->type) {
	case TRACE_EXIT:
		end_process(digest, process, event->status, event->signal);
		break;
	case TRACE_RSS:
	case TRACE_FOOTPRINT:
		add_reading(process, event);
		break;
	case TRACE_PRESSURE:
		process->was_killed = event->pressure->state >= TRACE_PRESSURE_KILLED;
		// fall through
	case TRACE_USAGE:
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
	case TRACE_FAILED:
	case TRACE_THREAD_NAME:
	case TRACE_TITLE:
	case TRACE_SOURCE:
		digest_add_note(process, event);
		break;
	default:
		break;
	}
}

static void take_peak(struct digest *digest, const struct trace_event *event)
{
	struct digest_process *process = find_running(digest, event->pid);

	if (!event->pid || process)
		digest_restore_peak(digest, event->pid ? &process->heap : &digest->heap, event);
}

const struct digest_site *digest_take(struct digest *digest, struct trace_event *event)
{
	enum trace_event_type type = event->type;
	bool is_call = type <= TRACE_REALLOC || type == TRACE_HISTORY;

	// A summary is sorted by time, which must therefore tell what came before the peak, and
	// what came in a process's life. Readings are stamped ahead of the events around them.
	if (is_call || type == TRACE_FORK || type == TRACE_EXEC || type == TRACE_EXIT ||
	    (type == TRACE_SUMMARY && event->size != TRACE_SUMMARY_CLOCK)) {
		if (type == TRACE_EXIT && find_running(digest, event->pid))
			probation_expire(&digest->probation, find_running(digest, event->pid));
		digest_end_probations(digest, MAX(event->time_ns, digest->now_ns));
		event->time_ns = digest->now_ns =
			MAX(event->time_ns,
			    digest->now_ns + (type != TRACE_HISTORY && type != TRACE_SUMMARY &&
					      !digest->is_in_summary));
	}
	if (is_call)
		return take_call(digest, event);
	if (type == TRACE_FORK)
		take_fork(digest, event);
	else if (type == TRACE_EXEC)
		take_exec(digest, event);
	else if (type == TRACE_LOST)
		digest->lost_events += event->lost;
	else if (type == TRACE_UNCERTAINTY ||
		 (type == TRACE_SUMMARY && event->size == TRACE_SUMMARY_PEAK))
		take_peak(digest, event);
	else if (type == TRACE_SUMMARY)
		digest->is_in_summary = event->size == TRACE_SUMMARY_BEGINS;
	else if (find_running(digest, event->pid))
		take_note(digest, find_running(digest, event->pid), event);
	return NULL;
}

void digest_mark_stacks(const struct digest *digest, struct definitions *definitions)
{
	definitions_mark(definitions, digest->other_stack);
	vec_for_each (process, &digest->processes) {
		map_for_each (slot, &(*process)->sites)
			definitions_mark(definitions, (uint32_t)(slot->key - 1));
		vec_for_each (note, &(*process)->notes)
			definitions_mark(definitions, note->stack);
	}
}

void digest_free_process(struct digest *digest, struct digest_process *process)
{
	map_for_each (slot, &process->blocks)
		free(slot->pointer);
	map_for_each (slot, &process->sites)
		digest_free_site(digest, slot->pointer);
	vec_for_each (note, &process->notes)
		free_event(note);
	free_event(&process->program);
	map_free(&process->blocks);
	map_free(&process->sites);
	vec_free(&process->notes);
	vec_free(&process->readings);
	free(process);
}

void digest_free(struct digest *digest)
{
	vec_for_each (process, &digest->processes)
		digest_free_process(digest, *process);
	vec_free(&digest->processes);
	map_free(&digest->running);
	vec_free(&digest->probation.samples);
}
