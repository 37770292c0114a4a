#include "preload/engine.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "preload/collector.h"
#include "util/log.h"

#define BUSY_POLL_NS (NS_PER_MS / 2)
#define IDLE_POLL_NS (10 * NS_PER_MS)
#define RSS_INTERVAL_NS (10 * NS_PER_MS)
#define PEAK_INTERVAL_NS (250 * NS_PER_MS)

// What an epoll event is about, unless it is a pid.
#define SOURCE_WAKE_UP (1ULL << 32)
#define SOURCE_CHANNEL (2ULL << 32)

// NULL if it is missing.
static const char *library_path(void)
{
	static char path[PATH_MAX];
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_FREE char *relative =
		xasprintf("%.*s/../lib/memtrack/libmemtrack-preload.so",
			  program ? (int)(strrchr(program, '/') - program) : 0, program ?: "");

	return realpath(relative, path);
}

const char *preload_engine_obstacle(const struct record_options *options)
{
	if (!options->command)
		return "the preload engine cannot attach to a running process; use sudo and "
		       "--engine bpf";
	if (options->mmap || options->has_own_allocators)
		return "the preload engine offers neither --mmap nor --allocator; use sudo and "
		       "--engine bpf";
	if (!library_path())
		return "../lib/memtrack/libmemtrack-preload.so is missing beside memtrack's "
		       "folder; "
		       "install memtrack again";
	if (strpbrk(library_path(), ": "))
		return "LD_PRELOAD cannot name a path with a space or colon in it; install "
		       "memtrack "
		       "elsewhere";
	return NULL;
}

static bool watch(const struct collector *collector, int fd, uint64_t source)
{
	return !epoll_ctl(collector->events, EPOLL_CTL_ADD, fd,
			  &(struct epoll_event){EPOLLIN, {.u64 = source}});
}

static void reap_children(struct collector *collector)
{
	for (struct child_ending ending; lifecycle_reap(collector->recording, &ending);) {
		struct process *process = process_find(collector, ending.pid);

		if (!process)
			continue;
		collector->has_ended_processes = process->has_ended = true;
		process->status = ending.wait_status;
		if (WIFSIGNALED(ending.wait_status) && !process->peak_rss_bytes)
			process->peak_rss_bytes = (uint64_t)ending.usage.ru_maxrss << 10;
	}
}

