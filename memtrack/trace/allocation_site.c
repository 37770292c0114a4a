#include "trace/allocation_site.h"

#include "trace/runtime_frames.h"
#include "util/base.h"

enum {
	MOST_PREFIXES = 4
};

static const struct {
	const char *title;
	const char *prefixes[MOST_PREFIXES]; // of functions' names, after the namespace's version
} containers[CONTAINERS] = {
	[CONTAINER_STRING] = {"std::string's buffer", {"basic_string<"}},
	[CONTAINER_VECTOR] = {"std::vector's buffer",
			      {"vector<", "_Vector_base<", "_Bvector_base<"}},
	[CONTAINER_DEQUE] = {"std::deque's block", {"deque<", "_Deque_base<"}},
	[CONTAINER_LIST] = {"list node",
			    {"list<", "_List_base<", "forward_list<", "_Fwd_list_base<"}},
	[CONTAINER_TREE] = {"tree node", {"_Rb_tree<", "__tree<"}},
	[CONTAINER_HASH_TABLE] = {"hash table block",
				  {"_Hashtable<", "__detail::_Hashtable_alloc<",
				   "__detail::_Map_base<", "__hash_table<"}},
	[CONTAINER_RUST_VEC] = {"Vec's buffer", {"alloc::raw_vec::", "alloc::vec::"}},
	[CONTAINER_RUST_DEQUE] = {"VecDeque's buffer", {"alloc::collections::vec_deque::"}},
	[CONTAINER_RUST_STRING] = {"String's buffer", {"alloc::string::", "alloc::str::"}},
	[CONTAINER_RUST_LIST] = {"list node", {"alloc::collections::linked_list::"}},
	[CONTAINER_RUST_TREE] = {"tree node", {"alloc::collections::btree::"}},
	[CONTAINER_RUST_HASH_TABLE] = {"hash table block", {"hashbrown::"}},
	[CONTAINER_RUST_ARC] = {"Arc", {"alloc::sync::"}},
	[CONTAINER_RUST_RC] = {"Rc", {"alloc::rc::"}},
	[CONTAINER_OF_PYTHON] = {"its buffer"},
};

static bool skip_prefix(const char **text, const char *prefix)
{
	bool has_it = !strncmp(*text, prefix, strlen(prefix));

	*text += has_it ? strlen(prefix) : 0;
	return has_it;
}

static enum container container_of(const char *name)
{
	name += *name == '<';
	if (skip_prefix(&name, "std::") && !skip_prefix(&name, "__cxx11::"))
		skip_prefix(&name, "__1::");
	for (enum container container = 0; container < CONTAINERS; container++)
		for (size_t i = 0; i < MOST_PREFIXES && containers[container].prefixes[i]; i++)
			if (skip_prefix(&name, containers[container].prefixes[i]))
				return container;
	return CONTAINER_NONE;
}

// As xmalloc, g_malloc0, luaM_realloc_ and ztrymalloc_usable, but not test_malloc_speed.
static bool is_wrapper(const char *name)
{
	static const char *const words[] = {"malloc", "calloc",  "realloc", "zalloc",
					    "strdup", "strndup", "l_alloc"};
	static const char *const endings[] = {"",    "_",     "0",       "_n",
					      "0_n", "array", "_usable", "_usable_internal"};

	const char *method = strrchr(name, ':');

	// An allocator of the program's own, in C++ or in Rust.
	if (method && (!strcmp(method, ":allocate") || !strcmp(method, ":do_allocate") ||
		       strstr(name, "GlobalAlloc>::")))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		const char *found = strcasestr(name, words[i]);

		for (size_t j = 0; found && j < ARRAY_SIZE(endings); j++)
			if (!strcmp(found + strlen(words[i]), endings[j]) &&
			    (words[i][0] != 'l' || found == name))
				return true;
	}
	return false;
}

struct location_role location_role(const struct trace_location *location, bool has_python)
{
	struct location_role role = {.is_in_wrapper = is_wrapper(location->frames->function ?: "")};

	for (uint32_t i = 0; i < location->frame_count && !role.own; i++) {
		const struct trace_frame *frame = &location->frames[i];
		const char *name = frame->function ?: "";

		if (frame_is_runtime(location, frame))
			role.container = container_within(container_of(name), role.container);
		else if (!is_wrapper(name) &&
			 !(has_python && frame_is_python_interpreter(location, frame)))
			role.own = frame;
	}
	return role;
}

enum container container_within(enum container outer, enum container inner)
{
	bool is_built_on_vec = outer == CONTAINER_RUST_DEQUE || outer == CONTAINER_RUST_STRING;

	return !inner || (inner == CONTAINER_RUST_VEC && is_built_on_vec) ? outer : inner;
}

const char *container_title(enum container container)
{
	return containers[container].title;
}
