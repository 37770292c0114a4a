// `memtrack track`, a replacement for CodSpeed's command of that name. It records into a temporary
// trace, and then converts that to CodSpeed's format.
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/query.h"
#include "record/user.h"
#include "util/log.h"
#include "views/export.h"

static const char help[] =
	"usage: memtrack track 'CMD' [-o DIR]\n\n"
	"Runs CMD with `bash -c` and writes DIR/PID.MemtrackArtifact.msgpack, as CodSpeed's\n"
	"tracker does. It exits as `memtrack record` does.\n\n"
	"  -o, --output DIR     the folder to write to (.)\n\n"
	"Environment:\n"
	"  CODSPEED_MEMTRACK_TRACK_PHYSICAL=1    add RSS and process events\n"
	"  CODSPEED_MEMTRACK_TRACK_ALLOCATORS=0  leave allocations out\n\n"
	"Example:\n"
	"  sudo memtrack track './bench --quick' -o results\n";

static bool environment_says(const char *name, bool otherwise)
{
	const char *value = getenv(name);

	return value && *value ? strcmp(value, "0") != 0 && strcasecmp(value, "false") != 0
			       : otherwise;
}

static void make_folders(const char *path)
{
	for (const char *end = path; *end;) {
		end = strchrnul(end + 1, '/');

		AUTO_FREE char *folder = xasprintf("%.*s", (int)(end - path), path);

		mkdir(folder, 0777);
	}
}

// The file has no name, so nothing is left behind however memtrack ends.
static int open_scratch(const char *folder)
{
	AUTO_FREE char *path = xasprintf("%s/.memtrack.XXXXXX", folder);

	make_folders(folder);

	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		log_error("cannot write in %s: %s; choose another folder with -o", folder,
			  strerror(errno));
	else
		unlink(path);
	return fd;
}

static bool convert(const char *trace, const char *folder, struct view *view)
{
	const struct filter everything = {0};
	AUTO_REPLAY struct replay *opening = replay_open(trace, &everything);
	AUTO_REPLAY struct replay *replay = opening ? replay_open(trace, &everything) : NULL;
	AUTO_OUTPUT struct output output = {0};
	struct trace_event first;

	if (!replay || !replay_next(opening, &first))
		return false;

	AUTO_FREE char *path = xasprintf("%s/%u.MemtrackArtifact.msgpack", folder, first.pid);

	if (!output_open(&output, path))
		return false;
	view->out = output.file;
	export_codspeed(view, replay);
	return output_commit(&output);
}

static int record(char *command, char *trace, bool with_rss)
{
	char *arguments[] = {"record", "--rss", "--no-stacks", "-o",    trace,
			     "--",     "bash",  "-c",          command, NULL};
	int skipped = !with_rss;

	arguments[skipped] = "record";
	return record_command((int)ARRAY_SIZE(arguments) - 1 - skipped, arguments + skipped);
}

static int track(const struct user *user, char *command, const char *folder)
{
	struct view view = {
		.physical = environment_says("CODSPEED_MEMTRACK_TRACK_PHYSICAL", false),
		.without_heap = !environment_says("CODSPEED_MEMTRACK_TRACK_ALLOCATORS", true),
	};

	user_rights_begin(user);
	AUTO_CLOSE int scratch = open_scratch(folder);
	user_rights_end(user);
	if (scratch < 0)
		return EXIT_RECORDER_FAILED;

	AUTO_FREE char *trace = xasprintf("/proc/self/fd/%d", scratch);
	int status = record(command, trace, view.physical);

	if (lseek(scratch, 0, SEEK_END) <= 0) // the command never started, and record has said why
		return status;
	user_rights_begin(user);
	if (!convert(trace, folder, &view))
		status = EXIT_RECORDER_FAILED;
	user_rights_end(user);
	return status;
}

int track_command(int argc, char **argv)
{
	const char *folder = ".", *ipc_server = NULL;
	const struct flag flags[] = {
		{"output", 'o', .text = &folder},
		{"ipc-server", .text = &ipc_server},
		{0},
	};
	CLEANUP(user_free) struct user user = {0};
	int status;
	char **command = flags_parse(argc, argv, flags, (struct usage){help, 1}, &status);

	log_failure_status = EXIT_RECORDER_FAILED;
	if (!command)
		return status ? EXIT_RECORDER_FAILED : EXIT_SUCCESS;
	if (ipc_server) {
		log_error(
			"--ipc-server is a private channel of CodSpeed's runner; mark regions with "
			"`memtrack record --regions`, then `memtrack export --format codspeed`");
		return EXIT_RECORDER_FAILED;
	}
	return user_find(&user, false) ? track(&user, *command, folder) : EXIT_RECORDER_FAILED;
}
