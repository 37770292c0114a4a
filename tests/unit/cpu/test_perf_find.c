#include <fcntl.h>
#include <string.h>

#include "cpu/perf_find.h"
#include "unit.h"

static char root[] = "/tmp/perf-find-XXXXXX";

static void shell(const char *command)
{
	AUTO_FREE char *line = xasprintf("PATH=/usr/bin:/bin; cd %s && %s", root, command);

	assert_int_equal(system(line), 0); // NOLINT(cert-env33-c)
}

static void install(const char *path, const char *body)
{
	AUTO_FREE char *command = xasprintf(
		"mkdir -p $(dirname %1$s) && printf '#!/bin/sh\\n%2$s\\n' >%1$s && chmod +x %1$s",
		path, body);

	shell(command);
}

static void assert_finds(const char *expected)
{
	AUTO_FREE char *found = perf_find(root);

	assert_string_equal(found ? found + strlen(root) + 1 : "nothing", expected);
}

static void the_newest_versioned_perf_stands_in_for_a_broken_wrapper(MAYBE_UNUSED void **state)
{
	install("usr/bin/perf", "echo WARNING: perf not found for kernel 6.8.0-1021 >&2; exit 2");
	assert_finds("nothing");
	install("usr/bin/perf_5.10", "echo perf version 5.10.237");
	assert_finds("nothing");
	install("usr/lib/linux-hwe-6.5-tools-6.5.0-45/perf", "echo perf version 6.5.13");
	assert_finds("usr/lib/linux-hwe-6.5-tools-6.5.0-45/perf");

	install("usr/lib/linux-tools/6.8.0-9-test/perf", "echo perf version 6.8.1");
	install("usr/lib/linux-tools/6.8.0-51-test/perf", "echo perf version 6.8.12");
	install("usr/lib/linux-tools/6.11.0-1-test/perf",
		"echo cannot load a library >&2; exit 127");
	assert_finds("usr/lib/linux-tools/6.8.0-51-test/perf");

	install("usr/bin/perf", "echo perf version 6.1.140");
	assert_finds("usr/bin/perf");
}

static int make_root(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *path = mkdtemp(root) ? xasprintf("%s/usr/bin", root) : NULL;

	return !path || setenv("PATH", path, 1) || unsetenv("MEMTRACK_PERF");
}

static int remove_root(MAYBE_UNUSED void **state)
{
	shell("rm -r usr");
	return rmdir(root);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_newest_versioned_perf_stands_in_for_a_broken_wrapper),
	};

	return cmocka_run_group_tests(tests, make_root, remove_root);
}
