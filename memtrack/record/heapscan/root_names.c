// Names the places outside the heap in which pointers lie.
#include <string.h>

#include "record/heapscan/capture.h"
#include "trace/runtime_frames.h"

struct namer {
	struct capture *capture;
	const struct thread_roots *threads;
	VEC(struct live_frame) frames; // in order; `point` is that of the nearest own function
	struct map root_of_frame;      // its start -> a root, plus 1
	uint64_t other_page;           // the last one outside modules and stacks, and its root
	uint32_t other_root;
	bool is_in_python;    // that page has the frames of Python functions
	uint32_t python_root; // of the last of those, plus 1
};

static uint32_t named_root(struct capture *capture, const char *name, enum root_kind kind)
{
	return capture_root(capture, (struct root){capture_name(capture, name), .kind = kind});
}

static bool names_cursor(const char *name)
{
	static const char *const words[] = {"tail",    "last",   "cursor",
					    "current", "latest", "newest"};

	name = strrchr(name, '.') ?: name;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (strcasestr(name, words[i]))
			return true;
	return false;
}

// The variables of the interpreter and its extensions lead to everything, so a Python program's
// come before them.
static uint32_t root_in_module(struct capture *capture, const struct module_data *module,
			       struct data_place place)
{
	const struct file_data *file = module->file;
	const enum root_kind kind =
		module == capture->python || (capture->python && strstr(file->name, ".cpython-"))
			? ROOT_OTHER
			: ROOT_VARIABLE;
	struct elf_symbol symbol;

	if (!variables_find(file->variables, place, &symbol)) {
		AUTO_FREE char *name =
			xasprintf(kind == ROOT_OTHER      ? "[%s]"
				  : place.is_thread_local ? "[%s, thread-local 0x%lx]"
							  : "[%s+0x%lx]",
				  file->name, place.address);

		return named_root(capture, name, kind);
	}

	// A symbol's name has an address of its own.
	uint64_t key = (uintptr_t)symbol.name ^ (place.address - symbol.address) << 44;
	struct map_slot *slot = map_slot(&capture->cache->field_names, key);

	if (!slot->value) {
		AUTO_FREE char *name = variables_name(file->variables, &symbol, place);

		slot->value = capture_name(capture, name) |
			      (uint64_t)capture_name(capture, symbol.name) << 32;
	}

	const uint32_t name = (uint32_t)slot->value;
	const bool is_new = !map_find(&capture->root_of_name, name);

	return capture_root(capture,
			    (struct root){name, (uint32_t)(slot->value >> 32), kind,
					  is_new && names_cursor(string_table_text(
							    &capture->cache->names, name))});
}

// The program's outermost function at that place, or 0 if it has none there.
static uint32_t function_at(struct capture *capture, const struct code_point *point)
{
	if (!point || !point->file)
		return 0;

	const struct file_data *file = map_pointer(&capture->cache->files, point->file->identity);
	struct map_slot *slot = map_slot(&capture->cache->frame_names, (uintptr_t)point);

	if (TAKE(slot->value, slot->value ?: 1) || !file || file->is_c_library || file->type_type)
		return (uint32_t)slot->value - 1;

	struct trace_location location = module_locate(point->file->module, point->address);

	for (uint32_t i = location.frame_count; i-- && slot->value == 1;)
		if (!frame_is_runtime(&location, &location.frames[i]))
			slot->value +=
				capture_name(capture, location.frames[i].function ?: file->name);
	return (uint32_t)slot->value - 1;
}

