#include "cli/run_flags.h"

#include <string.h>

#include "cli/commands.h"
#include "util/log.h"

static bool is_followed_by_value(const char *argument, const struct flag *flags)
{
	for (const struct flag *flag = flags; flag->name; flag++)
		if (argument[1] == '-' ? !strcmp(argument + 2, flag->name)
				       : argument[1] == flag->letter && !argument[2])
			return !flag->is_set;
	return false;
}

char **run_flags_parse(int argc, char **argv, const struct flag *flags, const char *help,
		       int *status)
{
	int end = 1;

	while (end < argc && argv[end][0] == '-' && argv[end][1] && strcmp(argv[end], "--") != 0)
		end += is_followed_by_value(argv[end], flags) ? 2 : 1;
	end = MIN(end, argc);

	char **command = argv + end + (end < argc && !strcmp(argv[end], "--"));

	if (flags_parse(end, argv, flags, (struct usage){help, 0}, status))
		return command;
	if (*status)
		*status = EXIT_RECORDER_FAILED;
	return NULL;
}

bool run_flags_parse_pids(const word_list *words, tid_list *pids)
{
	static const char separators[] = ", \t\r\n";

	vec_for_each (word, words) {
		const char *at = *word + strspn(*word, separators);

		do {
			char *end;
			long pid = strtol(at, &end, 10);

			if (pid <= 0 || pid > INT32_MAX || (*end && !strchr(separators, *end))) {
				log_error(
					"--pid is '%s'; give a process id, a whole number above 0",
					*word);
				return false;
			}
			vec_push(pids, (pid_t)pid);
			at = end + strspn(end, separators);
		} while (*at);
	}
	return true;
}
