#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "record/heapscan/inspection.h"
#include "sources/preload/collector.h"

void stream_end_move(struct collector *collector, struct stream *stream, struct trace_event *event)
{
	if (stream->move)
		recording_end_move(collector->recording, stream->memory->space,
				   TAKE_PTR(stream->move), event);
	else if (event)
		recording_event(collector->recording, stream->memory->space, event);
}

static struct code_point *point_of(struct collector *collector, const struct stream *stream,
				   uint64_t frame)
{
	return space_place(stream->memory->space, stream->tid,
			   recording_stacks(collector->recording)->batch,
			   frame & ~FRAME_INTERRUPTED, !(frame & FRAME_INTERRUPTED));
}

// Sets `*is_generated` if a frame is in generated code.
static uint32_t intern_frames(struct collector *collector, struct stream *stream,
			      const uint64_t *frames, size_t count, bool is_cut, bool *is_generated)
{
	struct recording *recording = collector->recording;
	size_t native = 0, known = 0;
	struct walk *walk = recording_walk(recording);
	__typeof__(walk->points) *points = &walk->points;

	while (native < count && !(frames[native] & FRAME_PYTHON))
		native++;
	vec_reserve(points, count);
	while (known < MIN(native, walk->max_frames) &&
	       (points->items[known] = point_of(collector, stream, frames[known])))
		*is_generated |= !points->items[known++]->file;

	point_list stack = {points->items, known};

	if (native < count) {
		python_merge_frames(collector, stream->memory, points->items, known,
				    frames + native, count - native, &collector->merged_points);
		stack = collector->merged_points;
	}
	return stacks_intern(recording_stacks(recording), stream->memory->space, stream->tid,
			     stack.items, stack.count, known < native || is_cut);
}

static size_t jit_version(struct collector *collector, const struct stream *stream)
{
	return space_jit_version(stream->memory->space, stream->tid,
				 recording_stacks(collector->recording)->batch);
}

// A thread's new stack mostly has the outer frames of its last new one, whose ids are known. False
// if a frame is not in a file's code.
static bool extend_last_stack(struct collector *collector, struct stream *stream,
			      const uint64_t *frames, size_t count, bool is_cut, uint32_t *id)
{
	struct stacks *stacks = recording_stacks(collector->recording);
	__typeof__(stream->last_stack) *last = &stream->last_stack;
	size_t depth = 0;

	if (count > recording_walk(collector->recording)->max_frames)
		return false;
	if (TAKE(stream->last_was_cut, is_cut) != is_cut)
		last->count = 0;
	while (depth < MIN(count, last->count) &&
	       last->items[depth].frame == frames[count - 1 - depth])
		depth++;
	*id = depth ? last->items[depth - 1].stack : is_cut ? TRACE_STACK_CUT : TRACE_STACK_ROOT;
	for (last->count = depth; depth < count; depth++) {
		uint64_t frame = frames[count - 1 - depth];
		struct code_point *point =
			frame & FRAME_PYTHON ? NULL : point_of(collector, stream, frame);

		if (!point || !point->file)
			return false;
		*id = stacks_extend(stacks, *id, stacks_locate(stacks, point));
		vec_push(last, {frame, *id});
	}
	return true;
}

static uint32_t define_stack(struct collector *collector, struct stream *stream, uint64_t hash,
			     const struct message *message, size_t length)
{
	size_t size = length - sizeof(*message), count = size / sizeof(uint64_t);
	bool is_cut = message->flags & MESSAGE_CUT, is_generated = false;
	uint32_t id;

	if (stream->memory->python_file ||
	    !extend_last_stack(collector, stream, message->payload, count, is_cut, &id))
		id = intern_frames(collector, stream, message->payload, count, is_cut,
				   &is_generated);
	if (!is_generated) {
		map_slot(&stream->memory->stacks, hash)->value = id;
		return id;
	}

	struct generated_stack *stack = xmalloc(sizeof(*stack) + size);

	*stack = (struct generated_stack){jit_version(collector, stream), id, is_cut, count};
	memcpy(stack->frames, message->payload, size);
	map_slot(&stream->memory->generated_stacks, hash)->pointer = stack;
	return id;
}

