// SOURCES: sources/preload/merge.c sources/preload/messages.c
//
// A program can write anything to its rings. The input is two rings' heads and then their bytes.
// Everything beyond the reading of them is a stand-in that checks what it is handed.
#include <string.h>

#include "fuzz.h"
#include "record/heapscan/inspection.h"
#include "sources/preload/collector.h"

enum {
	RINGS = 2,
	CAPACITY = 512,
	MAX_FRAMES = 16
};

static struct client own, guest;
static struct stacks stacks;
static struct walk walk = {.max_frames = MAX_FRAMES};
static struct code_point point;
static int open_moves;

#define DOES_NOTHING(type, name, ...)                                                              \
	type name(__VA_ARGS__)                                                                     \
	{                                                                                          \
		return (type)0;                                                                    \
	}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-inconsistent-declaration-parameter-name)
DOES_NOTHING(void, lifecycle_lost, struct recording *r, uint64_t count, const char *cause)
DOES_NOTHING(void, recording_describe, struct recording *r, pid_t pid, pid_t tid)
DOES_NOTHING(void, trace_writer_expect, struct trace_writer *writer, uint64_t addr)
DOES_NOTHING(uint32_t, recording_function_id, struct recording *r, size_t entry_point)
DOES_NOTHING(void, inspection_exclude, struct recording *r, pid_t pid, uint64_t start, uint64_t end)
DOES_NOTHING(void, inspection_expect_exec, struct recording *r, pid_t pid, bool is_under_way)
DOES_NOTHING(void, recording_note, struct recording *r, pid_t pid, enum note_kind kind,
	     uint64_t address, uint64_t size)
DOES_NOTHING(void, recording_place_block, struct recording *r, struct space *space,
	     const struct trace_event *event, size_t entry_point, uint64_t heap)
DOES_NOTHING(void, recording_heap_call, struct recording *r, struct space *space,
	     size_t entry_point, struct trace_event call)
DOES_NOTHING(void, footprint_note_usage, struct recording *r, pid_t pid, uint64_t bytes,
	     bool covers_children)
DOES_NOTHING(void, footprint_note_earlier_usage, struct recording *r, pid_t pid, uint64_t bytes,
	     uint64_t shared)
DOES_NOTHING(void, memory_map_new_rings, struct collector *c, struct memory *memory)
DOES_NOTHING(void, memory_report_losses, struct collector *c, struct memory *memory)
DOES_NOTHING(void, code_point_find_rule, struct code_point *p, bool is_return_address)
DOES_NOTHING(bool, module_has_only_eh_frame, struct module *module)
DOES_NOTHING(uint32_t, stacks_locate, struct stacks *s, struct code_point *p)
DOES_NOTHING(uint32_t, stacks_extend, struct stacks *s, uint32_t caller, uint32_t location)
DOES_NOTHING(bool, module_keeps_frame_pointers, struct module *module, uint64_t address)
DOES_NOTHING(void, memory_refresh, struct memory *memory, pid_t tid)
DOES_NOTHING(void, memory_publish_modules, struct memory *memory, pid_t tid)
DOES_NOTHING(bool, planner_write_plan, struct collector *c, struct memory *memory, pid_t tid)
DOES_NOTHING(void, planner_help_library, struct collector *c, struct memory *memory)
DOES_NOTHING(void, python_publish, struct collector *c, struct memory *memory)
DOES_NOTHING(void, python_add_piece, struct memory *memory, const struct message *m, size_t length)
DOES_NOTHING(void, python_describe_pool_event, struct collector *c, uint16_t f,
	     struct trace_event *e)
DOES_NOTHING(void, python_merge_frames, struct collector *c, struct memory *m,
	     struct code_point *const *n, size_t count, const uint64_t *frames, size_t frame_count,
	     point_list *points)
DOES_NOTHING(void, planner_review, struct collector *c, struct client *client,
	     const struct stream *s)
DOES_NOTHING(void, handover_at_exec, struct collector *c, const struct stream *s,
	     enum exec_obstacle o)
DOES_NOTHING(void, handover_at_failed_exec, struct collector *c, const struct stream *s)
DOES_NOTHING(void, handover_at_filter, struct collector *c, const struct stream *s, uint64_t filter)
DOES_NOTHING(void, handover_at_ptrace, struct collector *c, const struct stream *s, pid_t target)
DOES_NOTHING(struct live_process *, process_find, const struct recording *r, pid_t pid)
DOES_NOTHING(void, client_remove, struct collector *c, struct client *client)
DOES_NOTHING(void, client_report_unseen, struct collector *c, struct client *p, const char *why)
DOES_NOTHING(size_t, space_jit_version, struct space *s, pid_t tid, uint64_t batch)
DOES_NOTHING(pid_t, client_translate_id, pid_t pid, pid_t own_id, bool is_child)
DOES_NOTHING(struct live_process *, process_next_with, const struct recording *r,
	     enum process_part part, const struct live_process *previous)
