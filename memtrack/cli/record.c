#include "allocators/entry_points.h"
#include "cli/commands.h"
#include "cli/engines.h"
#include "cli/region_flags.h"
#include "cli/run_flags.h"
#include "record/capabilities.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack record [OPTION]... -- COMMAND [ARGUMENT]...\n"
	"       memtrack record [OPTION]... --pid PID\n\n"
	"Records every allocation of a command and of the processes that it starts.\n\n"
	"  -o, --output FILE    the trace (default: memtrack.trace)\n"
	"  --engine NAME        auto (the default), bpf or preload\n"
	"  --no-stacks          record sizes and addresses only\n"
	"  --rss                also record resident memory over time\n"
	"  --mmap               also record mmap, mremap and brk, with stacks\n" REGION_FLAGS_HELP
	"  --pid PID            attach to a running process, until Ctrl-C\n"
	"  --duration SECONDS   stop recording after this long\n"
	"  --allocator F:SHAPE  also record the function F, as in 'pool_get:alloc(_,size)'\n"
	"  --max-frames N       cut stacks after N frames (default: 2048)\n"
	"  --debug-dir DIR      look for separate debug files in DIR too\n"
	"  --debuginfod         fetch missing debug files from DEBUGINFOD_URLS\n"
	"  --keep-root          under sudo, run the command as root\n"
	"  --fallback NAMES     force a slower path: perf-links, thread-filter,\n"
	"                       entry-placement or remote-stacks\n\n"
	"Exits with the command's status; 125 if memtrack failed or the trace is incomplete,\n"
	"126 if the command cannot run, and 127 if it is not found.\n\n"
	"Examples:\n"
	"  sudo memtrack record -o app.trace -- ./app --input data\n"
	"  sudo memtrack record --rss --mmap -- make -j8\n"
	"  sudo memtrack record --pid 4242 --duration 30\n";

static bool parse_duration(const char *text, uint64_t *duration_ns)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || !(seconds >= 0.001 && seconds <= 1e9)) {
		log_error(
			"--duration is '%s'; give a positive number of seconds, such as 30 or 0.5",
			text);
		return false;
	}
	*duration_ns = (uint64_t)(seconds * NS_PER_SECOND);
	return true;
}

static bool add_allocators(const word_list *definitions)
{
	vec_for_each (definition, definitions) {
		const char *problem = entry_point_add(*definition);

		if (problem) {
			log_error("cannot use --allocator '%s': %s; an example is "
				  "'pool_get:alloc(_,size)'",
				  *definition, problem);
			return false;
		}
	}
	return true;
}

static bool check_options(const struct record_options *options)
{
	if (!options->command && !options->pid)
		log_error("there is nothing to record; name a command after --, or use --pid");
	else if (options->command && options->pid)
		log_error("--pid and a command exclude each other; choose one");
	else if (options->regions && options->pid)
		log_error("a process that already runs cannot be told of regions; leave --regions "
			  "or --pid out");
	else if (options->debug_search.use_debuginfod && capabilities_came_from_file())
		log_error("--debuginfod would run a network client with memtrack's capabilities; "
			  "use sudo, or --debug-dir");
	else if (!options->max_frames || options->max_frames > MOST_MAX_FRAMES)
		log_error("--max-frames is %u; give a number from 1 to %d", options->max_frames,
			  MOST_MAX_FRAMES);
	else
		return true;
	return false;
}

int record_command(int argc, char **argv)
{
	struct record_options options = {.output = "memtrack.trace",
					 .max_frames = DEFAULT_MAX_FRAMES};
	const char *engine_name = "auto", *duration = NULL, *fallbacks = NULL;
	AUTO_WORDS word_list allocators = {0};
	struct region_options regions = {0};
	bool no_stacks = false;
	uint32_t pid = 0;
	const struct flag flags[] = {
		{"output", 'o', .text = &options.output},
		{"engine", .text = &engine_name},
		{"no-stacks", .is_set = &no_stacks},
		{"rss", .is_set = &options.rss},
		{"mmap", .is_set = &options.mmap},
		REGION_FLAGS(regions),
		{"pid", .number = &pid},
		{"duration", .text = &duration},
		{"allocator", .list = &allocators},
		{"max-frames", .number = &options.max_frames},
		{"debug-dir", .text = &options.debug_search.extra_folder},
		{"debuginfod", .is_set = &options.debug_search.use_debuginfod},
		{"keep-root", .is_set = &options.keep_root},
		{"fallback", .text = &fallbacks},
		{0},
	};
	int status;
	char **command = run_flags_parse(argc, argv, flags, help, &status);

	if (!command)
		return status;
	log_failure_status = EXIT_RECORDER_FAILED;
	options.command = *command ? command : NULL;
	options.pid = (pid_t)pid;
	options.stacks = !no_stacks;
	options.has_own_allocators = allocators.count;
	options.regions = region_options_settle(&regions);
	if (!check_options(&options) || !add_allocators(&allocators) ||
	    (duration && !parse_duration(duration, &options.duration_ns)) ||
	    !fallbacks_parse(fallbacks, &options.fallbacks) ||
	    !fallbacks_parse(getenv("MEMTRACK_FALLBACK"), &options.fallbacks))
		return EXIT_RECORDER_FAILED;

	const struct engine *engine = engine_choose(engine_name, &options);

	if (!engine)
		return EXIT_RECORDER_FAILED;

	struct recording *recording = recording_open(&options);

	if (!recording_has_failed(recording)) {
		struct region_server *server = region_server_open(recording, &regions);

		if (!recording_has_failed(recording))
			engine->run(recording);
		region_server_close(server);
	}
	return recording_close(recording);
}
