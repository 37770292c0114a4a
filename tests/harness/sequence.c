// Judges a tracker that gives every event. Between a thread's markers each event must be the next
// one expected. Anywhere at all, a block must be live when it is freed and not when it is made.
#include <inttypes.h>

#include "harness/excess.h"
#include "harness/judge.h"
#include "harness/layout.h"
#include "harness/processes.h"
#include "harness/witness.h"

enum run_state {
	RUN_WAITING,
	RUN_ACTIVE,
	RUN_ENDING, // END's marker has yet to be freed
	RUN_DONE
};

// One pass of one thread through a track.
struct run {
	const struct track *track;
	const struct journal_run *told;
	const struct address_space *space; // in which it reached END
	uint64_t pid, tid;
	enum run_state state;
	struct walk walk;
	const struct step *step; // the next event expected; NULL at the end
	bool runtime_allowed;
	uint64_t marker; // the address of the last marker, until it is freed
	uint64_t events, began_ns, time_ns;
	uint64_t *matches;        // for each step
	uint32_t *made, *removed; // for each block name
};

struct sequence {
	const struct trial *trial;
	VEC(struct run) runs;
	struct map active; // from tid to run
	struct processes processes;
	struct map stacks; // for "distinct" and "identical"
	struct witness *witness;
	struct excess excess;
	uint64_t root_pid;
	int open_regions;
};

static void advance(const struct sequence *sequence, struct run *run)
{
	run->runtime_allowed = false;
	while ((run->step = walk_next(&run->walk, run->track, sequence->trial->scale)) &&
	       run->step->kind == STEP_RUNTIME)
		run->runtime_allowed = true;
}

struct sequence *sequence_new(const struct trial *trial)
{
	struct sequence *sequence = NEW(struct sequence);
	size_t names = trial->fixture->block_names.count + 1;

	sequence->trial = trial;
	sequence->witness = witness_new(trial);
	sequence->excess = excess_new(trial);
	vec_for_each (entry, &trial->journal->runs) {
		struct run run = {.track = fixture_track(trial->fixture, entry->track),
				  .told = entry,
				  .pid = entry->pid,
				  .tid = entry->tid};

		if (!run.track)
			continue;
		run.matches = forever(xcalloc(run.track->steps.count, sizeof(*run.matches)));
		run.made = forever(xcalloc(names, sizeof(*run.made)));
		run.removed = forever(xcalloc(names, sizeof(*run.removed)));
		advance(sequence, &run);
		vec_push(&sequence->runs, run);
	}
	return sequence;
}

static const char *run_fault(const struct sequence *sequence, const struct run *run,
			     const char *what, const char *actual)
{
	return mismatch(
		text("track %s, event %" PRIu64 ": %s", run->track->name, run->events + 1, what),
		run->step ? step_describe(run->step, sequence->trial->fixture) : "no more events",
		actual);
}

static const char *end_run(struct sequence *sequence, struct run *run, const char *actual)
{
	run->state = RUN_DONE;
	map_remove(&sequence->active, run->tid);
	if (run->marker)
		return text("track %s: a marker is never freed", run->track->name);
	return run->step ? run_fault(sequence, run, "an event is missing", actual) : NULL;
}

static const char *take_marker(struct sequence *sequence, struct run *run,
			       const struct event *event)
{
	int which = run->state == RUN_ENDING ? MARKER_END : MARKER_BEGIN;
	const char *fault = witness_marker(sequence->witness, run->told, which, event);

	if (!fault && event->time_ns < run->time_ns)
		fault = "its time is before that of the thread's last event";
	if (!fault && which == MARKER_END && event->time_ns == run->began_ns &&
	    witness_time_passed(sequence->witness, run->told))
		fault = "its time is still that of BEGIN's";
	run->marker = event->type == EVENT_ALLOC ? event->addr : 0;
	run->time_ns = event->time_ns;
	run->began_ns = run->began_ns ?: event->time_ns;
	if (fault)
		return text("track %s, %s's marker: %s\nactual    %s", run->track->name,
			    which == MARKER_END ? "END" : "BEGIN", fault, event_describe(event));
	return which == MARKER_END && !run->marker ? end_run(sequence, run, "") : NULL;
}

