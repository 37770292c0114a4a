// The recorder's half of --python: tells the library of the interpreter, and puts the Python frames
// that it sends in their places among the native ones.
//
// No profile or trace function is set. A thread sends each code object's name, file and line table
// once. Each group of Python frames goes before the call of the interpreter's loop that runs it.
#include <string.h>

#include "sources/preload/collector.h"
#include "util/log.h"

static void find_loader(const struct space *space, struct python_layout *layout)
{
	vec_for_each (mapping, &space->mappings)
		if (mapping->file &&
		    !strncmp(elf_file_soname(module_file(mapping->file->module)), "ld-linux", 8)) {
			layout->loader_start = mapping->start;
			layout->loader_size = mapping->end - mapping->start;
		}
}

static void describe(struct collector *collector, struct memory *memory,
		     const struct interpreter *interpreter, uint64_t bias)
{
	const struct record_options *options = recording_options(collector->recording);
	struct python_layout layout = interpreter->layout, *shared = &memory->area->python;

	layout.is_initialized += bias;
	layout.this_thread_state += bias;
	layout.running_thread_state += layout.running_thread_state ? bias : 0;
	layout.newest_interpreter += bias;
	layout.main_interpreter += bias;
	layout.get_allocator += bias;
	layout.set_allocator += bias;
	layout.allocator_name += layout.allocator_name ? bias : 0;
	layout.pool_interval =
		collector_estimates_pool(collector) ? PYTHON_POOL_INTERVAL : options->sample_bytes;
	layout.free_lists.runtime += bias;
	for (size_t type = 0; type < PYTHON_RECYCLED_TYPES; type++)
		layout.free_lists.types[type] += layout.free_lists.types[type] ? bias : 0;
	if (interpreter->has_state_in_tls)
		find_loader(memory->space, &layout);
	layout.code_type = 0;
	*shared = layout;
	// The library takes this for the sign that the rest is there.
	__atomic_store_n(&shared->code_type, interpreter->layout.code_type + bias,
			 __ATOMIC_RELEASE);
	memory->python_codes.line_format = interpreter->line_format;
}

void python_publish(struct collector *collector, struct memory *memory)
{
	const struct mapping *found = NULL;
	const char *problem = NULL;

	if (!recording_options(collector->recording)->python)
		return;
	vec_for_each (mapping, &memory->space->mappings) {
		const struct interpreter *interpreter =
			mapping->file ? planner_interpreter_of(collector, mapping->file) : NULL;

		if (!interpreter || !interpreter->is_present)
			continue;
		collector->saw_python = true;
		if (interpreter->problem)
			problem = interpreter->problem;
		else if (found && found->file != mapping->file)
			problem = "it has a second interpreter, and only the first is read";
		if (!interpreter->problem && (!found || mapping->file == memory->python_file))
			found = mapping;
	}
	memory->has_python |= found || problem;
	if (problem && !memory->shortfall)
		memory->shortfall = xasprintf(
			"Python's frames and small objects are not recorded: %s", problem);
	if (TAKE(memory->python_file, found ? found->file : NULL) == memory->python_file)
		return;
	__atomic_store_n(&memory->area->python.code_type, 0, __ATOMIC_SEQ_CST);
	if (found)
		describe(collector, memory, planner_interpreter_of(collector, found->file),
			 found->bias);
}

// The threads are made to describe again the codes that they go on to use. A message that is under
// way may still name one of the others, so those stay until the next time.
void python_forget_codes(struct collector *collector, struct memory *memory)
{
	if (!memory->has_python)
		return;
	for (size_t i = 0; i < memory->streams.count; i++) {
		struct ring_layout layout = ring_layout_of(collector_max_frames(collector),
							   memory->streams.items[i]->size_class);
		uint64_t *words = (uint64_t *)memory->streams.items[i]->ring;

		for (size_t at = layout.sent_offset / 8; at < layout.frames_offset / 8; at++)
			__atomic_store_n(&words[at], 0, __ATOMIC_RELAXED);
	}
	python_codes_forget_old(&memory->python_codes);
}

void python_warn_if_absent(const struct collector *collector)
{
	if (recording_options(collector->recording)->python && !collector->saw_python)
		log_warning("--python found no CPython in any process; if one is linked into the "
			    "program, "
			    "link that with -rdynamic");
}

