#include "sources/uprobes/engine.h"

#include <string.h>
#include <sys/capability.h>

#include "sources/uprobes/advice.h"
#include "sources/uprobes/features.h"
#include "sources/uprobes/tracker.h"
#include "util/log.h"

const char *bpf_engine_obstacle(const struct record_options *options)
{
	if (options->python)
		return "the BPF engine cannot read Python's frames; use --engine preload";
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

static void catch_up(void *engine, bool paused)
{
	struct tracker *tracker = engine;

	// Stacks come on before a region starts, and go off only after it has been read.
	if (!paused)
		tracker->programs.tables.shared->want_stacks =
			recording_options(tracker->recording)->stacks;
	decode_ring(tracker);
	if (paused)
		tracker->programs.tables.shared->want_stacks = false;
}

static bool start(struct tracker *tracker)
{
	struct recording *recording = tracker->recording;

	probing_begin_planning(tracker);

	bool loaded = programs_load(&tracker->programs, recording_options(recording));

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
	recording_on_catch_up(recording, catch_up, tracker);
	catch_up(tracker, recording_is_paused(recording));
	return attaching_start(tracker);
}

static void free_tracker(struct tracker *tracker)
{
	VEC(struct thread *) remaining = {0};

	map_for_each (slot, &tracker->threads)
		vec_push(&remaining, slot->pointer);
	vec_for_each (thread, &remaining)
		tree_remove_thread(tracker, *thread, 0, NULL);
	vec_free(&remaining);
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

static void *supervise(void *context)
{
	struct tracker *tracker = context;

	if (start(tracker))
		supervisor_run(tracker);
	else
		recording_fail(tracker->recording);
	return NULL;
}

void bpf_engine_run(struct recording *recording)
{
	struct tracker tracker = {
		.recording = recording,
		.probe_style = choose_probe_style(recording_options(recording)->fallbacks),
		.watches_exec = !may_trace_setuid()};
	uint64_t start_ns = monotonic_ns();

	closer_start(&tracker.closer,
		     features_choose_multi(recording_options(recording)->fallbacks));

	pthread_t supervisor;
	int error = pthread_create(&supervisor, NULL, supervise, &tracker);

	if (error) {
		log_error("cannot start a thread: %s; check ulimit -u and ulimit -v",
			  strerror(error));
		recording_fail(recording);
	} else {
		pthread_join(supervisor, NULL);
	}
	recording_on_catch_up(recording, NULL, NULL);

	uint64_t records = tracker.ring.records, wall_ns = monotonic_ns() - start_ns;

	free_tracker(&tracker);
	if (recording_has_begun(recording)) {
		loop_await_command(recording);
		advice_on_traps(recording_options(recording), records, wall_ns);
	}
}
