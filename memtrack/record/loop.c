#include "record/loop.h"

#include <poll.h>

#include "record/state.h"
#include "util/log.h"

#define FLUSH_INTERVAL_NS (500 * NS_PER_MS)
#define COMMAND_POLL_NS (10 * NS_PER_MS)

enum {
	MAX_SERVICES = 15
};

void loop_watch(struct recording *recording, int fd, void (*serve)(void *context), void *context)
{
	vec_push(&recording->services, {fd, serve, context});
}

void loop_unwatch(struct recording *recording, int fd)
{
	vec_for_each (service, &recording->services)
		if (service->fd == fd)
			vec_swap_remove(&recording->services, service);
}

static void poll_services(struct recording *recording, uint64_t timeout_ns)
{
	struct pollfd fds[1 + MAX_SERVICES] = {{recording->signals.fd, POLLIN, 0}};
	size_t count = MIN(recording->services.count, MAX_SERVICES);
	struct timespec timeout = {(time_t)(timeout_ns / NS_PER_SECOND),
				   (long)(timeout_ns % NS_PER_SECOND)};

	for (size_t i = 0; i < count; i++)
		fds[1 + i] = (struct pollfd){recording->services.items[i].fd, POLLIN, 0};
	ppoll(fds, recording->writer ? 1 + count : 1, &timeout, NULL);
	for (size_t i = 0; i < count; i++)
		if (fds[1 + i].revents && recording->services.items[i].serve)
			recording->services.items[i].serve(recording->services.items[i].context);
}

void loop_flush(struct recording *recording)
{
	order_flush(&recording->order, false);
	recording->write_error = recording->write_error ?: trace_writer_flush(recording->writer);
	recording->flushed_ns = monotonic_ns();
}

// False when the recording should end early.
static bool wait_and_tend(struct recording *recording, uint64_t timeout_ns)
{
	processes_sweep(&recording->processes);
	poll_services(recording, timeout_ns);
	signals_handle(&recording->signals);
	if (!recording->writer)
		return !recording->failed;

	if (recording->signals.end_requested)
		trace_writer_hurry(recording->writer);

	uint64_t now = monotonic_ns(), duration = recording->options->duration_ns;

	if (now - recording->flushed_ns >= FLUSH_INTERVAL_NS)
		loop_flush(recording);
	lifecycle_mention_stragglers(recording, now);
	if (trace_writer_is_full(recording->writer) && !TAKE(recording->is_full, true))
		log_note("%s has reached --max-size, so the recording ends; the program runs on",
			 recording->options->output);
	descriptions_refresh(recording, now);
	footprints_refresh(recording, now);
	pressure_refresh(recording, now);
	if (recording->options->store)
		recording->options->store->tend(recording->options->store->context);
	if (recording->observer.on_wait)
		recording->observer.on_wait(recording->observer.context, now);
	return !recording->is_full && !recording->signals.end_requested && !recording->failed &&
	       !recording->write_error && !(duration && now - recording->start_ns >= duration);
}

void loop_add_source(struct recording *recording, const struct source *source)
{
	vec_push(&recording->sources, source);
}

void loop_remove_source(struct recording *recording, const struct source *source)
{
	vec_for_each (known, &recording->sources)
		if (*known == source)
			vec_swap_remove(&recording->sources, known);
}

static void reap_unless_waited_for(struct recording *recording)
{
	vec_for_each (source, &recording->sources)
		if ((*source)->waits_for_children &&
		    (*source)->waits_for_children((*source)->context))
			return;
	lifecycle_reap(recording);
}

bool loop_run(struct recording *recording)
{
	for (uint64_t timeout_ns = 0; wait_and_tend(recording, timeout_ns);) {
		bool has_processes = false;

		reap_unless_waited_for(recording);
		timeout_ns = FLUSH_INTERVAL_NS;
		vec_for_each (source, &recording->sources) {
			uint64_t wanted_ns = (*source)->work((*source)->context);

			timeout_ns = MIN(timeout_ns, wanted_ns);
		}
		vec_for_each (source, &recording->sources)
			has_processes |= (*source)->has_processes((*source)->context);
		if (lifecycle_tree_has_ended(recording, has_processes))
			return true;
	}
	return false;
}

void loop_await_command(struct recording *recording)
{
	recording_set_end(recording, monotonic_ns());
	for (lifecycle_reap(recording); !lifecycle_command_has_ended(recording);
	     lifecycle_reap(recording))
		wait_and_tend(recording, COMMAND_POLL_NS);
}