DOES_NOTHING(struct jit_symbol *, space_jit_symbol, struct space *s, pid_t tid, uint64_t batch,
	     uint64_t address)

const struct record_options *recording_options(const struct recording *r)
{
	static const struct record_options options = {.leak_check = true};

	return &options;
}

struct stacks *recording_stacks(struct recording *r)
{
	return &stacks;
}

static void expect_free(void *context, uint64_t address)
{
}

const struct recording_observer *recording_observer(const struct recording *r)
{
	static const struct recording_observer observer = {.expect_free = expect_free};

	return &observer;
}

struct walk *recording_walk(struct recording *r)
{
	return &walk;
}

void recording_event(struct recording *r, const struct space *space, struct trace_event *event)
{
	REQUIRE(event->pid == (uint32_t)own.pid || event->pid == (uint32_t)guest.pid);
}

struct move *recording_begin_move(struct recording *r, const struct space *space,
				  const struct trace_event *release)
{
	REQUIRE(++open_moves <= RINGS);
	return (struct move *)&open_moves;
}

void recording_end_move(struct recording *r, const struct space *space, struct move *move,
			struct trace_event *event)
{
	REQUIRE(open_moves--);
}

struct code_point *space_find_point(struct space *s, pid_t tid, uint64_t batch, uint64_t pc,
				    bool is_return_address)
{
	return pc % 8 ? &point : NULL;
}

uint32_t stacks_intern(struct stacks *s, struct space *space, pid_t tid,
		       struct code_point *const *points, size_t count, bool cut)
{
	REQUIRE(count <= MAX_FRAMES);
	for (size_t i = 0; i < count; i++)
		REQUIRE(points[i] == &point);
	return (uint32_t)count;
}

struct client *client_find(const struct collector *c, pid_t pid)
{
	return pid == own.pid ? &own : pid && pid == guest.pid ? &guest : NULL;
}

bool client_may_be_child(const struct collector *c, pid_t pid, const struct client *parent)
{
	return !guest.pid && pid == own.pid + 1;
}

struct client *client_add(struct collector *c, pid_t pid, pid_t parent, bool shares_memory,
			  uint64_t time_ns)
{
	REQUIRE(pid == own.pid + 1);
	guest = (struct client){pid};
	return &guest;
}

void client_expect_hello(struct client *client, const char *arguments, size_t size,
			 enum exec_obstacle obstacle)
{
	static char copy[CAPACITY];

	REQUIRE(size <= CAPACITY);
	memcpy(copy, arguments, size);
}
// NOLINTEND(misc-unused-parameters, readability-inconsistent-declaration-parameter-name)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct shared_area area;
	struct space space = {0};
	// In another pid namespace, so that no id from the input is ever asked about.
	struct memory memory = {&area, &space, .users = 1, .own_pid = 7, .pid = getpid()};
	struct collector collector = {.sources = &(struct heap_sources){0},
				      .round_ns = 1000,
				      .doorbell.control = &(struct control){0}};
	struct ring rings[RINGS] = {0};
	struct stream streams[RINGS];
	uint16_t heads[RINGS] = {0};
	size_t at = MIN(size, sizeof(heads));

	memcpy(heads, data, at);
	own = (struct client){memory.pid, .memory = &memory};
	guest = (struct client){0};
	vec_push(&collector.memories, &memory);
	for (int i = 0; i < RINGS; i++) {
		size_t length = MIN(size - at, CAPACITY);

		streams[i] =
			(struct stream){&rings[i], memcpy(xcalloc(1, CAPACITY), data + at, length),
					CAPACITY, CAPACITY, &memory};
		at += length;
		vec_push(&memory.streams, &streams[i]);
	}
	// The second round goes on past the rings' ends.
	for (int round = 0; round < 2; round++, collector.round_ns += NS_PER_SECOND) {
		for (int i = 0; i < RINGS; i++)
			rings[i].head += heads[i];
		REQUIRE(merge_rings(&collector) <= RINGS * CAPACITY / MESSAGE_UP_TO(address));
	}
	for (int i = 0; i < RINGS; i++) {
		stream_end_move(&collector, &streams[i], NULL);
		free((void *)streams[i].bytes);
		vec_free(&streams[i].last_stack);
	}
	REQUIRE(!open_moves);
	vec_free(&memory.streams);
	map_free(&memory.stacks);
	map_for_each (slot, &memory.generated_stacks)
		free(slot->pointer);
	map_free(&memory.generated_stacks);
	vec_free(&collector.memories);
	vec_free(&collector.heap);
	vec_free(&collector.exiting);
	vec_free(&collector.turns);
	return 0;
}