// Deaths and hellos are noted before the rings are read, so that all that came before them is.
static size_t run_round(struct collector *collector)
{
	struct epoll_event events[64];

	doorbell_reset(&collector->doorbell);
	for (int channel; (channel = accept4(collector->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
		if (!watch(collector, channel, SOURCE_CHANNEL | (uint64_t)channel))
			close(channel);

	int count = epoll_wait(collector->events, events, ARRAY_SIZE(events), 0);

	for (int i = 0; i < count; i++) {
		struct process *process =
			events[i].data.u64 >> 32
				? NULL
				: process_find(collector, (pid_t)events[i].data.u64);

		if (process && !process->has_ended)
			process_note_end(collector, process);
	}
	collector->previous_round_ns = TAKE(collector->round_ns, monotonic_ns() + 1);

	size_t messages = merge_rings(collector);

	for (int i = 0; i < count; i++)
		if (events[i].data.u64 & SOURCE_CHANNEL) {
			greeter_answer(collector, (int)events[i].data.u64);
			close((int)events[i].data.u64);
		}
	return messages;
}

static void catch_up(void *engine, bool paused)
{
	struct collector *collector = engine;

	__atomic_store_n(&collector->doorbell.control->paused, paused, __ATOMIC_SEQ_CST);
	run_round(collector);
}

static void sample_processes(struct collector *collector)
{
	uint64_t interval =
		recording_options(collector->recording)->rss ? RSS_INTERVAL_NS : PEAK_INTERVAL_NS;

	if (collector->round_ns - collector->sampled_ns < interval)
		return;
	collector->sampled_ns = collector->round_ns;
	map_for_each (slot, &collector->processes)
		process_sample(collector, slot->pointer);
}

static bool open_collector(struct collector *collector)
{
	struct recording *recording = collector->recording;
	const char *others = getenv("LD_PRELOAD") ?: "";
	AUTO_FREE char *preloads = xasprintf("%s%s%s", library_path(), *others ? ":" : "", others);

	collector->events = epoll_create1(EPOLL_CLOEXEC);
	if (!doorbell_open(&collector->doorbell) || collector->events < 0) {
		log_error("cannot set up shared memory: %m; check ulimit -n and ulimit -u");
		return false;
	}
	if (!greeter_start(collector))
		return false;
	watch(collector, collector->listener, SOURCE_WAKE_UP);
	watch(collector, collector->doorbell.event_fd, SOURCE_WAKE_UP);
	recording_watch(recording, collector->events, NULL, NULL);
	collector->doorbell.control->paused = recording_is_paused(recording);
	recording_on_catch_up(recording, catch_up, collector);
	lifecycle_adopt_orphans(recording);
	lifecycle_set_variable(recording, "LD_PRELOAD", preloads);
	return true;
}

static bool start_command(struct collector *collector)
{
	struct recording *recording = collector->recording;
	VEC(char) arguments = {0};

	lifecycle_start_command(recording);
	if (!lifecycle_confirm_start(recording))
		return false;
	recording_begin(recording, (struct trace_info){"preload", .flags = TRACE_HAS_HEAP});
	for (char **word = recording_options(recording)->command; *word; word++)
		for (size_t i = 0, length = strlen(*word); i <= length; i++)
			vec_push(&arguments, (*word)[i]);
	process_expect_hello(process_add(collector, lifecycle_command(recording), 0, false, 0),
			     arguments.items, arguments.count);
	vec_free(&arguments);
	return true;
}

static void collect(struct collector *collector)
{
	uint64_t timeout_ns = BUSY_POLL_NS;
	bool goes_on = true;

	collector->sampled_ns = monotonic_ns();
	while (goes_on) {
		goes_on = recording_wait(collector->recording, timeout_ns);
		reap_children(collector);
		goes_on &= !lifecycle_tree_has_ended(collector->recording, false);
		if (!goes_on)
			map_for_each (slot, &collector->processes)
				if (kill((pid_t)slot->key, 0) && errno == ESRCH &&
				    !((struct process *)slot->pointer)->has_ended)
					process_note_end(collector, slot->pointer);

		size_t messages = run_round(collector);

		sample_processes(collector);
		if (messages > RING_BYTES / 4 / sizeof(struct message))
			timeout_ns = 0;
		else
			timeout_ns = messages || collector->has_later_messages
					     ? BUSY_POLL_NS
					     : MIN(timeout_ns + BUSY_POLL_NS, IDLE_POLL_NS);
	}
}

static void close_collector(struct collector *collector)
{
	VEC(struct process *) remaining = {0};

	doorbell_close(&collector->doorbell);
	map_for_each (slot, &collector->processes)
		vec_push(&remaining, slot->pointer);
	vec_for_each (process, &remaining) {
		process_sample(collector, *process);
		process_remove(collector, *process);
	}
	vec_free(&remaining);
	cleanup_close(&collector->listener);
	cleanup_close(&collector->events);
	recording_unwatch(collector->recording, collector->events);
	recording_on_catch_up(collector->recording, NULL, NULL);
	map_free(&collector->processes);
	map_free(&collector->deaths);
	vec_free(&collector->memories);
	vec_free(&collector->heap);
}

void preload_engine_run(struct recording *recording)
{
	struct collector collector = {.recording = recording, .listener = -1};

	if (!open_collector(&collector))
		recording_fail(recording);

	bool started = !recording_has_failed(recording) && start_command(&collector);

	if (started)
		collect(&collector);
	close_collector(&collector);
	// If the recording ended early, the command's status is still memtrack's to pass on.
	if (started)
		lifecycle_await_command(recording);
}
