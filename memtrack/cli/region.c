#include <memtrack.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack region start|stop NAME\n\n"
	"Starts or stops a region from a script that runs under `memtrack record --regions` or\n"
	"`memtrack cpu --regions`, and returns once that has taken effect. Anywhere else it does\n"
	"nothing, so the script runs unchanged.\n\n"
	"Exits with 0, or with 2 if the recorder refused or cannot be reached.\n\n"
	"Example:\n"
	"  memtrack region start query\n"
	"  ./app --query\n"
	"  memtrack region stop query\n";

// This process is recorded too, so it allocates nothing on its way to success.
int region_command(int argc, char **argv)
{
	int status;
	char **words = flags_parse(argc, argv, (const struct flag[]){{0}}, (struct usage){help, 2},
				   &status);
	char reply[256];

	if (!words)
		return status;

	bool start = !strcmp(words[0], "start");

	if (!start && strcmp(words[0], "stop") != 0)
		log_error("'%s' is neither start nor stop; write `memtrack region start NAME`",
			  words[0]);
	else if (!*words[1] || strchr(words[1], '\n'))
		log_error("the region's name is empty or has several lines; give one line");
	else if (!memtrack_request_(start ? "start " : "stop ", words[1], reply, sizeof(reply)))
		return EXIT_SUCCESS;
	else if (*reply)
		log_error("cannot %s '%.200s':%s", words[0], words[1], strchr(reply, ' ') ?: reply);
	else
		log_error("no recorder answers at %s; if it has ended, unset MEMTRACK_REGIONS",
			  getenv("MEMTRACK_REGIONS"));
	return EXIT_BAD_INPUT;
}
