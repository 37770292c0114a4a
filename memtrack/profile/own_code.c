#include "profile/own_code.h"

#include "trace/runtime_frames.h"

static const char *const package_folders[] = {
	"/site-packages/", "/dist-packages/", "cargo/registry/", "cargo/git/", "/node_modules/",
	"/pkg/mod/",       "/.conan",         "/vcpkg",          NULL,
};

static const char *const system_sources[] = {
	"/usr/include/",
	"/usr/local/include/",
	"/usr/lib/gcc/",
	"/usr/lib/llvm",
	"/usr/lib/go",
	"/usr/local/go/",
	"/lib/python3.",
	"/lib/python3/",
	"/lib64/python3.",
	"<frozen ",
	NULL,
};

static const char *const system_folders[] = {
	"/lib/",          "/lib64/",     "/usr/lib/", "/usr/lib64/",
	"/usr/local/lib", "/nix/store/", "[vdso]",    NULL,
};

// Wherever they are installed.
static const char *const system_libraries[] = {"libc.so", "ld-linux", "ld-musl", "libgcc_s.", NULL};

static const char *const wrapper_words[] = {"alloc", "strdup",   "strndup", "memdup",
					    "xnew",  "asprintf", NULL};

static bool holds_any(const char *text, const char *const *parts)
{
	while (*parts && !strstr(text, *parts))
		parts++;
	return *parts;
}

// Wherever CARGO_HOME is, a registry's folder in it ends with a dash and 16 hexadecimal digits.
static bool is_in_cargos_registry(const char *path)
{
	static const char sources[] = "/registry/src/";
	const char *name = strstr(path, sources);
	const char *end = name ? strchr(name + strlen(sources), '/') : NULL;

	return end && end - name > 17 && end[-17] == '-' &&
	       strspn(end - 16, "0123456789abcdef") == 16;
}

// The few lines that an installer writes into bin/ to call a package's main function.
static bool is_launcher(const char *file, uint32_t line)
{
	const char *name = basename(file);

	return name - file >= 5 && !strncmp(name - 5, "/bin/", 5) && !strchr(name, '.') &&
	       (line <= 10 || !strncmp(file, "/usr/bin/", 9));
}

static enum standing python_standing(const struct trace_frame *frame)
{
	const char *file = frame->file ?: "", *name = frame->function ?: "";
	bool is_top_level = !strcmp(name, "<module>");

	if (holds_any(file, package_folders))
		return STANDING_PACKAGE;
	// The methods that dataclasses generate are in a "<string>".
	if (holds_any(file, system_sources) || (!is_top_level && !strcmp(file, "<string>")))
		return STANDING_SYSTEM;
	return is_top_level && is_launcher(file, frame->line) ? STANDING_PACKAGE
							      : STANDING_OWN_LINE;
}

// A runtime puts the script's path into the name, and has none for its built-in code.
static enum standing generated_standing(const char *name)
{
	if (holds_any(name, package_folders))
		return STANDING_PACKAGE;
	return (strstr(name, " /") || strstr(name, ":/")) && !holds_any(name, system_sources)
		       ? STANDING_OWN_LINE
		       : STANDING_SYSTEM;
}

enum standing frame_standing(const struct call_node *node)
{
	const struct trace_location *location = node->location;
	const struct trace_frame *frame = node->frame;

	if (!frame || frame_is_test_runner(frame))
		return STANDING_SYSTEM;
	if (location->kind == TRACE_FRAME_INTERPRETED)
		return python_standing(frame);
	if (location->kind == TRACE_FRAME_JIT)
		return generated_standing(frame->function ?: "");

	const char *module = trace_module_name(location), *file = frame->file ?: "";

	if (frame_is_runtime(location, frame) || frame_is_python_interpreter(location, frame) ||
	    starts_with_any(module, system_libraries))
		return STANDING_SYSTEM;
	if (holds_any(location->module, package_folders) || holds_any(file, package_folders) ||
	    is_in_cargos_registry(file))
		return STANDING_PACKAGE;
	// A program is the user's wherever it is installed.
	if (holds_any(file, system_sources) ||
	    (strstr(module, ".so") && starts_with_any(location->module, system_folders)))
		return STANDING_SYSTEM;
	return frame->file ? STANDING_OWN_LINE : STANDING_OWN;
}

