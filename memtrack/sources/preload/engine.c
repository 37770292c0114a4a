#include "sources/preload/engine.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "record/heapscan/inspection.h"
#include "sources/preload/collector.h"
#include "sources/preload/inject/filters.h"
#include "sources/preload/obstacle.h"
#include "sources/preload/program.h"
#include "util/log.h"

#define BUSY_POLL_NS (NS_PER_MS / 2)
#define IDLE_POLL_NS (10 * NS_PER_MS)
#define RSS_INTERVAL_NS (10 * NS_PER_MS)
#define INSPECTION_INTERVAL_NS (250 * NS_PER_MS)

enum {
	// For hellos, /proc and the files that programs map.
	RESERVED_DESCRIPTORS = 128,
	BUSY_MESSAGES = LARGE_RING_BYTES / 4 / sizeof(struct message),
};

// NULL if it is missing.
static const char *library_path(void)
{
	static char path[PATH_MAX];
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_FREE char *relative =
		xasprintf("%.*s/../lib/memtrack/" LIBRARY_FILE,
			  program ? (int)(strrchr(program, '/') - program) : 0, program ?: "");

	return realpath(relative, path);
}

const char *library_obstacle(void)
{
	if (!proc_is_ours())
		return "/proc does not show this pid namespace; mount one that does (unshare "
		       "--mount-proc)";
	if (!library_path())
		return "../lib/memtrack/libmemtrack-preload.so is missing beside memtrack's "
		       "folder; "
		       "install memtrack again";
	if (strpbrk(library_path(), ": ") || strlen(library_path()) >= MAX_LIBRARY_PATH)
		return "LD_PRELOAD cannot name a path that has a space or a colon in it, or is "
		       "over "
		       "500 bytes long; install memtrack elsewhere";
	return NULL;
}

const char *preload_engine_obstacle(const struct record_options *options)
{
	return options->mmap ? "the preload engine does not offer --mmap; use sudo, and leave "
			       "--engine out"
			     : library_obstacle();
}

static bool watch(const struct collector *collector, int fd, uint64_t source)
{
	return !epoll_ctl(collector->events, EPOLL_CTL_ADD, fd,
			  &(struct epoll_event){EPOLLIN, {.u64 = source}});
}

static void note_ending(void *context, const struct child_ending *ending)
{
	struct collector *collector = context;
	struct client *client = client_find(collector, ending->pid);

	if (!client)
		return;
	collector->has_ended_processes = client->has_ended = true;
	client->status = ending->wait_status;
	// One that was killed could not wait for its peak to be read.
	if (WIFSIGNALED(ending->wait_status))
		footprint_note_usage(collector->recording, ending->pid,
				     (uint64_t)ending->usage.ru_maxrss << 10, true);
}

// Deaths and hellos are noted before the rings are read, so that all that came before them is.
size_t collector_run_round(struct collector *collector)
{
	struct epoll_event events[64];
	int count = epoll_wait(collector->events, events, ARRAY_SIZE(events), 0);
	bool has_new_channels = false;

	// A process that is welcomed in this round must be able to tell if the round never ends.
	doorbell_beat(&collector->doorbell);
	for (int i = 0; i < count; i++) {
		if (events[i].data.u64 == SOURCE_DOORBELL)
			doorbell_reset(&collector->doorbell);
		has_new_channels |= events[i].data.u64 == SOURCE_LISTENER;
	}
	if (has_new_channels) {
		greeter_accept(collector);
		count = epoll_wait(collector->events, events, ARRAY_SIZE(events), 0);
	}
	greeter_note_notices(collector);
	for (int i = 0; i < count; i++) {
		struct client *client = events[i].data.u64 >> 32
						? NULL
						: client_find(collector, (pid_t)events[i].data.u64);

		if (client && !client->has_ended)
			client_note_end(collector, client);
	}
	if (collector->sources->tracer)
		ASK(collector->sources->tracer, begin_round);
	collector->previous_round_ns = TAKE(collector->round_ns, monotonic_ns() + 1);

	size_t messages = merge_rings(collector);

	if (messages)
		vec_for_each (memory, &collector->memories)
			memory_follow_growth(collector, *memory);
	for (int i = 0; i < count; i++)
		if (events[i].data.u64 & SOURCE_CHANNEL)
			greeter_serve(collector, (pid_t)events[i].data.u64);
	greeter_read_notices(collector);
	doorbell_beat(&collector->doorbell);
	return messages;
}

static void read_events(void *context)
{
	collector_run_round(context);
}

static uint64_t unread_from_ns(void *context)
{
	const struct collector *collector = context;

	return collector->heap.count ? collector->heap.items[0]->sort_key / 2 : collector->round_ns;
}

static void catch_up(void *engine, bool paused)
{
	struct collector *collector = engine;

	__atomic_store_n(&collector->doorbell.control->paused, paused, __ATOMIC_SEQ_CST);
	collector_run_round(collector);
}

static void forget_stacks(void *context)
{
	struct collector *collector = context;

	vec_for_each (memory, &collector->memories) {
		memory_forget_stacks(*memory);
		python_forget_codes(collector, *memory);
	}
}