static __attribute__((noinline)) uint32_t work_out_stack(struct collector *collector,
							 struct stream *stream, uint64_t hash,
							 const struct message *message,
							 size_t length)
{
	struct generated_stack *stack = map_pointer(&stream->memory->generated_stacks, hash);

	if (!stack)
		return length >= sizeof(*message) && message->flags & MESSAGE_HAS_FRAMES
			       ? define_stack(collector, stream, hash, message, length)
			       : TRACE_STACK_CUT;

	size_t version = jit_version(collector, stream);

	if (TAKE(stack->jit_version, version) != version)
		stack->id = intern_frames(collector, stream, stack->frames, stack->count,
					  stack->is_cut, &(bool){false});
	return stack->id;
}

static uint32_t stack_of(struct collector *collector, struct stream *stream,
			 const struct message *message, size_t length)
{
	uint64_t hash = message->stack;

	if (!hash)
		return TRACE_STACK_ROOT;

	const struct map_slot *known = map_find(&stream->memory->stacks, hash);

	return known ? (uint32_t)known->value
		     : work_out_stack(collector, stream, hash, message, length);
}

// Probes report every free, so after a takeover the recorder must know which blocks were sampled.
static void remember_sample(struct space *space, const struct trace_event *event)
{
	uint64_t old = event->type == TRACE_FREE ? event->addr : event->old_addr;

	if (old)
		map_remove(&space->sampled_blocks, old);
	if (event->addr && event->type != TRACE_FREE)
		map_slot(&space->sampled_blocks, event->addr);
}

static void handle_heap_message(struct collector *collector, struct stream *stream,
				const struct message *message, enum message_kind kind,
				size_t length)
{
	struct recording *recording = collector->recording;
	struct trace_event event = {
		.type = TRACE_FREE,
		.pid = (uint32_t)stream->client->pid,
		.tid = (uint32_t)stream->tid,
		.fn = recording_function_id(recording, message->function),
		.time_ns = message->time_ns,
		.addr = message->address,
	};

	if (kind == MESSAGE_HEAP_CALL) {
		recording_heap_call(recording, stream->memory->space, message->function, event);
		return;
	}
	if (kind == MESSAGE_MOVE_BEGIN) {
		stream_end_move(collector, stream, NULL);
		stream->move = recording_begin_move(recording, stream->memory->space, &event);
		return;
	}
	if (kind != MESSAGE_FREE) {
		unsigned int thinning = message->flags >> MESSAGE_THINNING_SHIFT;

		event.type = kind == MESSAGE_ALLOC     ? TRACE_ALLOC
			     : kind == MESSAGE_REALLOC ? TRACE_REALLOC
						       : TRACE_FAILED;
		event.size = message->size;
		event.old_addr = kind == MESSAGE_REALLOC ? message->other : 0;
		event.stack = stack_of(collector, stream, message, length);
		if (thinning)
			event.sample_bytes = (uint32_t)thinned_interval(
				recording_options(recording)->sample_bytes, thinning);
	}
	if (collector->remembers_samples)
		remember_sample(stream->memory->space, &event);
	if (message->function >= FIRST_POOL_FUNCTION)
		python_describe_pool_event(collector, message->function, &event);
	stream_end_move(collector, stream, &event);
	if (stream->next_heap || !stream->memory->space->needs_no_heaps)
		recording_place_block(recording, stream->memory->space, &event, message->function,
				      TAKE(stream->next_heap, 0));
}

static struct client *adopt_guest(struct collector *collector, struct memory *memory, pid_t pid,
				  uint64_t time_ns)
{
	struct client *guest = client_find(collector, pid);

	if (guest)
		return guest->memory == memory ? guest : NULL;
	if (!client_may_be_child(collector, pid, client_find(collector, memory->pid)))
		return NULL;
	guest = client_add(collector, pid, memory->pid, true, time_ns);
	guest->memory = memory;
	memory->users++;
	return guest;
}

// Only the library knows where it has mapped its file.
static void declare_own_memory(struct collector *collector, const struct stream *stream)
{
	const struct memory *memory = stream->memory;
	uint64_t ring = (uintptr_t)stream->ring->bytes -
			(uint64_t)(stream->bytes - (uint8_t *)stream->ring);
	uint64_t area = memory->area->address;

	inspection_exclude(collector->recording, memory->pid, ring, ring + stream->size);
	if (stream == memory->streams.items[0])
		inspection_exclude(collector->recording, memory->pid, area, area + AREA_SIZE);
}

