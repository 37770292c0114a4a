// One table says where each version keeps the fields of its frames. From 3.13 the interpreter
// publishes those offsets itself, and the table says only where to find them. For a new version,
// add its row and run `tests/python/run conda-forge=VERSION`.
#include "binary/python/interpreter.h"

#include <string.h>

#include "util/map.h"

#define USE_MALLOC "; set PYTHONMALLOC=malloc to count the objects"

enum {
	FEWEST_JUMPS_TO_A_PART = 8,
	FIRST_WITH_KEYS_SIZE_IN_BITS = 11,
	FIRST_TO_FOLLOW_INTERPRETERS = 12,
	FIRST_WITH_DICT_WATCHERS = 12,
	FIRST_TO_PUBLISH = 13,
	FIRST_WITH_JIT = 13,
	FIRST_WITH_STATE_IN_TLS = 15,
	PUBLISHED_VERSION = 8,
	PUBLISHED_FREE_THREADED = 16,
	// A string with characters beyond ASCII has two more words.
	COMPACT_EXTRA = 16,
};

// From 3.13 an interpreter publishes its offsets at the start of _PyRuntime. A row then says where
// in that table each one is. The columns are the fields of struct python_offsets.
// clang-format off
static const struct version {
	int minor;
	enum line_format line_format;
	struct python_offsets offsets;
	uint8_t linked_free_lists; // see struct python_free_lists
	int8_t free_list_length;
} versions[] = {
	//                thread    frame               code                     string
	{ 9, LINES_3_9,  { 24, -1,  24,  32, 104,   0, 112, 104, 120,  40,   0,  48, 72, PYTHON_ONE_FRAME_A_CALL, true}},
	{10, LINES_3_10, { 24, -1,  24,  32,  96,   0, 112, 104, 120,  40,   0,  48, 72, PYTHON_ONE_FRAME_A_CALL}},
	{11, LINES_3_11, { 56,  8,  48,  32,  56,  68, 128, 112, 136,  72, 184,  48, 72, PYTHON_FLAGGED_ENTRY}, 1, -8},
	{12, LINES_3_11, { 56,  0,   8,   0,  56,  70, 128, 112, 136,  68, 192,  40, 56, PYTHON_SHIM_FRAME},    1, -8},
	{13, LINES_3_11, {184, -1, 232, 240, 248, 264, 296, 280, 304, 312, 344, 560,  0, PYTHON_SHIM_FRAME},    1, -8},
	{14, LINES_3_11, {208, -1, 256, 264, 272, 288, 336, 320, 344, 352, 384, 640,  0, PYTHON_SHIM_FRAME},   39,  8},
	{15, LINES_3_11, {208, -1, 320, 328, 336, 352, 400, 384, 408, 416, 448, 736,  0, PYTHON_SHIM_FRAME},   41,  8},
};
// clang-format on

struct exports {
	struct python_layout *layout;
	uint64_t loop, loop_size;
	bool is_3_9, is_3_10, traces_references;
};

static void note_export(void *context, const struct elf_symbol *symbol)
{
	struct exports *exports = context;
	const char *name = symbol->name;

	if (strncmp(name + (*name == '_'), "Py", 2) != 0)
		return;
	if (!strcmp(name, "_PyEval_EvalFrameDefault")) {
		exports->loop = symbol->address;
		exports->loop_size = symbol->size;
	} else if (!strcmp(name, "Py_IsInitialized")) {
		exports->layout->is_initialized = symbol->address;
	} else if (!strcmp(name, "PyGILState_GetThisThreadState")) {
		exports->layout->this_thread_state = symbol->address;
	} else if (!strcmp(name, "_PyThreadState_UncheckedGet")) {
		exports->layout->running_thread_state = symbol->address;
	} else if (!strcmp(name, "PyInterpreterState_Head")) {
		exports->layout->newest_interpreter = symbol->address;
	} else if (!strcmp(name, "PyInterpreterState_Main")) {
		exports->layout->main_interpreter = symbol->address;
	} else if (!strcmp(name, "PyMem_GetAllocator")) {
		exports->layout->get_allocator = symbol->address;
	} else if (!strcmp(name, "PyMem_SetAllocator")) {
		exports->layout->set_allocator = symbol->address;
	} else if (!strcmp(name, "_PyMem_GetCurrentAllocatorName")) {
		exports->layout->allocator_name = symbol->address;
	}
	exports->is_3_9 |= !strcmp(name, "PyCMethod_New");
	exports->is_3_10 |= !strcmp(name, "Py_NewRef");
	exports->traces_references |= !strcmp(name, "_Py_ForgetReference");
}