// An open track lasts until its process executes another program, or to the end.
static const char *end_open_runs(struct sequence *sequence, uint64_t pid)
{
	const char *fault = NULL;

	vec_for_each (run, &sequence->runs) {
		if (fault || run->state == RUN_WAITING || run->state == RUN_DONE || run->pid != pid)
			continue;
		fault = run->track->open ? end_run(sequence, run, "the program's end")
					 : run_fault(sequence, run, "an extra event", "exec");
	}
	return fault;
}

static const char *begin_run(struct sequence *sequence, struct process *process,
			     const struct event *event)
{
	vec_for_each (run, &sequence->runs) {
		if (run->state != RUN_WAITING || run->pid != event->pid || run->tid != event->tid)
			continue;
		run->state = RUN_ACTIVE;
		map_slot(&sequence->active, run->tid)->pointer = run;
		if (run->track->shares_memory && process->parent_pid)
			process->space =
				processes_get(&sequence->processes, process->parent_pid)->space;
		if (run->track->program &&
		    (!process->has_executed || !text_lists(run->track->program, process->program)))
			return mismatch(text("track %s: wrong or missing exec", run->track->name),
					run->track->program, process->program);
		if (*process->program && !run->track->program &&
		    !fixture_has_file(sequence->trial->fixture, process->program))
			return text("track %s: its process never executed %s", run->track->name,
				    process->program);
		return take_marker(sequence, run, event);
	}
	return text("no thread with this pid and tid called BEGIN: %s", event_describe(event));
}

static bool is_right_block(const struct sequence *sequence, const struct run *run,
			   union origin removed)
{
	const struct step *step = run->step;

	if (removed.name != step->removed)
		return false;
	return step->removes_any || (&sequence->runs.items[removed.run] == run &&
				     removed.serial == run->removed[step->removed]);
}

static bool is_size(const struct sequence *sequence, const struct step *step, uint64_t actual,
		    uint64_t expected)
{
	return actual >= expected &&
	       actual <= size_upper_bound(sequence->trial->precision, step, expected);
}

// Rounded, a marker's size is no longer unique, so its stack must show what it is.
static bool is_marker(const struct sequence *sequence, const struct event *event, uint64_t size)
{
	return event->type == EVENT_ALLOC && is_size(sequence, NULL, event->size, size) &&
	       (event->size == size || event_is_from_marker(event));
}

static const char *step_mismatch(const struct sequence *sequence, const struct run *run,
				 const struct event *event, union origin removed)
{
	const struct step *step = run->step;

	if (!step)
		return "an extra event";
	if (step->type != event->type)
		return "wrong kind of event";
	if (event->type != EVENT_FREE && !step->any_size &&
	    !is_size(sequence, step, event->size,
		     step_size(step, run->matches[step - run->track->steps.items])))
		return "wrong size";
	if (step->removed && !is_right_block(sequence, run, removed))
		return "wrong block";
	if (step->functions &&
	    !text_lists(step->functions, text_after(event->fn, "operator ") ?: event->fn))
		return "wrong function";
	if (event->time_ns < run->time_ns)
		return "its time is before that of the thread's last event";
	return stack_mismatch(&step->stack, event, &sequence->trial->rules);
}

static const char *stack_identity_mismatch(struct sequence *sequence, const struct step *step,
					   const struct event *event)
{
	if (step->distinct_stacks && map_slot(&sequence->stacks, event_stack_hash(event))->value++)
		return "two different stacks were merged";
	if (step->one_stack) {
		struct map_slot *first = map_slot(&sequence->stacks, (uintptr_t)step);

		if (first->value && first->value != event_stack_hash(event))
			return "one stack was reported as two";
		first->value = event_stack_hash(event);
	}
	return NULL;
}

// The runtime's events leave the fixture's blocks alone, and are not called for by its code.
static bool is_runtime_event(const struct sequence *sequence, const struct event *event,
			     union origin removed)
{
	if (removed.name)
		return false;
	return !event_makes_block(event) ||
	       (event->frame_count && !frame_is_own(event->frames, &sequence->trial->rules));
}

