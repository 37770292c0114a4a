#include "sources/uprobes/engine.h"

#include <string.h>
#include <sys/capability.h>

#include "sources/uprobes/features.h"
#include "sources/uprobes/tracker.h"
#include "util/log.h"

const char *bpf_engine_obstacle(const struct record_options *options)
{
	if (options->python)
		return "the BPF engine cannot read Python's frames; leave --engine out";
	return features_obstacle(options->fallbacks);
}

static bool may_trace_setuid(void)
{
	cap_t capabilities = cap_get_proc();
	cap_flag_value_t value = CAP_CLEAR;

	if (capabilities)
		cap_get_flag(capabilities, CAP_SYS_PTRACE, CAP_EFFECTIVE, &value);
	cap_free(capabilities);
	return value == CAP_SET;
}

static void catch_up(void *context, bool paused)
{
	struct tracker *tracker = context;

	if (!tracker->is_loaded)
		return;
	// Stacks come on before a region starts, and go off only after it has been read.
	if (!paused)
		tracker->programs.tables.shared->want_stacks =
			recording_options(tracker->recording)->stacks;
	decode_ring(tracker);
	if (paused)
		tracker->programs.tables.shared->want_stacks = false;
}

static enum probe_style choose_probe_style(unsigned int fallbacks)
{
	if (fallbacks & FALLBACK_ENTRY_PLACEMENT)
		return STYLE_FIRST_INSTRUCTIONS;
	if ((fallbacks & FALLBACK_EXIT_PROBES) || feature_present(FEATURE_FILTERED_RETURN))
		return STYLE_EXITS;
	// As a perf event, each probe is slow to add and slower to remove.
	return features_choose_multi(fallbacks) ? STYLE_FEW_HITS : STYLE_FEW_PROBES;
}

bool tracker_may_probe(void *context)
{
	const struct tracker *tracker = context;

	return !tracker->has_failed_to_load &&
	       !features_obstacle(recording_options(tracker->recording)->fallbacks);
}

static bool load(struct tracker *tracker)
{
	const struct record_options *options = recording_options(tracker->recording);

	tracker->probe_style = choose_probe_style(options->fallbacks);
	closer_start(&tracker->closer, features_choose_multi(options->fallbacks));
	if (tracker->closer.pid > 0)
		lifecycle_disregard_child(tracker->recording, tracker->closer.pid);
	if (!tracker->sources->library)
		probing_begin_planning(tracker);

	bool loaded = programs_load(&tracker->programs, options);

	probing_end_planning(tracker);
	if (!loaded)
		return false;

	int error = ring_open(&tracker->ring, tracker->programs.ring,
			      tracker->programs.settings.direct);

	if (error) {
		log_error("cannot map the BPF ring: %s; raise the memory limit (ulimit -v)",
			  strerror(-error));
		return false;
	}
	tracker->programs.tables.shared->want_stacks =
		options->stacks && !recording_is_paused(tracker->recording);
	if (!options->command)
		lifecycle_forbid_suspending(tracker->recording);
	return true;
}

bool tracker_load(struct tracker *tracker)
{
	if (!tracker->is_loaded && tracker_may_probe(tracker))
		tracker->has_failed_to_load = !(tracker->is_loaded = load(tracker));
	return tracker->is_loaded;
}

static bool prepare(void *context)
{
	struct tracker *tracker = context;

	return (tracker->sources->library && !tracker->source.follows_all) || tracker_load(tracker);
}

static void close_tracker(void *context)
{
	AUTO_FREE struct tracker *tracker = context;

	traced_for_each (process, tracker)
		for (size_t left = process->threads.count; left; left--)
			tree_remove_thread(tracker, process->threads.items[0], 0, NULL);
	closer_take(&tracker->closer, &tracker->programs.links);
	// A process that lives on is to be free of probes by the time that memtrack ends.
	closer_stop(&tracker->closer, !recording_options(tracker->recording)->command);
	ring_close(&tracker->ring);
	programs_free(&tracker->programs);
	map_free(&tracker->threads);
	map_free(&tracker->watched);
	map_free(&tracker->last_freed);
	map_free(&tracker->last_allocated);
	vec_free(&tracker->orphans);
	vec_free(&tracker->seized);
	vec_for_each (refusal, &tracker->refused)
		free(refusal->reason);
	vec_free(&tracker->refused);
}

void tracer_open(struct recording *recording, struct heap_sources *sources)
{
	const struct record_options *options = recording_options(recording);
	struct tracker *tracker = xmalloc(sizeof(*tracker));

	*tracker = (struct tracker){
		.source = {.source = {tracker, supervisor_work, catch_up, supervisor_has_tracees,
				      .waits_for_children = supervisor_has_tracees,
				      .look_at = last_look_in_passing},
			   .follows_all = (options->mmap || options->rss) &&
					  !features_obstacle(options->fallbacks),
			   .may_probe = tracker_may_probe,
			   .prepare = prepare,
			   .trace_command = attaching_trace_command,
			   .attach = attaching_attach,
			   .begin_attached = attaching_begin,
			   .finish = supervisor_finish,
			   .close = close_tracker,
			   .await_exec = attaching_await_exec,
			   .cancel_exec = attaching_cancel_exec,
			   .make_way = attaching_make_way,
			   .take_over = takeover_run,
			   .follow = attaching_follow,
			   .begin_round = decode_begin_round,
			   .read_until = decode_until},
		.recording = recording,
		.sources = sources,
		.closer = {-1, -1},
		.watches_exec = !may_trace_setuid(),
	};
	sources->tracer = &tracker->source;
}
