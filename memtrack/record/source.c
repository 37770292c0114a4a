#include "record/source.h"

#include <pthread.h>
#include <string.h>

#include "record/state.h"
#include "util/log.h"

struct run {
	struct recording *recording;
	struct library_source *library;
	struct tracer_source *tracer;
};

static bool start_command(const struct run *run)
{
	bool gains_privileges = false;
	bool is_in_doubt = run->library && ASK(run->library, prepare_command, &gains_privileges);
	bool must_trace = run->tracer && (!run->library || run->tracer->follows_all);
	bool is_traced = run->tracer && (must_trace || is_in_doubt) &&
			 ASK(run->tracer, trace_command, !must_trace, gains_privileges);

	if (must_trace && !is_traced) {
		recording_fail(run->recording);
		return false;
	}
	lifecycle_start_command(run->recording);
	if (run->library)
		ASK(run->library, follow_command, is_traced);
	return is_traced || recording_has_begun(run->recording);
}

static enum target_result attach_one(void *context, pid_t pid, bool is_optional)
{
	const struct run *run = context;
	bool has_fallback = run->tracer && !recording_options(run->recording)->python &&
			    ASK(run->tracer, may_probe);
	enum target_result result =
		run->library ? ASK(run->library, attach, pid, is_optional, has_fallback)
			     : TARGET_DECLINED;

	return result == TARGET_DECLINED && run->tracer ? ASK(run->tracer, attach, pid, is_optional)
							: result;
}

// Whoever attaches to a service must know that it costs more than usual.
static void name_probed_targets(const struct run *run, const tid_list *attached)
{
	vec_for_each (pid, attached) {
		const struct live_process *process = process_find(run->recording, *pid);

		if (run->library && process &&
		    !strcmp(process_source(run->recording, process), SOURCE_PROBES))
			log_note("process %d cannot take memtrack's library, so it has probes: "
				 "they are "
				 "slower, and it may wait while memtrack is stopped",
				 *pid);
	}
}

static bool attach(struct run *run)
{
	const struct record_options *options = recording_options(run->recording);
	tid_list attached = {0};

	if (!options->pids.count) {
		recording_begin(run->recording,
				(struct trace_info){SOURCE_LIBRARY, TRACE_HAS_HEAP});
		return true;
	}

	bool succeeded = targets_attach(options, attach_one, run, &attached);

	if (succeeded && run->tracer)
		ASK(run->tracer, begin_attached);
	// The library may have processes to hand over.
	if (succeeded && run->library)
		run->library->source.work(run->library->source.context);
	if (succeeded) {
		targets_announce(options, &attached);
		name_probed_targets(run, &attached);
	} else {
		recording_fail(run->recording);
	}
	vec_free(&attached);
	return succeeded;
}

static void *run_loop(void *context)
{
	struct run *run = context;

	if (run->tracer && !ASK(run->tracer, prepare)) {
		recording_fail(run->recording);
	} else if (lifecycle_command(run->recording) ? start_command(run) : attach(run)) {
		bool has_tree_ended = loop_run(run->recording);

		if (run->tracer)
			ASK(run->tracer, finish, has_tree_ended);
	}
	return NULL;
}

static void run_in_own_thread(struct run *run)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, run_loop, run);

	if (!error) {
		pthread_join(thread, NULL);
		return;
	}
	log_error("cannot start a thread: %s; check ulimit -u and ulimit -v", strerror(error));
	recording_fail(run->recording);
}

void sources_run(struct recording *recording, struct heap_sources *sources)
{
	struct run run = {recording, sources->library, sources->tracer};

	if (run.tracer)
		loop_add_source(recording, &run.tracer->source);
	if (run.library)
		loop_add_source(recording, &run.library->source);
	recording->library = run.library;
	if (!recording_has_failed(recording))
		run_in_own_thread(&run);
	recording->library = NULL;
	if (run.tracer) {
		loop_remove_source(recording, &run.tracer->source);
		sources->tracer = NULL;
		ASK(run.tracer, close);
	}
	if (run.library) {
		if (recording_has_begun(recording))
			ASK(run.library, finish);
		loop_remove_source(recording, &run.library->source);
		ASK(run.library, close);
	}
	if (recording_has_begun(recording))
		loop_await_command(recording);
}

enum target_result sources_attach_later(struct recording *recording, pid_t pid)
{
	return recording->library ? ASK(recording->library, attach, pid, true, false)
				  : TARGET_SKIPPED;
}