static const char *match(struct sequence *sequence, struct run *run, const struct event *event,
			 union origin removed, union origin *made)
{
	const struct step *step = run->step;

	if (run->marker) {
		if (event->type == EVENT_FREE && event->addr == run->marker)
			return take_marker(sequence, run, event);
		// A tracker may report a free when it is over, after any pages that it gave back.
		if (run->state == RUN_ENDING && event->type == EVENT_MUNMAP)
			return NULL;
		return mismatch(text("track %s: wrong %s", run->track->name,
				     run->state == RUN_ENDING ? "end" : "start"),
				"the free of the marker", event_describe(event));
	}
	if (is_marker(sequence, event, END_MARKER_SIZE)) {
		const struct process *process = processes_get(&sequence->processes, run->pid);

		if (run->step)
			return run_fault(sequence, run, "an event is missing", "the END marker");
		run->state = RUN_ENDING;
		run->space = process->space;
		return take_marker(sequence, run, event)
			       ?: witness_command(run->told, process->command);
	}

	const char *wrong = step_mismatch(sequence, run, event, removed);
	if (wrong && run->runtime_allowed && is_runtime_event(sequence, event, removed))
		return NULL;
	wrong = wrong ?: stack_identity_mismatch(sequence, step, event) ?: witness_step(sequence->witness, run->told, step, event);
	if (wrong)
		return run_fault(sequence, run, wrong, event_describe(event));

	if (step->made)
		*made = (union origin){.name = step->made,
				       .run = run - sequence->runs.items,
				       .serial = run->made[step->made]++};
	run->removed[step->removed] += !step->removes_any;
	run->matches[step - run->track->steps.items]++;
	run->events++;
	run->time_ns = event->time_ns;
	advance(sequence, run);
	return NULL;
}

// Outside the tracks, no call can have a stack that the fixture expects inside one.
static const char *judge_stray(const struct sequence *sequence, const struct event *event)
{
	const struct trial *trial = sequence->trial;

	if (is_marker(sequence, event, END_MARKER_SIZE))
		return text("no thread with this pid and tid was to call END: %s",
			    event_describe(event));
	if (!event->frame_count || !frame_is_own(event->frames, &trial->rules) ||
	    !trial->rules.lines)
		return NULL;
	vec_for_each (track, &trial->fixture->tracks)
		vec_for_each (step, &(*track)->steps)
			if (step->made && !stack_mismatch(&step->stack, event, &trial->rules))
				return text("the call at line %d is outside its track: %s",
					    step->line, event_describe(event));
	return NULL;
}

// No tracker can tell whether another thread's allocation came just before a fork or just after,
// so a block that a child seems to have inherited may never have been in its memory.
static bool is_surely_live(const struct map *blocks, uint64_t address)
{
	const struct map_slot *slot = map_find(blocks, address);

	return slot && !(union origin){.bits = slot->value}.inherited;
}