// 0 if the file does not hold it.
static uint64_t word_at(const struct elf_file *file, uint64_t address)
{
	struct span span = elf_file_span_at(file, address);
	uint64_t word = 0;

	if (span.size >= sizeof(word) && address - span.address <= span.size - sizeof(word))
		memcpy(&word, span.bytes + (address - span.address), sizeof(word));
	return word;
}

// Py_Version came with 3.11. Before that, each version added functions.
static int minor_version(const struct elf_file *file, const struct exports *exports)
{
	uint64_t address = elf_file_exported_object(file, "Py_Version");

	if (address)
		return (word_at(file, address) >> 24 & 0xff) == 3
			       ? (int)(word_at(file, address) >> 16 & 0xff)
			       : 0;
	return exports->is_3_10 ? 10 : exports->is_3_9 ? 9 : 0;
}

static const char *read_published(const struct elf_file *file, struct python_offsets *offsets)
{
	uint64_t table = elf_file_exported_object(file, "_PyRuntime"),
		 cookie = word_at(file, table);
	uint16_t *const fields[] = {
		&offsets->thread_frame,      &offsets->frame_previous, &offsets->frame_code,
		&offsets->frame_position,    &offsets->frame_marker,   &offsets->code_name,
		&offsets->code_file,         &offsets->code_lines,     &offsets->code_first_line,
		&offsets->code_instructions, &offsets->ascii_size,
	};

	if (memcmp(&cookie, "xdebugpy", sizeof(cookie)) != 0)
		return "does not publish its layout" USE_MALLOC;
	if (word_at(file, table + PUBLISHED_FREE_THREADED))
		return "is a free-threaded build; use one with the GIL";
	// The table itself may still change between an alpha and the release.
	if ((word_at(file, table + PUBLISHED_VERSION) >> 4 & 0xf) < 0xc)
		return "is an alpha or a beta" USE_MALLOC;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		*fields[i] = (uint16_t)word_at(file, table + *fields[i]);
	offsets->compact_size = offsets->ascii_size + COMPACT_EXTRA;
	return NULL;
}

// On x86-64 the compiler moves the loop's rarely used code to a part that has no name in a stripped
// file. The loop jumps there from hundreds of places, and to no other function so often, so its
// bytes need only be searched for jumps, and not decoded.
static void find_loop_parts(struct interpreter *interpreter, struct module *module)
{
	const struct loop_part loop = interpreter->loop[0];
	struct code code = elf_file_code_at(module_file(module), loop.start);
	struct map jumps = {0};
	size_t count = 1;

	for (uint64_t at = loop.start; code.architecture == ARCH_X86_64 && at < loop.end &&
				       code_contains(&code, at, 6) && count < MAX_LOOP_PARTS;
	     at++) {
		const uint8_t *bytes = code.bytes + (at - code.address);
		struct loop_part part;
		int32_t distance;

		if (bytes[1] != 0xe9 && !(bytes[0] == 0x0f && (bytes[1] & 0xf0) == 0x80))
			continue;
		memcpy(&distance, bytes + 2, sizeof(distance));

		uint64_t target = at + 6 + (uint64_t)(int64_t)distance;

		if (code_contains(&code, target, 1) && !interpreter_is_loop(interpreter, target) &&
		    module_function_bounds(module, target, &part.start, &part.end) &&
		    target != part.start &&
		    ++map_slot(&jumps, part.start)->value == FEWEST_JUMPS_TO_A_PART)
			interpreter->loop[count++] = part;
	}
	map_free(&jumps);
}

