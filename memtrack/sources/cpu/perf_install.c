#include "sources/cpu/perf_install.h"

#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "sources/cpu/perf_find.h"
#include "util/log.h"

static const struct system {
	const char *id, *refresh, *install;
} systems[] = {
	{"ubuntu", "apt-get update", "apt-get install -y linux-tools-generic"},
	{"debian", "apt-get update", "apt-get install -y linux-perf"},
	{"fedora", NULL, "dnf install -y perf"},
	{"suse", NULL, "zypper --non-interactive install perf"},
	{"arch", NULL, "pacman -S --noconfirm perf"},
	{"alpine", NULL, "apk add perf"},
};

// A system names itself and those that it derives from; the table has the most specific first.
static const struct system *this_system(void)
{
	AUTO_FCLOSE FILE *file = fopen("/etc/os-release", "re");
	size_t best = ARRAY_SIZE(systems);
	char line[256];

	while (file && fgets(line, sizeof(line), file))
		for (size_t i = 0; i < best; i++)
			if ((!strncmp(line, "ID=", 3) || !strncmp(line, "ID_LIKE=", 8)) &&
			    strstr(line, systems[i].id))
				best = i;
	return best < ARRAY_SIZE(systems) ? &systems[best] : NULL;
}

const char *perf_install_command(void)
{
	const struct system *system = this_system();

	return system ? system->install : NULL;
}

static bool run_as_root(const char *command)
{
	AUTO_FREE char *text = xstrdup(command);
	char *words[8] = {"sudo"}, *rest = text, **argv = words + !geteuid();
	int status = -1;
	pid_t pid;

	for (size_t i = 1; i + 1 < ARRAY_SIZE(words); i++)
		words[i] = strsep(&rest, " ");
	if (!posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ))
		waitpid(pid, &status, 0);
	return !status;
}

static bool user_agrees(const char *command)
{
	char answer[16];

	if (!isatty(STDIN_FILENO))
		return false;
	fprintf(stderr, "`memtrack cpu` needs perf. Run `%s`? [y/N] ", command);
	return fgets(answer, sizeof(answer), stdin) && (*answer == 'y' || *answer == 'Y');
}

static bool perf_is_there(void)
{
	AUTO_FREE char *path = perf_find("");

	return path != NULL;
}

bool perf_offer_install(bool assume_yes)
{
	const struct system *system = this_system();

	if (perf_is_there())
		return true;
	if (system && (assume_yes || user_agrees(system->install))) {
		// The lists may be stale or, in a fresh container, absent.
		if (!run_as_root(system->install) && system->refresh &&
		    run_as_root(system->refresh))
			run_as_root(system->install);
		if (perf_is_there())
			return true;
	}
	perf_report_missing();
	return false;
}
