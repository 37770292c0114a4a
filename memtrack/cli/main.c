#include <string.h>

#include "cli/commands.h"
#include "cli/own_stack.h"
#include "record/capabilities.h"
#include "trace/format.h"
#include "util/log.h"

static const struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{"record", record_command, "record the allocations of a command or a running process"},
	{"watch", watch_command, "keep recording a service, in bounded space, across restarts"},
	{"cpu", cpu_command, "sample where a command spends its CPU time"},
	{"region", region_command, "start or stop a region, from a script that is being recorded"},
	{"report", report_command, "print the totals and top stacks of a trace"},
	{"top", top_command, "watch what holds memory, live, in a process or a growing trace"},
	{"export", export_command, "write a trace as a flame graph, a page or another tool's file"},
	{"diff", diff_command, "compare two traces, and fail on a regression"},
	{"ab", ab_command, "time two commands in alternating rounds"},
	{"track", track_command, "record a command into CodSpeed's artifact format"},
	{"doctor", doctor_command, "show what this kernel offers, and how to mend what is missing"},
	{"setup", setup_command, "let one group record without sudo, and install perf"},
};

static void print_usage(FILE *out)
{
	fputs("usage: memtrack COMMAND [OPTION]...\n\n"
	      "Records every allocation of a program, and shows what holds its memory.\n\n"
	      "Commands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].summary);
	fputs("\nExamples:\n"
	      "  memtrack record -o app.trace -- ./app --input data\n"
	      "  memtrack report app.trace\n"
	      "  memtrack export app.trace --format html -o app.html\n"
	      "  memtrack diff main.trace app.trace --fail-on 'peak>=1MiB'\n\n"
	      "`memtrack COMMAND --help` describes a command; `memtrack --version` names the "
	      "release.\n",
	      out);
}

static int run(int argc, char **argv)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[0], commands[i].name))
			return commands[i].run(argc, argv);
	log_error("'%s' is not a command; `memtrack --help` lists them", argv[0]);
	return EXIT_BAD_INPUT;
}

static bool loads_bpf(const char *command)
{
	return !strcmp(command, "record") || !strcmp(command, "track") || !strcmp(command, "top") ||
	       !strcmp(command, "watch") || !strcmp(command, "doctor");
}

static int dispatch(int argc, char **argv)
{
	if (!capabilities_restrict(argc > 1 && loads_bpf(argv[1])))
		return EXIT_BAD_INPUT;
	if (argc < 2) {
		print_usage(stderr);
		return EXIT_BAD_INPUT;
	}
	if (!strcmp(argv[1], "help") && argc > 2)
		return run(2, (char *[]){argv[2], "--help", NULL});
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
		print_usage(stdout);
		return EXIT_SUCCESS;
	}
	if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V")) {
		printf("memtrack " MEMTRACK_VERSION " (trace format %d)\n", TRACE_FORMAT_VERSION);
		return EXIT_SUCCESS;
	}
	return run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	return run_with_enough_stack(dispatch, argc, argv);
}
