#include "harness/bundle.h"

#include <errno.h>

#include "harness/command.h"
#include "harness/options.h"
#include "harness/toolchain.h"

static const char *copy_in(const char *from, const char *to, bool replace)
{
	const char *path = text("%s/%s", options.cache, to);

	if ((replace ? file_copy : file_copy_once)(from, path))
		return NULL;
	return text("cannot copy %s to %s: %s", from, path, strerror(errno));
}

const char *bundle_add_sources(const struct tests *tests)
{
	const char *fault =
		copy_in(text("%s/fixture.h", options.fixtures), "fixtures/fixture.h", true);

	vec_for_each (test, tests) {
		const struct fixture *fixture = test->fixture;
		const char *path = fixture->source.path;

		fault = fault
				?: copy_in(path,
					   text("fixtures/%s/%s", fixture->suite, path_name(path)),
					   true);
	}
	return fault;
}

static struct words *values_after(const char *listing, const char *label)
{
	struct words *values = NEW(struct words);

	for (const char *at = listing; (at = strstr(at, label));) {
		at += strlen(label);
		words_add(values, text("%.*s", (int)strcspn(at, "]"), at));
	}
	return values;
}

static const char *find(const char *name)
{
	if (text_after(name, "ld-musl-") || same(name, "libc.so"))
		return text("%s/libc.so", toolchain_musl_folder());
	return toolchain_library(name);
}

const char *bundle_add_libraries(const struct words *files)
{
	struct words *pending = words_of(files->items);

	setenv("LC_ALL", "C", true);
	for (size_t i = 0; i < pending->count; i++) {
		const char *listing = command_output(
			WORDS(text("%sreadelf", options.cross_prefix), "-Wld", pending->items[i]));

		if (!listing)
			return text("readelf cannot read %s; install binutils", pending->items[i]);
		struct words *needed = values_after(listing, "program interpreter: ");
		words_add_all(needed, values_after(listing, "Shared library: ["));
		// glibc opens this one by itself, for pthread_exit.
		words_add(needed, "libgcc_s.so.1");

		vec_for_each (name, needed) {
			const char *to = text(**name == '/' ? "root%s" : "root/lib/%s", *name);

			if (path_exists(text("%s/%s", options.cache, to)))
				continue;
			const char *from = find(path_name(*name));
			if (!from)
				return text("cannot find %s; pass its folder as --lib-dir", *name);
			const char *fault = copy_in(from, to, false);
			if (fault)
				return fault;
			words_add(pending, from);
		}
	}
	return NULL;
}