static const char *take_memory_event(struct sequence *sequence, const struct event *event)
{
	struct process *process = processes_get(&sequence->processes, event->pid);
	struct run *run = map_pointer(&sequence->active, event->tid);
	struct map *live =
		event_is_mapping(event) ? &process->space->mappings : &process->space->blocks;
	union origin removed = {0}, made = {0};
	const char *fault = NULL;

	if (!event->addr)
		return text("an event has no address: %s", event_describe(event));
	if (event->pid != sequence->root_pid && !process->parent_pid)
		return text("an event from a process that was never forked: %s",
			    event_describe(event));
	if (sequence->trial->regions && sequence->open_regions <= 0 && event_makes_block(event))
		return text("an allocation outside any region: %s", event_describe(event));
	struct map_slot *slot = map_find(live, event_removed_address(event));
	if (slot) {
		removed.bits = slot->value;
		map_remove_slot(live, slot);
	} else if (sequence->trial->regions) {
		if (event->type == EVENT_FREE)
			return NULL;
	} else if (event_removed_address(event) && !event_is_mapping(event) &&
		   !sequence->trial->attached) {
		return text("a block that is not live was freed: %s", event_describe(event));
	}

	if (run && run->pid != event->pid)
		fault = run_fault(sequence, run, "wrong process", event_describe(event));
	else if (run)
		fault = match(sequence, run, event, removed, &made);
	else if (is_marker(sequence, event, BEGIN_MARKER_SIZE))
		fault = begin_run(sequence, process, event);
	else
		fault = judge_stray(sequence, event);
	if (fault)
		return fault;

	// begin_run may have moved the process into its parent's address space.
	if (!event_is_mapping(event)) {
		live = &process->space->blocks;
		if (event_makes_block(event) && is_surely_live(live, event->addr))
			return text("a block was allocated where one is live: %s",
				    event_describe(event));
		process->space->layout = process->space->layout ?: layout_new(sequence->trial);
		// The markers are expected too, and a thousand children may each hold one.
		run = map_pointer(&sequence->active, event->tid);
		fault = excess_take_block(&sequence->excess, process->space, event,
					  made.name || (run && run->marker == event->addr))
				?: layout_take(process->space->layout, event, made.name);
	} else if (!made.name && !removed.name) {
		fault = excess_take_mapping(&sequence->excess, process->space, event);
	}
	if (event_makes_block(event))
		map_slot(live, event->addr)->value = made.bits;
	return fault;
}

const char *sequence_take(struct sequence *sequence, const struct event *event)
{
	if (event->type >= EVENT_SITE)
		return NULL;
	if (!event->pid || !event->tid)
		return text("an event has no pid or tid: %s", event_describe(event));
	if (!sequence->root_pid)
		sequence->root_pid = event->pid;
	if (event_is_call(event))
		return take_memory_event(sequence, event);
	if (event->type == EVENT_REGION)
		sequence->open_regions += same(event->edge, "start") ? 1 : -1;
	processes_apply(&sequence->processes, event);
	return event->type == EVENT_EXEC ? end_open_runs(sequence, event->pid) : NULL;
}

static bool is_process_of(const struct sequence *sequence, const char *track, uint64_t pid)
{
	vec_for_each (run, &sequence->runs)
		if (run->pid == pid && text_lists(track, run->track->name))
			return true;
	return false;
}

static const char *finish_run(struct sequence *sequence, struct run *run)
{
	const struct process *process = processes_get(&sequence->processes, run->pid);
	const struct track *track = run->track;

	if (run->state == RUN_WAITING)
		return mismatch(text("track %s was not seen", track->name),
				text("BEGIN's marker from pid %" PRIu64 ", tid %" PRIu64, run->pid,
				     run->tid),
				"nothing");
	if (run->state == RUN_ACTIVE && (run->step || !track->open))
		return run_fault(sequence, run, "the events stop early", "nothing");
	if (run->marker)
		return text("track %s: a marker is never freed", track->name);
	if (track->parent && !is_process_of(sequence, track->parent, process->parent_pid))
		return mismatch(text("track %s: wrong parent", track->name),
				text("the process of track %s", track->parent),
				text("pid %" PRIu64, process->parent_pid));
	if (text_lists(sequence->trial->offers, "children") && track->exit_status >= 0 &&
	    track->exit_status != process->exit_status)
		return mismatch(text("track %s: wrong exit event", track->name),
				text("status %d", track->exit_status),
				process->exit_status < 0 ? "none"
							 : text("status %d", process->exit_status));
	if (track->parent && !track->program && track->shares_memory != process->shares_memory)
		return text("track %s: its fork event must say that it shares %s memory",
			    track->name, track->shares_memory ? "its parent's" : "no");
	if (run->space && witness_knows(sequence->witness, run->told->surveyed))
		return layout_compare(run->space->layout, run->told);
	return NULL;
}

const char *sequence_finish(struct sequence *sequence)
{
	const char *fault = NULL;

	vec_for_each (run, &sequence->runs)
		fault = fault ?: finish_run(sequence, run);
	return fault ?: witness_finish(sequence->witness);
}
