#include <sys/utsname.h>

#include "cli/commands.h"
#include "cli/engines.h"
#include "cli/flags.h"
#include "record/capabilities.h"
#include "sources/uprobes/features.h"
#include "sources/uprobes/programs.h"
#include "sources/uprobes/token.h"
#include "sources/uprobes/verifier.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack doctor [OPTION]...\n\n"
	"Prints what this kernel offers this user, which path memtrack will take, and how to\n"
	"mend what is missing.\n\n"
	"  --json          print JSON\n"
	"  --verifier      load each BPF program, and print as TSV: program, variant, verdict,\n"
	"                  instructions, states, stack bytes and milliseconds\n"
	"  --object FILE   with --verifier, check this BPF object instead\n\n"
	"Exits 1 if no engine can run, or if a program is rejected.\n\n"
	"Examples:\n"
	"  sudo memtrack doctor\n"
	"  sudo memtrack doctor --verifier | column -t\n";

struct finding {
	const char *key, *label;
	bool present;
	const char *if_absent;
};

static void print_findings(const struct finding *findings, size_t count, bool json)
{
	for (const struct finding *finding = findings; finding < findings + count; finding++)
		if (json)
			printf("\"%s\":%s,", finding->key, finding->present ? "true" : "false");
		else if (finding->present)
			printf("%s: yes\n", finding->label);
		else
			printf("%s: no (%s)\n", finding->label, finding->if_absent);
}

static void print_kernel_features(const struct record_options *options, bool json)
{
	const char *obstacle = features_obstacle(options->fallbacks);
	bool permitted = feature_present(FEATURE_PERMITTED);
	const char *unknown = permitted ? NULL : "cannot be tried without BPF privileges";
	const struct finding findings[] = {
		{"bpf", "BPF recording", !obstacle, obstacle},
		{"btf", "kernel BTF", feature_present(FEATURE_BTF), "needs CONFIG_DEBUG_INFO_BTF"},
		{"ring_buffer", "ring buffer", feature_present(FEATURE_RING_BUFFER),
		 unknown ?: "needs Linux 5.8"},
		{"perf_uprobes", "perf-event uprobes", feature_present(FEATURE_PERF_UPROBES),
		 "needs CONFIG_UPROBE_EVENTS"},
		{"uprobe_multi", "uprobe_multi", feature_present(FEATURE_UPROBE_MULTI),
		 unknown ?: "needs Linux 6.6; without it, each new process costs more"},
		{"uprobe_multi_threads", "uprobe_multi follows threads",
		 feature_present(FEATURE_MULTI_THREADS),
		 unknown ?: "needs Linux 6.10 or its fix; perf events are used instead"},
		{"token", "delegated BPF token", token_is_in_use(),
		 "needed only in a user namespace"},
		{"rmap", "page-exact RSS", !obstacle && programs_rmap_works(),
		 unknown
			 ?: "needs Linux 6.8, not real-time, with fentry allowed; --rss still "
			    "reads the counters"},
	};

	print_findings(findings, ARRAY_SIZE(findings), json);
}

static int diagnose(const struct record_options *options, bool json)
{
	const char *chosen = NULL;
	struct utsname system;

	uname(&system);
	if (json)
		putchar('{');
	else
		printf("kernel: %s %s\n", system.release, system.machine);
	print_kernel_features(options, json);
	for (const struct engine *engine = engines; engine->name; engine++) {
		const char *obstacle = engine->obstacle(options);
		AUTO_FREE char *key = xasprintf("%s_engine", engine->name);
		AUTO_FREE char *label = xasprintf("%s engine", engine->name);

		print_findings(&(struct finding){key, label, !obstacle, obstacle}, 1, json);
		// The library comes last, and is preferred.
		if (!obstacle)
			chosen = engine->name;
	}

	const char *links = features_obstacle(options->fallbacks)       ? "none"
			    : features_choose_multi(options->fallbacks) ? "uprobe_multi"
									: "perf_event";

	printf(json ? "\"engine\":\"%s\",\"links\":\"%s\"}\n" : "engine: %s\nlinks: %s\n",
	       chosen ?: "none", links);
	return chosen ? EXIT_SUCCESS : EXIT_GATE_FAILED;
}

int doctor_command(int argc, char **argv)
{
	struct record_options options = {.command = (char *[]){"true", NULL}};
	bool json = false, verifier = false;
	const char *object = NULL;
	const struct flag flags[] = {
		{"json", .is_set = &json},
		{"verifier", .is_set = &verifier},
		{"object", .text = &object},
		{0},
	};
	int status;

	if (!flags_parse(argc, argv, flags, (struct usage){help, 0}, &status))
		return status;
	if (!fallbacks_parse(getenv("MEMTRACK_FALLBACK"), &options.fallbacks))
		return EXIT_BAD_INPUT;
	if (object && capabilities_came_from_file()) {
		log_error("--object would load any program with memtrack's capabilities; use sudo");
		return EXIT_BAD_INPUT;
	}
	if (!verifier && !object)
		return diagnose(&options, json);
	if (features_obstacle(0)) {
		log_error("%s", features_obstacle(0));
		return EXIT_BAD_INPUT;
	}
	return verifier_report(object) ? EXIT_SUCCESS : EXIT_GATE_FAILED;
}
