#include <string.h>

#include "cli/commands.h"
#include "cli/region_flags.h"
#include "cli/run_flags.h"
#include "sources/cpu/engine.h"
#include "sources/cpu/perf_find.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack cpu [OPTION]... -- COMMAND [ARGUMENT]...\n\n"
	"Samples where a command and the processes that it starts spend their CPU time, with "
	"perf.\n"
	"`memtrack report`, `export` and `diff` read the result.\n\n"
	"  -o, --output FILE    the trace (default: memtrack.trace)\n"
	"  --freq HZ            samples for each second of CPU time (default: 997)\n"
	"  --call-graph METHOD  dwarf (the default), or fp for code with frame pointers\n"
	"  --stack-size BYTES   how much of each stack dwarf copies (default: 32768)\n"
	"  --software-clock     sample on a timer even where there is a cycle counter\n"
	"  --user-only          leave out the time spent in the kernel\n"
	"  --perf-data FILE     also keep perf's own data, for `perf report -i "
	"FILE`\n" REGION_FLAGS_HELP
	"  --debug-dir DIR      look for separate debug files in DIR too\n"
	"  --debuginfod         fetch missing debug files from DEBUGINFOD_URLS\n"
	"  --keep-root          under sudo, run the command as root\n\n"
	"With dwarf, a stack deeper than --stack-size (at most 65528) is marked as truncated, and "
	"each\n"
	"sample takes that many bytes of --perf-data. fp is cheaper, but stops at 127 frames or at "
	"a\n"
	"function without a frame pointer; if the innermost has none, its caller is missing.\n\n"
	"Exits with the command's status; 125 if memtrack failed or samples were lost,\n"
	"126 if the command cannot run, and 127 if it is not found.\n\n"
	"Examples:\n"
	"  memtrack cpu -o app.trace -- ./app --input data\n"
	"  memtrack cpu --regions -- ./benchmark\n"
	"  memtrack cpu -- node --perf-basic-prof server.js\n";

static bool check_options(char **command, const struct cpu_options *cpu, const char *call_graph)
{
	if (!*command)
		log_error("there is nothing to profile; name a command after --");
	else if (!cpu->frequency)
		log_error("--freq is 0; give the samples for each second, such as 997");
	else if (!cpu->frame_pointers && strcmp(call_graph, "dwarf") != 0)
		log_error("'%s' is not a kind of call graph; use dwarf or fp", call_graph);
	else if (!cpu->stack_size || cpu->stack_size > MOST_STACK_SIZE || cpu->stack_size % 8)
		log_error("--stack-size is %u; give a multiple of 8, up to %d", cpu->stack_size,
			  MOST_STACK_SIZE);
	else
		return true;
	return false;
}

int cpu_command(int argc, char **argv)
{
	struct record_options options = {
		.output = "memtrack.trace", .stacks = true, .max_frames = DEFAULT_MAX_FRAMES};
	struct cpu_options cpu = {.frequency = DEFAULT_FREQUENCY, .stack_size = DEFAULT_STACK_SIZE};
	struct region_options regions = {.for_cpu = true};
	const char *call_graph = "dwarf";
	const struct flag flags[] = {
		{"output", 'o', .text = &options.output},
		{"freq", .number = &cpu.frequency},
		{"call-graph", .text = &call_graph},
		{"stack-size", .number = &cpu.stack_size},
		{"software-clock", .is_set = &cpu.software_clock},
		{"user-only", .is_set = &cpu.user_only},
		{"perf-data", .text = &cpu.perf_data},
		REGION_FLAGS(regions),
		{"debug-dir", .list = &options.debug_search.folders},
		{"debuginfod", .is_set = &options.debug_search.use_debuginfod},
		{"keep-root", .is_set = &options.keep_root},
		{0},
	};
	int status;

	options.command = run_flags_parse(argc, argv, flags, help, &status);
	if (!options.command)
		return status;
	log_failure_status = EXIT_RECORDER_FAILED;
	options.regions = region_options_settle(&regions);
	cpu.frame_pointers = !strcmp(call_graph, "fp");
	if (!check_options(options.command, &cpu, call_graph))
		return EXIT_RECORDER_FAILED;

	AUTO_FREE char *perf = perf_find("");

	if (!perf) {
		perf_report_missing();
		return EXIT_RECORDER_FAILED;
	}
	log_debug("perf is %s", perf);
	cpu.perf = perf;

	struct recording *recording = recording_open(&options);

	if (!recording_has_failed(recording)) {
		struct region_server *server = region_server_open(recording, &regions);

		if (!recording_has_failed(recording))
			cpu_engine_run(recording, &cpu);
		region_server_close(server);
	}
	return recording_close(recording);
}
