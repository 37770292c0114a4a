#include "sources/cpu/perf_find.h"

#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "sources/cpu/perf_install.h"
#include "util/log.h"

// The first release whose control channel has ping and evlist.
#define OLDEST_VERSION "5.12"

static bool works(const char *path)
{
	static const char prefix[] = "perf version ";
	AUTO_CLOSE int output = access(path, X_OK) ? -1 : memfd_create("perf", MFD_CLOEXEC);
	posix_spawn_file_actions_t actions;
	char text[64] = "";
	pid_t pid;

	if (output < 0)
		return false;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	if (!posix_spawn(&pid, path, &actions, NULL, (char *[]){(char *)path, "--version", NULL},
			 environ))
		waitpid(pid, NULL, 0);
	posix_spawn_file_actions_destroy(&actions);
	return pread(output, text, sizeof(text) - 1, 0) > 0 &&
	       !strncmp(text, prefix, strlen(prefix)) &&
	       strverscmp(text + strlen(prefix), OLDEST_VERSION) >= 0;
}

static char *find_on_path(void)
{
	AUTO_FREE char *folders = xstrdup(getenv("PATH") ?: "/usr/local/bin:/usr/bin");

	for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
		AUTO_FREE char *path = xasprintf("%s/perf", folder);

		if (*folder && works(path))
			return TAKE_PTR(path);
	}
	return NULL;
}

static int newest_first(const void *left, const void *right)
{
	return strverscmp(*(char *const *)right, *(char *const *)left);
}

static char *find_matching(const char *root, const char *pattern)
{
	AUTO_FREE char *rooted = xasprintf("%s%s", root, pattern);
	glob_t matches = {0};
	char *found = NULL;

	if (!glob(rooted, GLOB_NOSORT, NULL, &matches))
		qsort((void *)matches.gl_pathv, matches.gl_pathc, sizeof(char *), newest_first);
	for (size_t i = 0; !found && i < matches.gl_pathc; i++)
		if (works(matches.gl_pathv[i]))
			found = xstrdup(matches.gl_pathv[i]);
	globfree(&matches);
	return found;
}

char *perf_find(const char *root)
{
	const char *chosen = getenv("MEMTRACK_PERF");
	struct utsname system = {0};

	if (chosen && *chosen)
		return works(chosen) ? xstrdup(chosen) : NULL;
	uname(&system);

	AUTO_FREE char *this_kernel = xasprintf("/usr/lib/linux-tools/%s/perf", system.release);
	const char *patterns[] = {this_kernel, "/usr/lib/linux-tools/*/perf",
				  "/usr/lib/linux*-tools-*/perf", "/usr/bin/perf_*"};
	char *found = find_on_path();

	for (size_t i = 0; !found && i < ARRAY_SIZE(patterns); i++)
		found = find_matching(root, patterns[i]);
	return found;
}

void perf_report_missing(void)
{
	const char *chosen = getenv("MEMTRACK_PERF"), *command = perf_install_command();

	if (chosen && *chosen)
		log_error("MEMTRACK_PERF is %s, which does not run as perf " OLDEST_VERSION
			  " or later; correct it or unset it",
			  chosen);
	else if (command)
		log_error("no working perf " OLDEST_VERSION " or later was found; install it with "
			  "`%s%s`, or run `memtrack setup`",
			  geteuid() ? "sudo " : "", command);
	else
		log_error("no working perf " OLDEST_VERSION " or later was found; install your "
			  "system's perf package, or set MEMTRACK_PERF to its path");
}