static void prepare_for_subinterpreters(struct python_layout *layout, int minor)
{
	// The offsets of thread_id in 3.9, and of cframe in 3.10 and 3.11.
	static const uint16_t owners[FIRST_TO_FOLLOW_INTERPRETERS] = {
		[9] = 176, [10] = 48, [11] = 56};

	if (minor >= FIRST_TO_FOLLOW_INTERPRETERS || !layout->newest_interpreter ||
	    !layout->main_interpreter) {
		layout->running_thread_state = 0;
		return;
	}
	layout->thread_owner = owners[minor];
	layout->owner_is_on_stack = minor >= 10;
	layout->interpreter_threads = minor >= 11 ? 16 : 8;
}

static struct python_free_lists find_free_lists(const struct elf_file *file,
						const struct version *version)
{
	static const char *const types[] = {[PYTHON_FLOAT] = "PyFloat_Type",
					    [PYTHON_TUPLE] = "PyTuple_Type",
					    [PYTHON_LIST] = "PyList_Type",
					    [PYTHON_DICT] = "PyDict_Type"};
	struct python_free_lists lists = {
		.runtime = elf_file_exported_object(file, "_PyRuntime"),
		.runtime_size = elf_file_exported_size(file, "_PyRuntime"),
		.count = version->linked_free_lists,
		.length_offset = version->free_list_length,
		.has_dict_watchers = version->minor >= FIRST_WITH_DICT_WATCHERS,
		.has_keys_size_in_bits = version->minor >= FIRST_WITH_KEYS_SIZE_IN_BITS,
	};

	// Where all the lists are linked ones, floats only serve to find them.
	for (size_t type = 0; type < (lists.count > 1 ? 1 : ARRAY_SIZE(types)); type++)
		lists.types[type] = elf_file_exported_object(file, types[type]);
	return lists;
}

static bool holds_only_python(const struct module *module)
{
	const char *name = basename(module_path(module));

	return !strncmp(name, "python3", 7) || !strncmp(name, "libpython3", 10);
}

void interpreter_find(struct interpreter *interpreter, struct module *module)
{
	const struct elf_file *file = module_file(module);
	struct python_layout *layout = &interpreter->layout;
	struct exports exports = {layout};

	*interpreter = (struct interpreter){0};
	elf_file_each_export(file, note_export, &exports);
	interpreter->is_present = layout->is_initialized;
	if (!interpreter->is_present)
		return;

	int minor = interpreter->minor = minor_version(file, &exports);
	const char *problem = "is a version that memtrack does not know" USE_MALLOC;

	for (const struct version *version = versions; version < versions + ARRAY_SIZE(versions);
	     version++)
		if (version->minor == minor) {
			layout->offsets = version->offsets;
			layout->free_lists = find_free_lists(file, version);
			interpreter->line_format = version->line_format;
			problem = minor >= FIRST_TO_PUBLISH ? read_published(file, &layout->offsets)
				  : exports.traces_references
					  ? "is a build that traces references" USE_MALLOC
					  : NULL;
		}
	layout->code_type = elf_file_exported_object(file, "PyCode_Type");
	if (!problem && !(layout->code_type && exports.loop && layout->this_thread_state &&
			  layout->get_allocator && layout->set_allocator))
		problem = "does not export what memtrack needs" USE_MALLOC;
	if (problem) {
		interpreter->problem = minor ? xasprintf("its Python 3.%d %s", minor, problem)
					     : xasprintf("its Python %s", problem);
		return;
	}
	prepare_for_subinterpreters(layout, minor);
	// Only a build that has the JIT knows the variable that turns it on or off.
	interpreter->has_jit = minor >= FIRST_WITH_JIT &&
			       memmem(file->bytes, file->size, "PYTHON_JIT", sizeof("PYTHON_JIT"));
	interpreter->has_state_in_tls = minor >= FIRST_WITH_STATE_IN_TLS;
	interpreter->loop[0] = (struct loop_part){exports.loop, exports.loop + exports.loop_size};
	find_loop_parts(interpreter, module);
	// Views fold these frames away, and their lines take most of a second to read.
	if (holds_only_python(module))
		module_skip_sources(module);
}

bool interpreter_is_loop(const struct interpreter *interpreter, uint64_t address)
{
	for (size_t i = 0; i < MAX_LOOP_PARTS; i++)
		if (address >= interpreter->loop[i].start && address < interpreter->loop[i].end)
			return true;
	return false;
}