static void inspect_processes(struct collector *collector)
{
	uint64_t interval = recording_options(collector->recording)->rss ? RSS_INTERVAL_NS
									 : INSPECTION_INTERVAL_NS;

	if (collector->round_ns - collector->sampled_ns < interval)
		return;
	collector->sampled_ns = collector->round_ns;
	client_for_each (client, collector)
		client_inspect(collector, client);
}

static bool open_collector(struct collector *collector)
{
	struct recording *recording = collector->recording;
	struct rlimit descriptors = {0};

	getrlimit(RLIMIT_NOFILE, &descriptors);
	collector->highest_spare_fd =
		(int)MIN(descriptors.rlim_cur, INT_MAX) - RESERVED_DESCRIPTORS;
	collector->library_path = library_path();
	collector->events = epoll_create1(EPOLL_CLOEXEC);
	if (!doorbell_open(&collector->doorbell) || collector->events < 0) {
		log_error("cannot set up shared memory: %m; check ulimit -n, ulimit -f and ulimit "
			  "-u");
		return false;
	}
	if (!greeter_start(collector))
		return false;
	watch(collector, collector->listener, SOURCE_LISTENER);
	watch(collector, collector->doorbell.event_fd, SOURCE_DOORBELL);
	loop_watch(recording, collector->events, NULL, NULL);
	collector->doorbell.control->paused = recording_is_paused(recording);
	footprints_exclude_shared(recording, memory_resident_bytes, collector);
	return true;
}

static uint32_t trace_flags(const struct collector *collector)
{
	return (recording_options(collector->recording)->python ? TRACE_HAS_PYTHON : 0) |
	       (options_scan_heap(recording_options(collector->recording))
			? TRACE_HAS_CLEARED_BLOCKS
			: 0) |
	       (collector_estimates_pool(collector) ? TRACE_HAS_POOL_SAMPLES : 0);
}

void collector_begin(struct collector *collector)
{
	recording_begin(collector->recording, (struct trace_info){SOURCE_LIBRARY, TRACE_HAS_HEAP});
}

// The command most likely uses memtrack's own C library, so that is planned while it starts.
static void plan_ahead(struct collector *collector)
{
	struct code_file *libc = code_files_own_libc(recording_files(collector->recording));

	if (!libc)
		return;
	if (collector_max_frames(collector))
		module_read_ahead(libc->module);
	planner_plan_of(collector, libc);
}

static bool prepare_command(void *context, bool *gains_privileges)
{
	struct collector *collector = context;
	struct recording *recording = collector->recording;
	enum exec_obstacle obstacle = collector->latest_obstacle =
		program_obstacle_of_command(recording_options(recording)->command[0]);

	if (obstacle != EXEC_FOREIGN) {
		lifecycle_extend_variable(recording, PRELOAD_VARIABLE, collector->library_path);
		lifecycle_set_variable(recording, SOCKET_VARIABLE, collector->socket_name);
	}
	lifecycle_adopt_orphans(recording);
	*gains_privileges = obstacle == EXEC_PRIVILEGED;
	// Under sudo the command is another user's, who may be unable to read the library.
	return obstacle || recording_user(recording)->through_sudo;
}

static void follow_command(void *context, bool is_traced)
{
	struct collector *collector = context;
	struct recording *recording = collector->recording;
	VEC(char) arguments = {0};

	plan_ahead(collector);
	if (is_traced || !lifecycle_confirm_start(recording))
		return;
	collector_begin(collector);
	for (char **word = recording_options(recording)->command; *word; word++)
		for (size_t i = 0, length = strlen(*word); i <= length; i++)
			vec_push(&arguments, (*word)[i]);
	client_expect_hello(client_add(collector, lifecycle_command(recording), 0, false, 0),
			    arguments.items, arguments.count, collector->latest_obstacle);
	vec_free(&arguments);
}

static enum target_result attach(void *context, pid_t pid, bool is_optional, bool has_fallback)
{
	const struct collector *collector = context;

	// While no process has been touched, all are looked at, so that a refusal leaves them
	// alone.
	if (!has_fallback && !recording_has_begun(collector->recording))
		vec_for_each (other, &recording_options(collector->recording)->pids)
			if (attach_refuses_at_once(*other))
				return TARGET_FAILED;
	return attach_process(context, pid, is_optional, has_fallback);
}

struct held_process {
	struct collector *collector;
	pid_t pid;
};

// The inspection runs rounds of its own, in which processes may come and go.
static void release_ending_thread(void *context)
{
	const struct held_process *held = context;
	const struct client *client = client_find(held->collector, held->pid);

	if (client && client->memory)
		vec_for_each (stream, &client->memory->streams)
			stream_release(*stream);
}

static void finish_exiting_processes(struct collector *collector)
{
	while (collector->exiting.count) {
		struct held_process held = {collector,
					    collector->exiting.items[--collector->exiting.count]};
		const struct client *client = client_find(collector, held.pid);

		if (client)
			inspection_finish(collector->recording, held.pid,
					  (struct ending){client->ending.tid,
							  client->ending.signal_context,
							  release_ending_thread, &held});
		release_ending_thread(&held);
	}
}