static void change_owner(struct collector *collector, struct stream *stream,
			 const struct message *message)
{
	struct memory *memory = stream->memory;
	pid_t tid = (pid_t)message->address, pid = (pid_t)message->size;
	bool is_guest = pid != memory->own_pid;

	if (!TAKE(stream->has_had_owner, true))
		declare_own_memory(collector, stream);
	stream->own_pid = pid;
	if (memory->own_pid != memory->pid) {
		tid = client_translate_id(memory->pid, tid, is_guest) ?: memory->pid;
		pid = is_guest ? tid : memory->pid;
	}
	stream_end_move(collector, stream, NULL);
	// /proc is read through this id, so it must not be a stranger's.
	bool is_foreign = tid <= 0 || (syscall(SYS_tgkill, pid, tid, 0) && errno == ESRCH &&
				       (!kill(tid, 0) || errno != ESRCH));

	stream->tid = is_foreign ? pid : tid;
	stream->client = pid > 0 ? adopt_guest(collector, memory, pid, message->time_ns) : NULL;
}

// Returns whether it may.
static bool let_library_guess(struct code_file *file, uint64_t address)
{
	if (module_has_only_eh_frame(file->module))
		file->guessing = module_keeps_frame_pointers(file->module, address)
					 ? GUESS_FRAME_POINTER
					 : GUESS_FROM_CODE;
	return file->guessing;
}

static void answer_rule(struct collector *collector, struct stream *stream, uint64_t frame)
{
	struct memory *memory = stream->memory;
	struct stacks *stacks = recording_stacks(collector->recording);

	stacks->batch++;

	struct code_point *point = point_of(collector, stream, frame);
	bool has_news = memory->published_mappings != memory->space->mappings.count;

	if (point && !point->has_rule)
		code_point_find_rule(point, !(frame & FRAME_INTERRUPTED));
	if (point && point->file && (point->rule.guessed || point->rule.kind == RULE_FRAME_POINTER))
		has_news |= let_library_guess(point->file, point->address);
	stream->ring->answer = point ? point->rule : (struct unwind_rule){.kind = RULE_NONE};
	// The names are opened now, while the process is sure to be there.
	if (point && !point->file)
		space_jit_symbol(memory->space, stream->tid, stacks->batch, point->address);
	if (has_news)
		memory_publish_modules(memory, stream->tid);
}

static size_t arguments_size(const struct message *message, size_t length)
{
	return MIN((size_t)message->function, length - sizeof(*message));
}

// The child's own hello may have come first, and it may even have ended since.
static void note_child(struct collector *collector, const struct stream *stream,
		       const struct message *message)
{
	pid_t pid = (pid_t)message->address;
	const struct map_slot *death = pid > 0 ? map_find(&collector->deaths, (uint64_t)pid) : NULL;

	if (pid > 0 && stream->memory->own_pid == stream->memory->pid &&
	    !client_is_traced(collector, stream->client) && !client_find(collector, pid) &&
	    !(death && death->value > message->other) &&
	    client_may_be_child(collector, pid, stream->client))
		client_add(collector, pid, stream->client->pid, false, message->time_ns)
			->owes_hello = true;
}

// The thread waits meanwhile, so that /proc still describes its process.
static void note_ending(struct collector *collector, const struct stream *stream,
			uint64_t signal_context)
{
	const struct record_options *options = recording_options(collector->recording);
	struct client *client = stream->client;

	if (client->pid != stream->memory->pid || client->has_ended ||
	    client_is_traced(collector, client))
		return;
	recording_describe(collector->recording, client->pid, stream->tid);
	if (!options_scan_heap(options) && !options->resident)
		return;
	__atomic_store_n(&stream->ring->is_held, true, __ATOMIC_SEQ_CST);
	client->ending = (struct ending){stream->tid, signal_context};
	vec_push(&collector->exiting, client->pid);
}

static void note_turn(struct collector *collector, const struct stream *stream, uint64_t kind)
{
	if (kind >= HEAP_TURNS || stream->client->pid != stream->memory->pid)
		return;
	__atomic_store_n(&stream->ring->is_held, true, __ATOMIC_SEQ_CST);
	vec_push(&collector->turns, {stream->client->pid, stream->tid, (enum heap_turn)kind});
}

