#include "mutations.h"

#define MIB (1 << 20)

// Defines a mutation that adds its argument to a field of the events that have it.
#define ADDS(function, field, condition)                                                           \
	static bool function(struct event *event, int64_t change)                                  \
	{                                                                                          \
		event->field += (uint64_t)change;                                                  \
		return condition;                                                                  \
	}

ADDS(add_to_pid, pid, true)
ADDS(add_to_tid, tid,
     event->type != EVENT_RSS && event->type != EVENT_RMAP && event->type != EVENT_REGION)
ADDS(add_to_time, time_ns, true)
ADDS(add_to_address, addr, event_is_call(event))
ADDS(add_to_old_address, old_addr, event_is_call(event))
ADDS(add_to_size, size, event_is_call(event) && event->type != EVENT_FREE)
ADDS(add_to_parent, parent_pid, event->type == EVENT_FORK)
ADDS(add_to_status, status, event->type == EVENT_EXIT)

static bool add_to_resident(struct event *event, int64_t member)
{
	event->resident[member] += 4 * (uint64_t)MIB;
	return event->type == EVENT_RSS;
}

static bool zero_time(struct event *event, MAYBE_UNUSED int64_t argument)
{
	event->time_ns = 0;
	return true;
}

static bool set_type(struct event *event, int64_t type)
{
	return TAKE(event->type, (enum event_type)type) != type;
}

static bool set_function(struct event *event, int64_t index)
{
	static const char *const names[] = {"",        "banana", "malloc", "calloc",
					    "realloc", "free",   "mmap",   "operator new"};

	return !same(TAKE(event->fn, names[index]), names[index]) && event_is_call(event);
}

static bool flip_truncated(struct event *event, MAYBE_UNUSED int64_t argument)
{
	event->truncated ^= true;
	return event->frame_count && !event_is_from_marker(event);
}

static bool drop_frames(struct event *event, int64_t left)
{
	bool applies = event->frame_count > (size_t)left && !event_is_from_marker(event);

	event->frame_count = left ? MIN(event->frame_count, (size_t)left) : 0;
	return applies;
}

static bool flip_sharing(struct event *event, MAYBE_UNUSED int64_t argument)
{
	event->shares_memory ^= true;
	return event->type == EVENT_FORK;
}

static bool set_program(struct event *event, int64_t is_empty)
{
	event->program = is_empty ? "" : "/bin/banana";
	return event->type == EVENT_EXEC;
}

static bool drop_arguments(struct event *event, MAYBE_UNUSED int64_t argument)
{
	const char *program_alone = text("%s\t", event->program);

	return event->type == EVENT_EXEC &&
	       !same(TAKE(event->command, program_alone), program_alone);
}

static bool change_command(struct event *event, int64_t index)
{
	static const char *const before[] = {"/banana", "", ""}, *const after[] = {"", "banana\t",
										   "\t"};

	if (event->type != EVENT_EXEC)
		return false;
	event->command = text("%s%s%s", before[index], event->command, after[index]);
	return true;
}

// Moves the modules whose names match, and keeps the names.
static bool move_modules(struct event *event, int64_t index)
{
	static const char *const globs[] = {"*", "libc.so*"};
	struct frame *frames = forever(xcalloc(event->frame_count + 1, sizeof(*frames)));
	bool any = false;

	for (size_t i = 0; i < event->frame_count; i++) {
		const char *name = path_name(event->frames[i].module);

		frames[i] = event->frames[i];
		if (*name && text_matches(globs[index], name)) {
			frames[i].module = text("/banana/%s", name);
			any = true;
		}
	}
	event->frames = frames;
	return any;
}

static bool set_name(struct event *event, MAYBE_UNUSED int64_t argument)
{
	event->name = "banana";
	return event->type == EVENT_REGION;
}

static bool flip_edge(struct event *event, MAYBE_UNUSED int64_t argument)
{
	event->edge = same(event->edge, "start") ? "stop" : "start";
	return event->type == EVENT_REGION;
}

#define MUTATION(function, argument) {#function " " #argument, function, argument}