static void serve_turns(struct collector *collector)
{
	while (collector->turns.count) {
		const struct waiting_turn turn = collector->turns.items[--collector->turns.count];

		inspection_note_turn(collector->recording, turn.pid, turn.kind);

		const struct client *client = client_find(collector, turn.pid);

		if (client && client->memory)
			vec_for_each (stream, &client->memory->streams)
				if ((*stream)->tid == turn.tid)
					stream_release(*stream);
	}
}

static void finish_running_processes(struct collector *collector)
{
	serve_turns(collector);
	client_for_each (client, collector)
		if (client->memory && !client->has_ended && !client->ending.tid)
			vec_push(&collector->exiting, client->pid);
	finish_exiting_processes(collector);
}

// A service that is sampled or attached to is not worth a second CPU.
static bool keep_polling(struct collector *collector)
{
	const struct record_options *options = recording_options(collector->recording);
	uint32_t *is_polling = &collector->doorbell.control->is_polling;

	if (options->command && !options->never_block &&
	    collector->round_ns < collector->polls_until_ns) {
		__atomic_store_n(is_polling, true, __ATOMIC_RELAXED);
		memory_prepare_spare_file(collector);
		sched_yield();
		return true;
	}
	// One more round is for a thread that has just seen the flag; see ring_doorbell().
	return *is_polling && __atomic_exchange_n(is_polling, false, __ATOMIC_SEQ_CST);
}

static uint64_t work(void *context)
{
	struct collector *collector = context;
	// Samples are few, and a thread rings when they are not.
	uint64_t busy_poll_ns =
		recording_options(collector->recording)->sample_bytes ? IDLE_POLL_NS : BUSY_POLL_NS;

	size_t messages = collector_run_round(collector);

	handover_serve_requests(collector);
	serve_turns(collector);
	finish_exiting_processes(collector);
	inspect_processes(collector);
	if (keep_polling(collector))
		return collector->timeout_ns = 0;
	collector->timeout_ns = messages > BUSY_MESSAGES ? 0
				: messages || collector->has_later_messages
					? busy_poll_ns
					: MIN(collector->timeout_ns + BUSY_POLL_NS, IDLE_POLL_NS);
	return collector->timeout_ns;
}

static bool has_attached_processes(const void *context)
{
	const struct collector *collector = context;

	return !lifecycle_command(collector->recording) &&
	       process_count_with(collector->recording, PART_PRELOAD);
}

static void finish(void *context)
{
	struct collector *collector = context;

	lifecycle_reap(collector->recording);
	client_for_each (client, collector)
		if (kill(client->pid, 0) && errno == ESRCH && !client->has_ended)
			client_note_end(collector, client);
	work(collector);
	finish_running_processes(collector);
	python_warn_if_absent(collector);
}

static void close_collector(void *context)
{
	AUTO_FREE struct collector *collector = context;

	doorbell_close(&collector->doorbell);
	client_for_each (client, collector) {
		client_inspect(collector, client);
		if (!client->has_ended)
			recording_describe(collector->recording, client->pid, client->pid);
		if (!lifecycle_command(collector->recording))
			attach_undo(client);
		client_remove(collector, client);
	}
	while (collector->memories.count)
		memory_free(collector, collector->memories.items[0], false);
	greeter_stop(collector);
	memory_drop_spare_file(collector);
	cleanup_close(&collector->events);
	loop_unwatch(collector->recording, collector->events);
	footprints_exclude_shared(collector->recording, NULL, NULL);
	vec_free(&collector->requests);
	map_free(&collector->deaths);
	vec_free(&collector->memories);
	vec_free(&collector->heap);
	vec_free(&collector->merged_points);
	vec_free(&collector->exiting);
	vec_free(&collector->turns);
}

void library_open(struct recording *recording, struct heap_sources *sources)
{
	struct collector *collector = xmalloc(sizeof(*collector));

	*collector = (struct collector){
		.source = {.source = {collector, work, catch_up, has_attached_processes,
				      .note_ending = note_ending, .forget_stacks = forget_stacks},
			   .prepare_command = prepare_command,
			   .follow_command = follow_command,
			   .attach = attach,
			   .finish = finish,
			   .close = close_collector,
			   .read_events = read_events,
			   .unread_from_ns = unread_from_ns,
			   .suits_program = handover_suits_program,
			   .start_in_program = handover_start_in_program,
			   .forget = handover_forget,
			   .follow = handover_follow,
			   .yield = handover_yield,
			   .is_in_call = handover_is_in_call,
			   .remove_hooks = handover_remove_hooks},
		.recording = recording,
		.sources = sources,
		.listener = -1,
		.network = obstacle_network(),
		.remembers_samples = sources->tracer && recording_options(recording)->sample_bytes,
		.sampled_ns = monotonic_ns(),
	};
	sources->library = &collector->source;
	recording_add_flags(recording, trace_flags(collector));
	if (options_scan_heap(recording_options(recording)))
		library_calls_include_clearing();
	if (!open_collector(collector))
		recording_fail(recording);
}