// Appends the group of Python frames at `*next`. The first of them gets no line if `lacks_line`.
static void add_group(struct collector *collector, struct memory *memory, const uint64_t **next,
		      const uint64_t *end, bool lacks_line, point_list *points)
{
	for (bool is_entry = false; !is_entry && *next < end; ++*next) {
		uint64_t frame = **next | (TAKE(lacks_line, false) ? (uint64_t)PYTHON_NO_POSITION
									     << PYTHON_CODE_ID_BITS
								   : 0);
		struct code_point *point = python_codes_point(
			&memory->python_codes, recording_stacks(collector->recording), frame);

		if (point)
			vec_push(points, point);
		is_entry = frame & FRAME_PYTHON_ENTRY;
	}
}

static bool is_loop(const struct memory *memory, const struct interpreter *interpreter,
		    const struct code_point *point)
{
	return interpreter && point->file == memory->python_file &&
	       interpreter_is_loop(interpreter, point->address);
}

// Code from Python's own JIT is called by the interpreter and calls back into it. So do the
// trampolines of -X perf, but what they call is the loop.
static bool is_compiled(const struct memory *memory, const struct interpreter *interpreter,
			struct code_point *const *native, size_t count, size_t i)
{
	return interpreter && interpreter->has_jit && i && !native[i]->file &&
	       native[i - 1]->file == memory->python_file &&
	       !is_loop(memory, interpreter, native[i - 1]) &&
	       (i + 1 == count || native[i + 1]->file == memory->python_file);
}

// Each call of the interpreter's loop runs one group. Compiled code runs the group of the loop that
// called it, and the unwinder may miss that loop. Groups that are left over, as when the native
// stack was cut, go outermost.
void python_merge_frames(struct collector *collector, struct memory *memory,
			 struct code_point *const *native, size_t native_count,
			 const uint64_t *frames, size_t frame_count, point_list *points)
{
	const struct interpreter *interpreter =
		memory->python_file ? planner_interpreter_of(collector, memory->python_file) : NULL;
	const uint64_t *innermost = frames, *end = frames + frame_count;
	bool is_in_jit = false;

	points->count = 0;
	for (size_t i = 0; i < native_count; i++) {
		bool was_compiled =
			TAKE(is_in_jit, is_compiled(memory, interpreter, native, native_count, i));
		// Compiled code stores its position only before a call that may run more Python.
		bool lacks_line = is_in_jit && frames == innermost;

		if (lacks_line)
			lifecycle_partly_seen(collector->recording, memory->pid, "Python",
					      "its JIT does not keep track of lines, so blocks "
					      "from compiled code have "
					      "only their function; set PYTHON_JIT=0 to get lines");
		if (is_in_jit || (!was_compiled && is_loop(memory, interpreter, native[i])))
			add_group(collector, memory, &frames, end, lacks_line, points);
		vec_push(points, native[i]);
	}
	while (frames < end)
		add_group(collector, memory, &frames, end, false, points);
}

void python_add_piece(struct memory *memory, const struct message *message, size_t length)
{
	python_codes_add(&memory->python_codes,
			 &(struct python_piece){
				 .id = message->address,
				 .part = message->flags & 0xf,
				 .offset = message->size,
				 .first_line = (uint32_t)message->other,
				 .width = message->flags >> 4,
				 .bytes = (const uint8_t *)message->payload,
				 .size = MIN(message->function, length - sizeof(*message)),
			 });
}

void python_describe_pool_event(struct collector *collector, uint16_t function,
				struct trace_event *event)
{
	static const char *const names[POOL_FUNCTIONS] = {"PyObject_Malloc", "PyObject_Calloc",
							  "PyObject_Realloc", "PyObject_Free"};
	size_t index = (size_t)(function - FIRST_POOL_FUNCTION) % POOL_FUNCTIONS;

	if (!collector->pool_function_ids[index])
		collector->pool_function_ids[index] =
			recording_string(collector->recording, names[index]);
	event->fn = collector->pool_function_ids[index];
	if (collector_estimates_pool(collector))
		event->sample_bytes = PYTHON_POOL_INTERVAL;
}
