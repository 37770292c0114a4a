#include "sources/uprobes/verifier.h"

#include <errno.h>
#include <string.h>

#include "sources/uprobes/features.h"
#include "sources/uprobes/library_log.h"
#include "sources/uprobes/programs.h"
#include "util/log.h"

enum {
	LOG_SIZE = 16 << 20,
	LOG_INSTRUCTIONS = 1,
	LOG_STATISTICS = 4
};

struct subject {
	const char *object_path;
	struct program_settings settings;
	struct bpf_object *object;
};

static bool open_subject(struct subject *subject)
{
	library_log_start();
	subject->object = subject->object_path ? bpf_object__open(subject->object_path)
					       : programs_open(&subject->settings);
	return subject->object != NULL;
}

static int load_alone(struct subject subject, const char *name, char *log, __u32 log_level)
{
	struct bpf_program *program;

	log[0] = '\0';
	if (!open_subject(&subject))
		return -errno;
	bpf_object__for_each_program(program, subject.object)
	{
		bpf_program__set_autoload(program, !strcmp(bpf_program__name(program), name));
		bpf_program__set_log_buf(program, log, LOG_SIZE);
		bpf_program__set_log_level(program, log_level);
	}

	int error = bpf_object__load(subject.object);

	bpf_object__close(subject.object);
	return error;
}

static unsigned long number_after(const char *log, const char *label)
{
	const char *at = strstr(log, label);

	return at ? strtoul(at + strlen(label), NULL, 10) : 0;
}

// The log gives each function's depth, as in "stack depth 96+24+0", or from Linux 7 the most.
static unsigned long stack_depth(const char *log)
{
	if (strstr(log, "stack depth max "))
		return number_after(log, "stack depth max ");

	char *at = strstr((char *)log, "stack depth ");
	unsigned long total = 0;

	for (at = at ? at + strlen("stack depth") : NULL; at && (*at == ' ' || *at == '+');)
		total += strtoul(at + 1, &at, 10);
	return total;
}

static bool check_program(const struct subject *subject, const char *name, const char *variant,
			  bool available, bool optional)
{
	AUTO_FREE char *log = xcalloc(1, LOG_SIZE);
	uint64_t start_ns = monotonic_ns();
	int error = available ? load_alone(*subject, name, log, LOG_STATISTICS) : 0;
	double load_ms = (double)(monotonic_ns() - start_ns) / NS_PER_MS;
	unsigned long instructions = number_after(log, "processed ");
	// A kernel that lacks or forbids the hook refuses before the verifier has seen anything.
	bool rejected = error && !(optional && !instructions);

	printf("%s\t%s\t%s\t%lu\t%lu\t%lu\t%.1f\n", name, variant,
	       rejected              ? "rejected"
	       : error || !available ? "unavailable"
				     : "ok",
	       instructions, number_after(log, "total_states "), stack_depth(log), load_ms);
	if (rejected) {
		fflush(stdout);
		log_error("the verifier rejected %s (%s): %s", name, variant, strerror(-error));
		load_alone(*subject, name, log, LOG_INSTRUCTIONS);
		if (*log)
			print_log_end(log);
		else
			library_log_print_end();
	}
	return !rejected;
}

static const struct {
	const char *of_uprobe, *of_hook;
	bool direct, multi;
} variants[] = {
	{"perf", "default", false, false},
	{"multi", NULL, true, true},
	{"direct-perf", "direct", true, false},
};

bool verifier_report(const char *object_path)
{
	// In a pid namespace, ids are looked up the long way. The direct object has every program.
	struct subject subject = {
		object_path, .settings = {.pid_namespace = 1, .direct = true, .sample_bytes = 1}};
	struct bpf_program *program;
	bool accepted = true;

	if (!open_subject(&subject)) {
		log_error("cannot open %s: %m; give a BPF object file",
			  object_path ?: "the programs");
		return false;
	}
	bpf_object__for_each_program(program, subject.object)
	{
		const char *name = bpf_program__name(program);
		enum program_group group = object_path ? 0 : programs_group_of(program);

		for (size_t i = 0; i < (object_path ? 1 : ARRAY_SIZE(variants)); i++) {
			const char *variant =
				group == GROUP_HEAP ? variants[i].of_uprobe : variants[i].of_hook;

			subject.settings.direct = variants[i].direct;
			subject.settings.multi = variants[i].multi;
			if (variant && (variants[i].direct ||
					!(group & (GROUP_MAPPING_EVENTS | GROUP_RSS_EVENTS))))
				accepted &=
					check_program(&subject, name, variant,
						      !variants[i].direct ||
							      feature_present(FEATURE_UPROBE_MULTI),
						      group == GROUP_RMAP);
		}
	}
	bpf_object__close(subject.object);
	return accepted;
}
