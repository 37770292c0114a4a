#include "cli/commands.h"
#include "cli/engines.h"
#include "cli/run_flags.h"
#include "cli/watch_server.h"
#include "record/watch/cgroup.h"
#include "record/watch/newcomers.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack watch [OPTION]... --unit NAME | --cgroup PATH | --pid PID\n"
	"       memtrack watch [OPTION]... -- COMMAND [ARGUMENT]...\n\n"
	"Samples a service's heap for as long as you like, into a folder of bounded size, and\n"
	"says when it is killed for memory. report, export, diff and top read that folder.\n\n"
	"  -o, --output DIR     the folder (default: memtrack.watch); an earlier recording\n"
	"                       in it is carried on\n"
	"  --unit NAME          watch a systemd unit, across its restarts\n"
	"  --cgroup PATH        watch all that runs in a cgroup, now or later\n"
	"  --pid PID            watch a process and its descendants; may be repeated\n"
	"  --keep SIZE          the most that the folder takes (default: 256M; at least 1M)\n"
	"  --listen [ADDR:]PORT serve /metrics and /debug/pprof/heap; a bare port is loopback\n"
	"  --sample SIZE        record about one block for each SIZE bytes (default: 512K)\n"
	"  --sample-seed N      pick the same blocks on each run\n"
	"  --python             name Python's functions and lines, and count its small objects\n"
	"  --duration TIME      stop after this long, as in 30s or 12h\n"
	"  --engine NAME        preload (the default); or auto or bpf, whose probes slow the\n"
	"                       program down, for a command or --pid that the library cannot "
	"enter\n"
	"  --debug-dir DIR      look for separate debug files in DIR too\n"
	"  --keep-root          under sudo, run the command and write the folder as root\n\n"
	"Exits with the command's status; 125 if memtrack failed or events were lost,\n"
	"126 if the command cannot run, and 127 if it is not found.\n\n"
	"Examples:\n"
	"  sudo memtrack watch --unit nginx -o /var/tmp/nginx.watch --listen 9464\n"
	"  memtrack watch --keep 32M -- ./server --port 8080\n"
	"  memtrack report memtrack.watch\n";

struct watch {
	struct record_options options;
	const char *unit, *cgroup, *listen;
	uint64_t keep;
	const struct engine *engine;
};

static bool check_options(const struct watch *watch)
{
	const struct record_options *options = &watch->options;
	int targets = !!options->command + !!options->pids.count + !!watch->unit + !!watch->cgroup;

	vec_for_each (folder, &options->debug_search.folders) {
		if (!access(*folder, R_OK))
			continue;
		log_error(
			"cannot read --debug-dir %s: %m; name the folder that has the debug files",
			*folder);
		return false;
	}
	if (!targets)
		log_error("there is nothing to watch; give --unit, --cgroup, --pid, or a command "
			  "after --");
	else if (targets > 1)
		log_error("--unit, --cgroup, --pid and a command exclude each other; choose one");
	else if (watch->keep < SMALLEST_KEEP)
		log_error("--keep is %lu bytes, which is too small for a file; give at least 1MiB",
			  watch->keep);
	else if (!options->sample_bytes || options->sample_bytes > TRACE_MAX_SAMPLE_BYTES)
		log_error("--sample is out of range; give the bytes between samples, from 1 to 1G, "
			  "and try 512K");
	else if (!strcmp(options->output, "-"))
		log_error("watch writes a folder, and not the standard output; name one with -o");
	else
		return true;
	return false;
}

static bool choose_engine(struct watch *watch, const char *name)
{
	if ((watch->unit || watch->cgroup) && strcmp(name, SOURCE_LIBRARY) != 0) {
		log_error("only the preload engine follows a unit or a cgroup; leave --engine out, "
			  "or use --pid");
		return false;
	}
	return (watch->engine = engine_choose(name, &watch->options));
}

static int record(struct watch *watch, const char *cgroup, struct shelf *shelf,
		  struct watch_server *server)
{
	struct rotation *rotation = rotation_new(shelf, watch_server_listener(server));

	watch->options.store = rotation_store(rotation);

	struct recording *recording = recording_open(&watch->options);

	if (!recording_has_failed(recording)) {
		struct newcomers *newcomers = newcomers_open(recording, cgroup);

		if (cgroup)
			log_note("watching %s; Ctrl-C ends the recording and leaves its processes "
				 "running",
				 cgroup);
		engine_run(watch->engine, recording);
		newcomers_close(newcomers);
	}

	int status = recording_close(recording);

	rotation_free(rotation);
	return status;
}

// All that can be refused is tried before any process is touched.
static int prepare_and_record(struct watch *watch)
{
	AUTO_FREE char *cgroup = watch->unit     ? cgroup_of_unit(watch->unit)
				 : watch->cgroup ? cgroup_find(watch->cgroup)
						 : NULL;
	CLEANUP(watch_server_stop) struct watch_server server = WATCH_SERVER_NONE;
	CLEANUP(user_free) struct user user = {0};

	if (((watch->unit || watch->cgroup) && !cgroup) ||
	    !user_find(&user, watch->options.keep_root) ||
	    (watch->listen && !watch_server_listen(&server, watch->listen)))
		return EXIT_RECORDER_FAILED;

	CLEANUP(shelf_close) struct shelf shelf;

	if (!shelf_open(&shelf, watch->options.output, watch->keep, &user) ||
	    (watch->listen && !watch_server_start(&server, &user)))
		return EXIT_RECORDER_FAILED;
	return record(watch, cgroup, &shelf, &server);
}

int watch_command(int argc, char **argv)
{
	struct watch watch = {{.output = "memtrack.watch",
			       .children = true,
			       .attaches_later = true,
			       .stacks = true,
			       .sample_bytes = 512 << 10,
			       .never_block = true,
			       .max_frames = DEFAULT_MAX_FRAMES},
			      .keep = 256 << 20};
	struct record_options *options = &watch.options;
	const char *engine = SOURCE_LIBRARY;
	AUTO_WORDS word_list pids = {0};
	uint32_t seed = 0;
	const struct flag flags[] = {
		{"output", 'o', .text = &options->output},
		{"unit", .text = &watch.unit},
		{"cgroup", .text = &watch.cgroup},
		{"pid", .list = &pids},
		{"keep", .size = &watch.keep},
		{"listen", .text = &watch.listen},
		{"sample", .size = &options->sample_bytes},
		{"sample-seed", .number = &seed},
		{"python", .is_set = &options->python},
		{"duration", .duration_ns = &options->duration_ns},
		{"engine", .text = &engine},
		{"debug-dir", .list = &options->debug_search.folders},
		{"keep-root", .is_set = &options->keep_root},
		{0},
	};
	int status;
	char **command = run_flags_parse(argc, argv, flags, help, &status);

	if (!command)
		return status;
	log_failure_status = EXIT_RECORDER_FAILED;
	options->command = *command ? command : NULL;
	options->sample_seed = seed ?: monotonic_ns();
	status = run_flags_parse_pids(&pids, &options->pids) && check_options(&watch) &&
				 choose_engine(&watch, engine)
			 ? prepare_and_record(&watch)
			 : EXIT_RECORDER_FAILED;
	vec_free(&options->pids);
	return status;
}
