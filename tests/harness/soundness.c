// The rules that hold for any event, inside a track or not: its time lies within the run, its
// function fits it, and it belongs to a process that has begun and has not ended.
#include <inttypes.h>

#include "harness/functions.h"
#include "harness/judge.h"
#include "util/map.h"

struct life {
	uint64_t exec_ns, exit_status;
	bool has_begun, was_forked, has_exited;
};

struct soundness {
	const struct trial *trial;
	struct map lives;           // by pid
	struct map last_times;      // by tid
	struct map childless_until; // by pid
	int open_regions;
};

static bool is_only_thread_with_runs(const struct journal *journal, const struct journal_run *run)
{
	vec_for_each (other, &journal->runs)
		if (other->pid == run->pid && other->tid != run->tid)
			return false;
	return true;
}

struct soundness *soundness_new(const struct trial *trial)
{
	struct soundness *soundness = NEW(struct soundness);

	soundness->trial = trial;
	// Another thread might have been in the middle of a fork.
	vec_for_each (run, &trial->journal->runs)
		if (run->was_childless && run->pid && run->tid == run->pid &&
		    is_only_thread_with_runs(trial->journal, run) &&
		    run->surveyed.from_ns <= trial->span.to_ns)
			map_slot(&soundness->childless_until, run->pid)->value =
				run->surveyed.from_ns;
	return soundness;
}

static const char *judge_time(struct soundness *soundness, const struct event *event)
{
	struct time_span span = soundness->trial->span;

	if (event->time_ns + CLOCK_SLACK_NS < span.from_ns ||
	    event->time_ns > span.to_ns + CLOCK_SLACK_NS)
		return text("its time, %" PRIu64 ", is not within the run, from %" PRIu64
			    " to %" PRIu64 " on CLOCK_MONOTONIC",
			    event->time_ns, span.from_ns, span.to_ns);
	// Other events are often noticed by another thread than the one that they are about.
	if (!event_is_call(event) && event->type != EVENT_EXIT)
		return NULL;

	uint64_t *last_ns = &map_slot(&soundness->last_times, event->tid)->value;

	return event->time_ns + CLOCK_SLACK_NS < TAKE(*last_ns, event->time_ns)
		       ? "its time is before that of the thread's last event"
		       : NULL;
}

static const char *judge_fork(struct soundness *soundness, struct life *life,
			      const struct event *event)
{
	const struct life *parent = map_pointer(&soundness->lives, event->parent_pid ?: event->pid);
	const struct map_slot *childless =
		map_find(&soundness->childless_until, event->parent_pid ?: event->pid);

	if (life->has_begun && !life->has_exited)
		return "the process already exists";
	if (!event->parent_pid || parent == life)
		return "it has no parent";
	if (childless && event->time_ns < childless->value)
		return "its parent had no child then";
	*life = (struct life){.has_begun = true, .was_forked = true};
	return NULL;
}

static const char *judge_life(struct soundness *soundness, const struct event *event)
{
	struct map_slot *slot = map_slot(&soundness->lives, event->pid);
	struct life *life = slot->pointer = slot->pointer ?: NEW(struct life);
	bool is_first = soundness->lives.count == 1;

	if (!event_is_call(event) && event->tid != event->pid)
		return "its tid is not its pid";
	if (event->type == EVENT_FORK)
		return judge_fork(soundness, life, event);
	if (life->has_exited)
		return "its process has exited";
	if (!life->has_begun && !is_first)
		return "its process was never forked";
	life->has_begun = true;
	if (event->type == EVENT_EXEC && TAKE(life->exec_ns, event->time_ns) == event->time_ns)
		return "it is there twice";
	if (event->type == EVENT_EXEC && !*event->program)
		return "it names no program";
	life->has_exited = event->type == EVENT_EXIT;
	life->exit_status = event->status;
	return NULL;
}

static const char *judge_region(struct soundness *soundness, const struct event *event)
{
	if (!same(event->edge, "start") && !same(event->edge, "stop"))
		return "its edge is neither start nor stop";
	if (soundness->lives.count && !map_find(&soundness->lives, event->pid))
		return "its process was never forked";
	soundness->open_regions += same(event->edge, "start") ? 1 : -1;
	if (soundness->open_regions < 0)
		return "no region is open";
	// Some protocols name a region only as it stops.
	if (*event->name ? !source_contains(&soundness->trial->fixture->source, event->name)
			 : same(event->edge, "stop"))
		return text("the fixture has no region named '%s'", event->name);
	return NULL;
}

static const char *judge_fields(struct soundness *soundness, const struct event *event)
{
	uint64_t resident = 0;

	if (event_is_call(event) && !function_fits(event, &soundness->trial->fixture->source))
		return "its fn is no function that does that";
	if (event->old_addr && event->type != EVENT_REALLOC)
		return "only a realloc has an old address";
	for (int member = 0; member < MEMBER_COUNT; member++)
		resident |= event->resident[member];
	if (event->type == EVENT_RSS && resident % getpagesize())
		return "it is not in whole pages";
	if (event->type == EVENT_RMAP &&
	    (!event->pages || !text_lists("anon file shared", event->member)))
		return "it must change anon, file or shared by some pages";
	return event->type == EVENT_REGION ? judge_region(soundness, event) : NULL;
}

const char *soundness_take(struct soundness *soundness, const struct event *event)
{
	if (event->type >= EVENT_SITE)
		return NULL;

	bool is_of_life = event_is_call(event) || event->type == EVENT_FORK ||
			  event->type == EVENT_EXEC || event->type == EVENT_EXIT;
	const char *fault = judge_time(soundness, event) ?: judge_fields(soundness, event)
		?: is_of_life ? judge_life(soundness, event) : NULL;

	return fault ? text("an event cannot be true, since %s: %s", fault, event_describe(event))
		     : NULL;
}

// The harness knows how the first process ended. Only its parent can, so an attached tracker need
// not.
const char *soundness_finish(const struct soundness *soundness)
{
	const struct trial *trial = soundness->trial;

	if (soundness->open_regions && source_contains(&trial->fixture->source, "stop"))
		return "a region is never stopped";
	if (!text_lists(trial->offers, "children"))
		return NULL;
	map_for_each (slot, &soundness->lives) {
		const struct life *life = slot->pointer;

		if (life->was_forked ||
		    (life->has_exited &&
		     (trial->attached ||
		      life->exit_status == (uint64_t)trial->fixture->exit_status)))
			continue;
		return mismatch("wrong exit event for the first process",
				text("status %d", trial->fixture->exit_status),
				life->has_exited
					? text("status %" PRId64, (int64_t)life->exit_status)
					: "none");
	}
	return NULL;
}
