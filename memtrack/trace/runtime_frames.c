#include "trace/runtime_frames.h"

#include <ctype.h>

#include "trace/names.h"

static const char *const namespaces[] = {
	"std::",   "__gnu_cxx::", "__cxxabiv1::", "__pstl::", "operator new",
	"alloc::", "core::",      "hashbrown::",  "__rust_",  "__rustc::",
	"__rdl_",  "__rg_",       NULL,
};

// Inlined frames often have no namespace in their names, but they have their header. A relative
// path may start with one of these, without the first slash.
static const char *const folders[] = {
	"/include/c++/",       "/libstdc++-v3/",     "/rustc/",           "/rust/deps/",
	"/library/alloc/src/", "/library/core/src/", "/library/std/src/", NULL,
};

static const char *const libraries[] = {"libstdc++.so", "libc++.so", "libc++abi.so", "libstd-",
					NULL};

static const char *const c_libraries[] = {"libc.", "libc-", "libpthread", "ld-", NULL};

static const char *const start_up[] = {
	"_start",
	"_start_c",
	"__libc_start_main",
	"__libc_start_main_impl",
	"__libc_start_call_main",
	"libc_start_main_stage2",
	"start_thread",
	"thread_start",
	"clone",
	"clone3",
	"__clone",
	"__clone3",
	"__GI___clone",
	"__GI___clone3",
	"execute_native_thread_routine",
	"_dl_init",
	"_dl_start_user",
	"call_init",
	NULL,
};

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

bool starts_with_any(const char *text, const char *const *prefixes)
{
	while (*prefixes && !starts_with(text, *prefixes))
		prefixes++;
	return *prefixes;
}

// Rust names a method `<Type as Trait>::method`. It is the program's own if either of the two is.
static bool is_runtime_method(const char *name)
{
	const char *type = name + strspn(name, "<&*[("), *trait = NULL;
	int depth = 0;

	for (const char *c = name; *c && !trait; c++) {
		depth += (*c == '<') - (*c == '>' && c[-1] != '-');
		if (!depth)
			break;
		if (depth == 1 && starts_with(c, " as "))
			trait = c + 4;
	}
	if (starts_with(type, "mut "))
		type += 4;

	bool is_builtin_or_generic = type[strcspn(type, ": <>")] != ':';

	if (!is_builtin_or_generic && !starts_with_any(type, namespaces))
		return false;
	if (!trait)
		return strstr(name, ">::") != NULL;
	// Only the standard library can declare a trait inside a method of a slice.
	return starts_with_any(trait, namespaces) || starts_with(trait, "<[");
}

bool frame_is_runtime(const struct trace_location *location, const struct trace_frame *frame)
{
	const char *name = frame->function ?: "";

	if (location->kind != TRACE_FRAME_NATIVE)
		return false;
	if (starts_with_any(trace_module_name(location), libraries) ||
	    (*name == '<' ? is_runtime_method(name) : starts_with_any(name, namespaces)))
		return true;
	for (const char *const *folder = folders; *folder && frame->file; folder++)
		if (strstr(frame->file, *folder) || starts_with(frame->file, *folder + 1))
			return true;
	if (!*name) // the loader's entry point has no symbol
		return starts_with(trace_module_name(location), "ld-linux");
	// A program may have a `clone` of its own, but not a `_start`.
	if (*name != '_' && frame->file &&
	    !starts_with_any(trace_module_name(location), c_libraries))
		return false;
	for (const char *const *known = start_up; *known; known++)
		if (!strcmp(name, *known))
			return true;
	return false;
}

bool location_is_unnamed_libc(const struct trace_location *location)
{
	return location && !location->frames[0].function &&
	       starts_with_any(trace_module_name(location), c_libraries);
}

bool frame_is_python_interpreter(const struct trace_location *location,
				 const struct trace_frame *frame)
{
	const char *module = trace_module_name(location), *name = frame->function ?: "";

	if (location->kind != TRACE_FRAME_NATIVE)
		return false;
	if (strstr(location->module, "/lib-dynload/")) // the standard library's modules in C
		return true;
	module += starts_with(module, "lib") ? 3 : 0;
	if (starts_with(module, "python") && (!module[6] || isdigit((unsigned char)module[6])))
		return true;
	// Linked into another program. An extension's own entry point is not the interpreter's.
	name += *name == '_';
	return starts_with(name, "Py") && (name[2] == '_' || isupper((unsigned char)name[2])) &&
	       !strstr(module, ".so");
}

bool frame_is_test_runner(const struct trace_frame *frame)
{
	static const char *const scopes[] = {
		"testing::internal::",  "testing::Test::",     "testing::TestInfo::",
		"testing::TestSuite::", "testing::UnitTest::", NULL};
	const char *file = frame->file ?: "";

	return starts_with_any(frame->function ?: "", scopes) || strstr(file, "/_pytest/") ||
	       strstr(file, "/pluggy/") || strstr(file, "/pytest_memtrack.py");
}