static int compare_frames(const void *left, const void *right)
{
	const struct live_frame *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

// A library's frame has the registers that its caller was using.
static void list_frames(struct namer *namer)
{
	const struct live_frame *first = namer->threads->frames.items;
	const struct code_point *own = NULL;

	for (size_t i = namer->threads->frames.count; i--;) {
		struct live_frame frame = first[i];

		if (i + 1 < namer->threads->frames.count && first[i + 1].tid != frame.tid)
			own = NULL;
		if (!space_is_own_code(namer->capture->survey->space, frame.pc) &&
		    function_at(namer->capture, frame.point))
			own = frame.point;
		frame.point = own;
		vec_push(&namer->frames, frame);
	}
	if (namer->frames.count)
		qsort(namer->frames.items, namer->frames.count, sizeof(*first), compare_frames);
}

static char *thread_name(pid_t tid)
{
	char *name = proc_read(tid, "comm", NULL) ?: xstrdup("");

	name[strcspn(name, "\n")] = '\0';
	return name;
}

// A thread that has no name of its own goes by the function alone.
static uint32_t name_frame(struct capture *capture, const struct live_frame *frame)
{
	const char *function =
		string_table_text(&capture->cache->names, function_at(capture, frame->point));
	AUTO_FREE char *thread = thread_name(frame->tid);
	AUTO_FREE char *process = thread_name((pid_t)proc_status_field(frame->tid, "Tgid"));
	AUTO_FREE char *name =
		function && strcmp(thread, process) != 0 && strcmp(thread, function) != 0
			? xasprintf("[stack of %s, in %s]", thread, function)
			: xasprintf("[stack of %s]", function ?: thread);

	return named_root(capture, name, function ? ROOT_FRAME : ROOT_OTHER);
}

// A frame points to its function's code just before its variables. Frames lie from the outermost
// upwards, unlike native ones, so their addresses are turned round.
static uint32_t root_in_python(struct namer *namer, struct root_pointer *pointer)
{
	AUTO_FREE char *function = python_function_in(namer->capture, pointer->pointer.target);

	if (function || !namer->python_root) {
		AUTO_FREE char *name = xasprintf("[stack of %s]", function ?: "Python");

		namer->python_root = named_root(namer->capture, name, ROOT_FRAME) + 1;
	}
	pointer->address = ~pointer->address;
	return namer->python_root - 1;
}

static uint32_t root_elsewhere(struct namer *namer, struct root_pointer *pointer)
{
	struct capture *capture = namer->capture;
	const uint64_t address = pointer->address, page = (address & -(uint64_t)getpagesize()) + 1;

	if (address <= IN_SHARED_MEMORY)
		return named_root(capture,
				  address == IN_KERNEL ? "[the kernel]" : "[shared memory]",
				  ROOT_OTHER);
	if (thread_stack_at(&capture->survey->stacks, address))
		return named_root(capture, "[threads]", ROOT_OTHER);
	if (TAKE(namer->other_page, page) != page) {
		namer->is_in_python = python_is_in_frames(capture, address);
		namer->other_root =
			named_root(capture,
				   !capture->survey->heap->has_earlier_blocks ? "[other memory]"
				   : capture->is_attached ? "[before the attach]"
							  : "[before the fork]",
				   ROOT_OTHER);
	}
	return namer->is_in_python ? root_in_python(namer, pointer) : namer->other_root;
}

static uint32_t root_at(struct namer *namer, struct root_pointer *pointer)
{
	const uint64_t address = pointer->address;
	struct capture *capture = namer->capture;
	const struct module_data *module = module_data_at(&capture->modules, address);
	size_t started = vec_count_up_to(&capture->thread_data, start, address);
	const struct thread_data *data = started ? &capture->thread_data.items[started - 1] : NULL;

	if (data && address < data->end)
		return root_in_module(capture, data->module,
				      (struct data_place){address - data->start, true});
	if (module)
		return root_in_module(capture, module, (struct data_place){address - module->bias});
	started = vec_count_up_to(&namer->frames, start, address);
	if (!started || address >= namer->frames.items[started - 1].end)
		return root_elsewhere(namer, pointer);

	struct map_slot *slot = map_slot(&namer->root_of_frame, started);

	slot->value = slot->value ?: name_frame(capture, &namer->frames.items[started - 1]) + 1ULL;
	return (uint32_t)slot->value - 1;
}

// Without a symbol, neighbours are one variable if they lead to one block or to one container's
// blocks. So are the elements of an array that one stack has filled.
static bool continues_variable(const struct capture *capture, const struct root_pointer *pointer)
{
	enum {
		FARTHEST_FIELD = 32,
		FARTHEST_ELEMENT = 4096,
	};
	const struct root_pointer *last = pointer - 1;
	const struct root *roots = capture->snapshot->roots.items;

	if (pointer == capture->snapshot->root_pointers.items ||
	    roots[pointer->root].kind != ROOT_VARIABLE || roots[pointer->root].variable ||
	    roots[last->root].kind != ROOT_VARIABLE || roots[last->root].variable)
		return false;

	const struct heap_block *own = &capture->survey->blocks.items[pointer->pointer.target],
				*other = &capture->survey->blocks.items[last->pointer.target];
	const struct stack_site site = stack_site_in(&capture->snapshot->sites, own->stack);
	const uint64_t distance = pointer->address - last->address;

	return (distance <= FARTHEST_ELEMENT && own->stack && own->stack == other->stack) ||
	       (distance <= FARTHEST_FIELD &&
		(own == other ||
		 (site.container &&
		  stack_site_kind(site) == stack_site_kind(stack_site_in(&capture->snapshot->sites,
									 other->stack)))));
}

void roots_name(struct capture *capture, const struct thread_roots *threads)
{
	struct namer namer = {capture, threads};

	list_frames(&namer);
	vec_for_each (pointer, &capture->snapshot->root_pointers) {
		pointer->root = root_at(&namer, pointer);
		if (continues_variable(capture, pointer))
			pointer->root = pointer[-1].root;
	}
	vec_free(&namer.frames);
	map_free(&namer.root_of_frame);
}