static void handle_lifecycle(struct collector *collector, struct stream *stream,
			     const struct message *message, enum message_kind kind, size_t length)
{
	struct client *client = stream->client;

	collector_expect_more(collector);
	if (kind == MESSAGE_CHILD) {
		note_child(collector, stream, message);
	} else if (kind == MESSAGE_EXEC) {
		// Only an exec does not wait for /proc to be read.
		footprint_note_usage(collector->recording, client->pid, message->size, false);
		client_expect_hello(client, (const char *)message->payload,
				    arguments_size(message, length), message->address);
		inspection_expect_exec(collector->recording, client->pid, true);
		handover_at_exec(collector, stream, message->address);
	} else if (kind == MESSAGE_EXEC_FAILED) {
		free(TAKE_PTR(client->pending_arguments));
		inspection_expect_exec(collector->recording, client->pid, false);
		handover_at_failed_exec(collector, stream);
	} else {
		note_ending(collector, stream, kind == MESSAGE_DYING ? message->address : 0);
	}
	if (kind == MESSAGE_EXIT && client->status == WAIT_STATUS_UNKNOWN)
		client->status = W_EXITCODE((int)(message->address & 0xff), 0);
}

static void follow_loader(struct collector *collector, struct stream *stream)
{
	memory_refresh(stream->memory, stream->tid);
	vec_for_each (other, &stream->memory->streams)
		(*other)->last_stack.count = 0; // other code may lie at its addresses now
	python_publish(collector, stream->memory);
	if (!planner_write_plan(collector, stream->memory, stream->tid))
		planner_review(collector, stream->client, stream);
}

bool message_handle(struct collector *collector, struct stream *stream,
		    const struct message *message, size_t length)
{
	static const uint8_t shortest[MESSAGE_KINDS] = {
		[MESSAGE_ALLOC] = MESSAGE_UP_TO(stack),   [MESSAGE_REALLOC] = MESSAGE_UP_TO(other),
		[MESSAGE_FAILED] = MESSAGE_UP_TO(stack),  [MESSAGE_OWNER] = MESSAGE_UP_TO(size),
		[MESSAGE_CHILD] = sizeof(*message),       [MESSAGE_EXEC] = sizeof(*message),
		[MESSAGE_EXEC_FAILED] = sizeof(*message), [MESSAGE_EXIT] = sizeof(*message),
		[MESSAGE_CODE] = sizeof(*message),        [MESSAGE_DYING] = sizeof(*message),
		[MESSAGE_NOTE] = MESSAGE_UP_TO(size),
	};
	enum message_kind kind = __atomic_load_n(&message->kind, __ATOMIC_RELAXED);

	if (kind >= MESSAGE_KINDS || length < shortest[kind] ||
	    (!stream->client && kind != MESSAGE_OWNER)) {
		lifecycle_lost(collector->recording, 1, RING_OVERWRITTEN);
	} else if (kind <= MESSAGE_FAILED || kind == MESSAGE_HEAP_CALL) {
		handle_heap_message(collector, stream, message, kind, length);
		return false;
	} else if (kind == MESSAGE_IN_HEAP) {
		stream->next_heap = message->address;
		return false;
	} else if (kind == MESSAGE_MOVE_FAILED) {
		stream_end_move(collector, stream, NULL);
	} else if (kind == MESSAGE_CODE) {
		python_add_piece(stream->memory, message, length);
		return false;
	} else if (kind == MESSAGE_NOTE) {
		recording_note(collector->recording, stream->client->pid, message->function,
			       message->address, message->size);
		return false;
	} else if (kind == MESSAGE_OWNER) {
		change_owner(collector, stream, message);
		if (stream->client && length >= MESSAGE_UP_TO(other))
			footprint_note_earlier_usage(collector->recording, stream->client->pid,
						     message->stack, message->other);
	} else if (kind == MESSAGE_RULE) {
		answer_rule(collector, stream, message->address);
	} else if (kind == MESSAGE_LOADED) {
		follow_loader(collector, stream);
	} else if (kind == MESSAGE_INSTALLED) {
		if (message->address)
			planner_help_library(collector, stream->memory);
		planner_review(collector, stream->client, stream);
	} else if (kind == MESSAGE_SANDBOXED) {
		handover_at_filter(collector, stream, message->address);
	} else if (kind == MESSAGE_YIELDING) {
		stream->ring->is_held = stream->memory->is_yielding;
	} else if (kind == MESSAGE_TURN) {
		note_turn(collector, stream, message->address);
	} else if (kind == MESSAGE_PTRACE) {
		handover_at_ptrace(collector, stream, (pid_t)message->address);
	} else if (kind >= MESSAGE_CHILD) {
		handle_lifecycle(collector, stream, message, kind, length);
	}
	return true;
}