bool frame_lacks_line(const struct call_node *node)
{
	const struct trace_location *location = node->location;

	return node->frame && !node->frame->file && !frame_is_runtime(location, node->frame) &&
	       location->kind == TRACE_FRAME_NATIVE && *location->module != '[' &&
	       !frame_is_python_interpreter(location, node->frame);
}

bool frame_lacks_name(const struct call_node *node)
{
	return frame_lacks_line(node) && !node->frame->function &&
	       !location_is_unnamed_libc(node->location);
}

static bool is_named_as_wrapper(const struct call_node *node)
{
	if (!node->frame || node->location->kind != TRACE_FRAME_NATIVE)
		return false;

	const char *name = node->frame->function ?: "";

	for (const char *const *word = wrapper_words; *word; word++)
		if (strcasestr(name, *word))
			return true;
	return false;
}

enum {
	WRAPPER_BIT = 0x80
};

// The standing, with WRAPPER_BIT.
static uint8_t judge(const struct call_node *node, uint8_t *standings)
{
	if (standings && standings[node->label])
		return standings[node->label];

	uint8_t judged = (uint8_t)frame_standing(node) | (is_named_as_wrapper(node) * WRAPPER_BIT);

	return standings ? standings[node->label] = judged : judged;
}

// `python -c` runs its "<string>" first of all. Any other comes from an exec() further out.
static bool is_executed_text(const struct call_tree *tree, const struct call_node *node)
{
	if (node->location->kind != TRACE_FRAME_INTERPRETED ||
	    strcmp(node->frame->file ?: "", "<string>") != 0)
		return false;
	call_tree_for_each_caller (caller, tree, node->parent)
		if (caller->location && caller->location->kind == TRACE_FRAME_INTERPRETED)
			return true;
	return false;
}

// The outermost of the standard library's frames says what the user's code asked for.
static bool is_plain_buffer(const struct trace_frame *entry)
{
	static const char *const words[] = {"operator new",    "vector",          "basic_string",
					    "unique_ptr.h",    "make_unique",     "/vec/",
					    "alloc::vec::",    "boxed",           "string.rs",
					    "alloc::string::", "exchange_malloc", NULL};
	const char *name = entry->function ?: "";
	// A template's arguments may name any container.
	AUTO_FREE char *head = xasprintf("%.*s", (int)strcspn(name, "<"), name);

	return holds_any(head, words) || holds_any(entry->file ?: "", words);
}

enum directness stack_directness(const struct trace_names *recorded, uint32_t stack)
{
	const struct trace_frame *entry = NULL;

	trace_for_each_caller (caller, recorded, stack) {
		const struct trace_location *location = trace_location(recorded, caller.location);

		for (uint32_t i = 0; i < location->frame_count; i++) {
			struct call_node node = {.frame = &location->frames[i],
						 .location = location};
			enum standing standing = frame_standing(&node);

			if (frame_is_runtime(location, node.frame)) {
				entry = node.frame;
				continue;
			}
			if (standing < STANDING_OWN || location->kind != TRACE_FRAME_NATIVE)
				return ASKS_A_LIBRARY;
			// Without lines, an inlined container looks like a call of the allocator.
			return standing == STANDING_OWN_LINE && (!entry || is_plain_buffer(entry))
				       ? ASKS_FOR_A_BUFFER
				       : ASKS_A_CONTAINER;
		}
	}
	return ASKS_A_LIBRARY;
}

struct own_frames own_frames_find(const struct call_tree *tree, uint32_t node, uint8_t *standings)
{
	struct own_frames own = {STANDING_UNKNOWN, node, CALL_ROOT};

	call_tree_for_each_caller (caller, tree, node) {
		uint32_t index = (uint32_t)(caller - tree->nodes.items);
		uint8_t judged = judge(caller, standings);
		enum standing standing = judged & ~WRAPPER_BIT;

		if (standing == STANDING_OWN_LINE && is_executed_text(tree, caller))
			standing = STANDING_SYSTEM;
		if (standing > own.standing)
			own = (struct own_frames){standing, index, CALL_ROOT};
		if (standing == own.standing && !own.past_wrappers && !(judged & WRAPPER_BIT))
			own.past_wrappers = index;
		if (own.past_wrappers && own.standing == STANDING_OWN_LINE)
			break;
	}
	own.past_wrappers = own.past_wrappers ?: own.innermost;
	return own;
}