const struct mutation mutations[] = {
	MUTATION(add_to_pid, 1 << 23),
	MUTATION(add_to_tid, 1 << 23),
	MUTATION(zero_time, 0),
	MUTATION(add_to_time, 200 * (int64_t)NS_PER_SECOND),
	MUTATION(add_to_time, -200 * (int64_t)NS_PER_SECOND),
	MUTATION(add_to_address, 1),
	MUTATION(add_to_address, -16),
	MUTATION(add_to_address, 4096),
	MUTATION(add_to_old_address, 16),
	MUTATION(add_to_size, 1),
	MUTATION(add_to_size, -1),
	MUTATION(add_to_size, 1LL << 32),
	MUTATION(add_to_parent, 1 << 23),
	MUTATION(add_to_status, 1),
	MUTATION(add_to_resident, MEMBER_ANON),
	MUTATION(add_to_resident, MEMBER_FILE),
	MUTATION(add_to_resident, MEMBER_SHARED),
	MUTATION(set_type, EVENT_ALLOC),
	MUTATION(set_type, EVENT_FREE),
	MUTATION(set_type, EVENT_REALLOC),
	MUTATION(set_type, EVENT_MMAP),
	MUTATION(set_type, EVENT_FORK),
	MUTATION(set_type, EVENT_EXEC),
	MUTATION(set_type, EVENT_EXIT),
	MUTATION(set_function, 0),
	MUTATION(set_function, 1),
	MUTATION(set_function, 2),
	MUTATION(set_function, 3),
	MUTATION(set_function, 4),
	MUTATION(set_function, 5),
	MUTATION(set_function, 6),
	MUTATION(set_function, 7),
	MUTATION(flip_truncated, 0),
	MUTATION(drop_frames, 0),
	MUTATION(drop_frames, 1),
	MUTATION(drop_frames, 3),
	MUTATION(flip_sharing, 0),
	MUTATION(set_program, false),
	MUTATION(set_program, true),
	MUTATION(drop_arguments, 0),
	MUTATION(change_command, 0),
	MUTATION(change_command, 1),
	MUTATION(change_command, 2),
	MUTATION(move_modules, 0),
	MUTATION(move_modules, 1),
	MUTATION(set_name, 0),
	MUTATION(flip_edge, 0),
};

#define SETS(function, field, value)                                                               \
	static size_t function(struct frame *frames, size_t count, size_t at)                      \
	{                                                                                          \
		frames[at].field = value;                                                          \
		return count;                                                                      \
	}

SETS(rename_function, function, "banana")
SETS(forget_function, function, "")
SETS(rename_file, file, "banana.c")
SETS(move_file, file, text("/banana/%s", path_name(frames[at].file)))
SETS(next_line, line, frames[at].line + 1)
SETS(forget_line, line, 0)
SETS(rename_module, module, "libbanana.so")
SETS(forget_module, module, "")
SETS(flip_inlined, inlined, !frames[at].inlined)

static size_t delete_frame(struct frame *frames, size_t count, size_t at)
{
	memmove(frames + at, frames + at + 1, (count - at - 1) * sizeof(*frames));
	return count - 1;
}

static size_t repeat_frame(struct frame *frames, size_t count, size_t at)
{
	memmove(frames + at + 1, frames + at, (count - at) * sizeof(*frames));
	return count + 1;
}

static size_t invent_frame(struct frame *frames, size_t count, size_t at)
{
	repeat_frame(frames, count, at);
	frames[at] = (struct frame){"banana", "", ""};
	return count + 1;
}

static size_t swap_with_caller(struct frame *frames, size_t count, size_t at)
{
	frames[at] = TAKE(frames[at + 1], frames[at]);
	return count;
}

#define FRAME_MUTATION(function) {#function, function}

const struct frame_mutation frame_mutations[] = {
	FRAME_MUTATION(rename_function),  FRAME_MUTATION(forget_function),
	FRAME_MUTATION(rename_file),      FRAME_MUTATION(move_file),
	FRAME_MUTATION(next_line),        FRAME_MUTATION(forget_line),
	FRAME_MUTATION(rename_module),    FRAME_MUTATION(forget_module),
	FRAME_MUTATION(flip_inlined),     FRAME_MUTATION(delete_frame),
	FRAME_MUTATION(repeat_frame),     FRAME_MUTATION(invent_frame),
	FRAME_MUTATION(swap_with_caller),
};

const size_t mutation_count = ARRAY_SIZE(mutations),
	     frame_mutation_count = ARRAY_SIZE(frame_mutations);
