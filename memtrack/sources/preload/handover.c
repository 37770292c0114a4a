// Passes processes to the tracer and takes them from it; see record/source.h.
//
// A thread that needs the tracer says so in a message, and is then held. Its request is served
// after the round, since the tracer runs rounds of its own.
//
// Before each exec, the library looks at the program's file and at the process's user, limits and
// namespace. If the loader might not load it, it waits until the tracer traces that one thread. At
// the end of the exec, the recorder decides. It lets an ordinary program go again, puts the library
// into a static one as it does when attaching, and gives any other probes.
//
// In a running program, a thread that is about to install a seccomp filter shows it to the
// recorder, which runs it on each of the library's system calls. If one is forbidden, the tracer
// takes the process over. The library makes each thread wait before its next allocator call. The
// tracer stops every thread, and lets any that is still inside a call finish it. Then the hooks are
// removed and the probes placed, so each call is seen by exactly one of them.
#include <linux/futex.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "process/registers.h"
#include "sources/preload/collector.h"
#include "sources/preload/installed.h"
#include "sources/preload/program.h"
#include "sources/preload/sandbox.h"

void stream_release(struct stream *stream)
{
	if (__atomic_exchange_n(&stream->ring->is_held, false, __ATOMIC_SEQ_CST))
		syscall(SYS_futex, &stream->ring->is_held, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static void hold(struct collector *collector, const struct stream *stream, struct request request)
{
	__atomic_store_n(&stream->ring->is_held, true, __ATOMIC_SEQ_CST);
	request.pid = stream->client->pid;
	request.tid = stream->tid;
	vec_push(&collector->requests, request);
}

void handover_at_exec(struct collector *collector, const struct stream *stream,
		      enum exec_obstacle obstacle)
{
	const struct tracer_source *tracer = collector->sources->tracer;

	if (tracer && obstacle && obstacle != EXEC_FOREIGN &&
	    (obstacle == EXEC_STATIC || ASK(tracer, may_probe)))
		hold(collector, stream,
		     (struct request){obstacle == EXEC_PRIVILEGED ||
						      obstacle == EXEC_PRIVILEGED_ELSEWHERE
					      ? REQUEST_PRIVILEGED_EXEC
					      : REQUEST_EXEC});
}

void handover_at_failed_exec(struct collector *collector, const struct stream *stream)
{
	if (collector->sources->tracer)
		ASK(collector->sources->tracer, cancel_exec, stream->client->pid);
}

void handover_at_filter(struct collector *collector, const struct stream *stream, uint64_t filter)
{
	if (filter && sandbox_to_come_suits_library(stream->tid, filter))
		stream->ring->verdict = VERDICT_STAY;
	else
		hold(collector, stream, (struct request){REQUEST_SANDBOX});
}

void handover_at_ptrace(struct collector *collector, const struct stream *stream, pid_t target)
{
	if (collector->sources->tracer)
		hold(collector, stream,
		     (struct request){REQUEST_PTRACE, .target = target ?: stream->tid});
}

// Go ends, and starts other programs, without calling libc. Samples are worth less than the cost
// of a trap for each call.
bool handover_is_wanted(const struct collector *collector, const struct memory *memory,
			bool has_shortfall)
{
	return collector->sources->tracer && !memory->has_python && !memory->has_been_offered &&
	       (has_shortfall ||
		(memory->space->runs_go && !recording_options(collector->recording)->sample_bytes));
}

void handover_offer(struct collector *collector, const struct client *client,
		    const struct stream *stream)
{
	client->memory->has_been_offered = true;
	if (stream)
		hold(collector, stream, (struct request){REQUEST_SHORTFALL});
	else
		vec_push(&collector->requests, {REQUEST_SHORTFALL, client->pid});
}

// Returns whether the tracer has taken the process over. After the loop there is none any more.
static bool ask_tracer(const struct tracer_source *tracer, const struct request *request)
{
	if (!tracer)
		return false;
	if (request->kind >= REQUEST_SANDBOX)
		return ASK(tracer, take_over, request->pid, request->tid);
	if (request->kind == REQUEST_PTRACE)
		ASK(tracer, make_way, request->target);
	else if (request->kind == REQUEST_KERNEL_EVENTS)
		ASK(tracer, follow, request->pid);
	else
		ASK(tracer, await_exec, request->pid, request->tid,
		    request->kind == REQUEST_PRIVILEGED_EXEC);
	return false;
}

// The processes that share the memory share the library's state too.
static void report_sandbox(struct collector *collector, const struct memory *memory)
{
	client_for_each (client, collector)
		if (client->memory == memory)
			client_report_unseen(collector, client,
					     collector->sources->tracer
						     ? "its seccomp filter forbids system calls "
						       "that memtrack's library "
						       "makes, so it runs unrecorded from here on; "
						       "record it with sudo"
						     : "its seccomp filter forbids the preload "
						       "engine's system calls, so it "
						       "runs unrecorded from here on; record it "
						       "with sudo and --engine bpf");
}

static void serve(struct collector *collector, const struct request *request)
{
	if (ask_tracer(collector->sources->tracer, request))
		return;

	struct client *client = client_find(collector, request->pid);

	if (client && request->kind == REQUEST_NO_HELLO)
		client_report_unseen(collector, client, request->reason);
	if (!client || !client->memory)
		return;
	if (request->kind == REQUEST_SANDBOX)
		report_sandbox(collector, client->memory);
	if (request->kind == REQUEST_SHORTFALL && client->memory->shortfall)
		client_report_partly_seen(collector, client, client->memory->shortfall);
	vec_for_each (stream, &client->memory->streams)
		if ((*stream)->tid == request->tid)
			stream_release(*stream);
}

void handover_serve_requests(struct collector *collector)
{
	for (size_t i = 0; i < collector->requests.count; i++) {
		const struct request request = collector->requests.items[i];

		if (client_find(collector, request.pid))
			serve(collector, &request);
		if (request.notice)
			__atomic_store_n(&request.notice->state, NOTICE_FREE, __ATOMIC_RELEASE);
	}
	collector->requests.count = 0;
}

static bool suits_static_program(struct collector *collector, pid_t pid)
{
	struct memory memory = {.space = space_new(recording_files(collector->recording))};
	bool has_allocator = false, has_shortfall = false;

	space_refresh(memory.space, pid);
	vec_for_each (mapping, &memory.space->mappings) {
		const struct patch_plan *plan =
			mapping->file ? planner_plan_of(collector, mapping->file) : NULL;

		has_allocator |= plan && plan->has_allocator;
		has_shortfall |= plan && plan->shortfall;
	}

	bool prefers_probes = handover_is_wanted(collector, &memory, has_shortfall) &&
			      ASK(collector->sources->tracer, may_probe);

	space_release(memory.space);
	return has_allocator && !prefers_probes;
}

bool handover_suits_program(void *context, pid_t pid, bool has_probes)
{
	struct collector *collector = context;
	enum exec_obstacle obstacle = collector->latest_obstacle =
		program_obstacle_at_start(pid, collector->library_path);
	bool suits =
		!has_probes && (obstacle == EXEC_CLEAR ||
				(obstacle == EXEC_STATIC && suits_static_program(collector, pid)));

	// A static program keeps the variable for its children.
	if (!suits && (has_probes || obstacle != EXEC_STATIC))
		program_drop_library(pid, collector->library_path);
	return suits;
}

static struct client *expect_hello(struct collector *collector, pid_t pid,
				   enum exec_obstacle obstacle)
{
	struct client *client = client_add(collector, pid, 0, false, 0);
	size_t size = 0;
	AUTO_FREE char *arguments = proc_read(pid, "cmdline", &size);

	client_expect_hello(client, arguments ?: "", size, obstacle);
	client->exec_is_reported = true;
	return client;
}

bool handover_start_in_program(void *context, pid_t pid)
{
	struct collector *collector = context;
	struct client *client = expect_hello(collector, pid, collector->latest_obstacle);

	process_set_source(collector->recording, pid, SOURCE_LIBRARY);
	if (client->obstacle != EXEC_STATIC)
		return true;
	if (attach_at_exec(collector, pid)) {
		planner_review(collector, client, NULL);
		return true;
	}
	handover_remove_hooks(collector, pid);
	client_forget(collector, client);
	return false;
}

void handover_follow(void *context, pid_t pid)
{
	struct collector *collector = context;

	if (client_find(collector, pid))
		return;
	if (process_find(collector->recording, pid)->is_forked)
		client_add(collector, pid, 0, false, 0);
	else
		expect_hello(collector, pid, collector->latest_obstacle);
}

void handover_forget(void *context, pid_t pid)
{
	struct client *client = client_find(context, pid);

	if (client)
		client_forget(context, client);
}

void handover_yield(void *context, pid_t pid)
{
	const struct client *client = client_find(context, pid);
	uint32_t state = SESSION_YIELDING;

	if (!client || !client->memory)
		return;
	client->memory->is_yielding = true;
	proc_write_memory(pid, client->memory->session, &state, sizeof(state));
}

// A thread between a function's entry and its patch may have passed the place of a probe.
static bool is_on_way_to_library(const struct installed *installed, uint64_t pc)
{
	vec_for_each (entry, &installed->blocks) {
		const struct hook_block *block = *entry;

		if (pc - block->address < block->size)
			return true;
		for (const struct hook *hook = block->hooks;
		     hook < block->hooks + block->hook_count; hook++)
			if (pc == hook->relay_address ||
			    (pc > hook->entry && pc <= hook->patched_address))
				return true;
	}
	return false;
}

bool handover_is_in_call(void *context, pid_t pid, pid_t tid)
{
	struct collector *collector = context;
	const struct client *client = client_find(collector, pid);
	struct installed installed;
	registers now;

	if (!client || !client->memory || !tracee_registers(tid, &now))
		return false;
	vec_for_each (stream, &client->memory->streams)
		if ((*stream)->tid == tid && (*stream)->ring->is_held)
			return false;
	if (walk_meets_own_code(recording_walk(collector->recording),
				recording_stacks(collector->recording),
				&(struct stack_sample){
					client->memory->space, tid,
					.registers = {REGISTER_PC(&now), REGISTER_SP(&now),
						      REGISTER_FRAME(&now), REGISTER_SPARE(&now)},
					.thread_is_held = true}))
		return true;
	if (!installed_open(&installed, pid))
		installed_read(&installed, pid, 0);

	bool is_on_way = is_on_way_to_library(&installed, REGISTER_PC(&now));

	installed_close(&installed);
	return is_on_way;
}

void handover_remove_hooks(void *context, pid_t pid)
{
	struct collector *collector = context;
	const struct client *client = client_find(collector, pid);
	struct installed installed;

	if (!installed_open(&installed, pid))
		installed_read(&installed, pid, 0);
	installed_restore_stopped_code(&installed);
	installed_close(&installed);
	if (!client || !client->memory)
		return;
	if (client->memory->python_file)
		client_report_partly_seen(
			collector, client,
			"from its seccomp filter on it is recorded with BPF, which "
			"sees neither Python's frames nor its small objects");
	inspection_expect_notes(collector->recording, client->memory->pid, false);
	client->memory->area->plan_size = 0;
	vec_for_each (stream, &client->memory->streams) {
		(*stream)->ring->verdict = VERDICT_LEAVE;
		stream_release(*stream);
	}
}
