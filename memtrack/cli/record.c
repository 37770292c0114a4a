#include <string.h>

#include "binary/allocators/entry_points.h"
#include "cli/commands.h"
#include "cli/engines.h"
#include "cli/region_flags.h"
#include "cli/run_flags.h"
#include "cli/test_limits.h"
#include "record/capabilities.h"
#include "record/heapscan/inspection.h"
#include "trace/format.h"
#include "util/log.h"

#define NOT_GIVEN UINT64_MAX

static const char help[] =
	"usage: memtrack record [OPTION]... -- COMMAND [ARGUMENT]...\n"
	"       memtrack record [OPTION]... --pid PID [--pid PID]...\n\n"
	"Records every allocation of a command and of the processes that it starts.\n\n"
	"  -o, --output FILE    the trace (default: memtrack.trace)\n"
	"  --engine NAME        auto (the default), bpf or preload\n"
	"  --no-stacks          record sizes and addresses only\n"
	"  --leak-check         find the blocks that no pointer leads to, as each process ends\n"
	"  --holders            find which variables keep the live heap, and through what\n"
	"  --resident           find what the resident pages hold\n"
	"  --python             name Python's functions and lines, and count its small objects\n"
	"  --python-objects     the same, but record each small object and not a sample\n"
	"  --rss                also record resident memory over time\n"
	"  --mmap               also record mmap, mremap and brk, with stacks\n" REGION_FLAGS_HELP
	"  --pytest             make each of pytest's tests a region, and check their limits\n"
	"  --pid PID            attach to a running process, until Ctrl-C; may be repeated\n"
	"  --children           with --pid: attach to its running descendants too\n"
	"  --duration TIME      stop recording after this long, as in 30s or 5m\n"
	"  --max-size SIZE      stop recording when the trace is this large, as in 100M\n"
	"  --sample SIZE        record about one block for each SIZE bytes; try 512K\n"
	"  --sample-seed N      pick the same blocks on each run\n"
	"  --never-block        drop and count events rather than hold the program;\n"
	"                       --sample implies it\n"
	"  --allocator F:SHAPE  also record the function F, as in 'pool_get:alloc(_,size)'\n"
	"  --max-frames N       cut stacks after N frames (default: 2048)\n"
	"  --debug-dir DIR      look for separate debug files in DIR too\n"
	"  --debuginfod         fetch missing debug files from DEBUGINFOD_URLS\n"
	"  --keep-root          under sudo, run the command as root\n"
	"  --fallback NAMES     force a slower path: perf-links, thread-filter,\n"
	"                       entry-placement, remote-stacks, exit-probes or raw-tracepoints\n\n"
	"Exits with the command's status; 125 if memtrack failed or the trace is incomplete,\n"
	"126 if the command cannot run, and 127 if it is not found.\n\n"
	"Examples:\n"
	"  sudo memtrack record -o app.trace -- ./app --input data\n"
	"  sudo memtrack record --rss --mmap -- make -j8\n"
	"  sudo memtrack record --pid 4242 --children --duration 30s\n";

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
	if (!options->command && !options->pids.count)
		log_error("there is nothing to record; name a command after --, or use --pid");
	else if (options->command && options->pids.count)
		log_error("--pid and a command exclude each other; choose one");
	else if (options->regions && options->pids.count)
		log_error("a process that already runs cannot be told of regions; leave --regions "
			  "or --pid out");
	else if (options->children && options->command)
		log_error("--children is for --pid; a command's children are always recorded");
	else if (options->leak_check && options->never_block)
		log_error("--leak-check has to know every block, and stops the program to scan it; "
			  "leave "
			  "--sample and --never-block out");
	else if (options->holders && options->never_block)
		log_error("--holders has to know every block, and stops the program to scan it; "
			  "leave --sample and --never-block out");
	else if (options->max_size < TRACE_SMALLEST_LIMIT)
		log_error("--max-size is too small for a trace; give at least 4K");
	else if (options->sample_bytes > TRACE_MAX_SAMPLE_BYTES)
		log_error("--sample is too large; give at most 1G, and try 512K");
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
	return record_to_store(argc, argv, NULL);
}

int record_to_store(int argc, char **argv, const struct trace_store *store)
{
	struct record_options options = {.output = "memtrack.trace",
					 .max_size = UINT64_MAX,
					 .max_frames = DEFAULT_MAX_FRAMES};
	const char *engine_name = "auto", *fallbacks = NULL;
	AUTO_WORDS word_list allocators = {0};
	CLEANUP(test_limits_free) struct test_limits *limits = test_limits_new();
	struct region_options regions = {.judge = test_limits_judge, .judge_context = limits};
	bool no_stacks = false;
	uint64_t sample_bytes = NOT_GIVEN;
	AUTO_WORDS word_list pids = {0};
	uint32_t seed = 0;
	const struct flag flags[] = {
		{"output", 'o', .text = &options.output},
		{"engine", .text = &engine_name},
		{"no-stacks", .is_set = &no_stacks},
		{"python", .is_set = &options.python},
		{"python-objects", .is_set = &options.python_objects},
		{"rss", .is_set = &options.rss},
		{"leak-check", .is_set = &options.leak_check},
		{"holders", .is_set = &options.holders},
		{"resident", .is_set = &options.resident},
		{"mmap", .is_set = &options.mmap},
		REGION_FLAGS(regions),
		{"pytest", .is_set = &regions.pytest},
		{"pid", .list = &pids},
		{"children", .is_set = &options.children},
		{"duration", .duration_ns = &options.duration_ns},
		{"max-size", .size = &options.max_size},
		{"sample", .size = &sample_bytes},
		{"sample-seed", .number = &seed},
		{"never-block", .is_set = &options.never_block},
		{"allocator", .list = &allocators},
		{"max-frames", .number = &options.max_frames},
		{"debug-dir", .list = &options.debug_search.folders},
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
	if (!sample_bytes) {
		log_error("--sample is 0; give the bytes between samples, such as 512K, or leave "
			  "it out");
		return EXIT_RECORDER_FAILED;
	}
	options.sample_bytes = sample_bytes == NOT_GIVEN ? 0 : sample_bytes;
	options.store = options.sample_bytes ? store : NULL;
	options.sample_seed = seed ?: monotonic_ns();
	options.never_block |= options.sample_bytes != 0;
	options.stacks = !no_stacks;
	// One sample stands for hundreds of objects, and could decide a test's limit.
	options.python_objects |= regions.pytest && !options.python && !options.sample_bytes;
	options.python |= regions.pytest;
	// A scan of memory needs each block's true size.
	options.python_objects |=
		options.python && (options_scan_heap(&options) || options.resident);
	options.python |= options.python_objects;
	options.has_own_allocators = allocators.count;
	options.regions = region_options_settle(&regions);
	if (!run_flags_parse_pids(&pids, &options.pids) || !check_options(&options) ||
	    !add_allocators(&allocators) || !fallbacks_parse(fallbacks, &options.fallbacks) ||
	    !fallbacks_parse(getenv("MEMTRACK_FALLBACK"), &options.fallbacks))
		return EXIT_RECORDER_FAILED;

	const struct engine *engine = engine_choose(engine_name, &options);

	if (!engine)
		return EXIT_RECORDER_FAILED;

	struct recording *recording = recording_open(&options);

	if (!recording_has_failed(recording)) {
		struct region_server *server = region_server_open(recording, &regions);

		inspection_open(recording);
		if (!recording_has_failed(recording))
			engine_run(engine, recording);
		inspection_close(recording);
		region_server_close(server);
	}
	return recording_close(recording);
}
