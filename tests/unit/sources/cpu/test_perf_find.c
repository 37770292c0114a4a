#include <string.h>

#include "sources/cpu/perf_find.h"
#include "sources/cpu/perf_install.h"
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

// PATH holds only stand-ins, so nothing is really installed.
static void perf_is_installed_only_with_consent(MAYBE_UNUSED void **state)
{
	const char *command = perf_install_command();
	AUTO_FREE char *perf = xasprintf("%s/usr/bin/perf", root);

	if (!command || strncmp(command, "apt-get ", 8) != 0) {
		print_message("the stand-in is for apt-get, which this system does not use\n");
		skip();
	}
	install("usr/bin/packaged", "echo perf version 6.1");
	install("usr/bin/sudo", "exec \"$@\"");
	install("usr/bin/apt-get",
		"cd ${0%%/*}; echo $1 >>calls; [ $1 = update ] && : >lists && exit; "
		"[ -e lists ] && /bin/cp packaged perf");
	shell("rm -f usr/bin/perf");
	assert_int_equal(setenv("MEMTRACK_PERF", perf, 1), 0);
	assert_non_null(freopen("/dev/null", "r", stdin));

	assert_false(perf_offer_install(false));
	shell("test ! -e usr/bin/calls");
	assert_true(perf_offer_install(true));
	assert_true(perf_offer_install(true));
	shell("test \"$(xargs <usr/bin/calls)\" = 'install update install'");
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
		cmocka_unit_test(perf_is_installed_only_with_consent),
	};

	return cmocka_run_group_tests(tests, make_root, remove_root);
}
