#include "views/ab.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack ab [OPTION]... 'BASE CMD' 'HEAD CMD'\n\n"
	"Times two shell commands in alternating rounds, and tells a change from noise.\n"
	"Nothing is traced. A command that fails ends the comparison with status 2.\n\n"
	"  --rounds N           runs of each command (10)\n"
	"  --warmup N           runs of each before those, which are not counted (1)\n"
	"  --prepare CMD        run before every run, outside the timing\n"
	"  --fail-on RULE       exit 1 if the medians meet the rule and the change stands out;\n"
	"                       a rule tests wall, user, system or rss, and may be repeated\n"
	"  --format FORMAT      text, markdown, json, or tsv for each run's figures\n"
	"  -o, --output FILE    write to FILE rather than stdout\n"
	"  --save-json FILE     also write JSON to FILE\n"
	"  --save-tsv FILE      also write TSV to FILE\n"
	"  --show-output        pass the commands' output on to stderr\n\n"
	"A change stands out if p < 0.05 in Wilcoxon's signed-rank test on the rounds' "
	"differences,\n"
	"which takes at least 6 rounds. A rule's amount may be a time, such as 20ms or 1.5s.\n"
	"Times include the shell's start and the children that it waits for. RSS is the largest\n"
	"process's, and never below about 3 MiB. The commands get no input.\n\n"
	"Examples:\n"
	"  memtrack ab 'old/app input' 'new/app input'\n"
	"  memtrack ab --rounds 20 --prepare 'rm -f out.db' --fail-on 'wall>=5%' \\\n"
	"      --fail-on 'rss>=10MiB' 'old/app out.db' 'new/app out.db'\n";

enum {
	MAX_ROUNDS = 100000,
	ERROR_TAIL_BYTES = 2000
};

struct plan {
	uint32_t rounds, warmups;
	const char *prepare;
	bool shows_output;
};

struct destination {
	const char *path;
	ab_writer *write;
	struct output output;
};

static uint64_t timeval_ns(struct timeval time)
{
	return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_usec * 1000;
}

static _Noreturn void become_command(const char *command, int errors)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (null >= 0 && dup2(null, STDIN_FILENO) >= 0 &&
	    dup2(errors < 0 ? STDERR_FILENO : null, STDOUT_FILENO) >= 0 &&
	    (errors < 0 || dup2(errors, STDERR_FILENO) >= 0))
		execl("/bin/sh", "sh", "-c", command, NULL);
	log_error("cannot run /bin/sh: %s", strerror(errno));
	_exit(EXIT_CANNOT_RUN);
}

static void log_failure(const char *command, int status, int errors)
{
	char tail[ERROR_TAIL_BYTES];
	off_t size = lseek(errors, 0, SEEK_END);
	ssize_t got = pread(errors, tail, sizeof(tail), MAX(size - ERROR_TAIL_BYTES, 0));

	if (got > 0)
		fprintf(stderr, "%.*s%s", (int)got, tail, tail[got - 1] == '\n' ? "" : "\n");
	log_error("'%s' %s %d, so its time means nothing; make it succeed first", command,
		  WIFEXITED(status) ? "exited with status" : "was ended by signal",
		  WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

// A child's peak RSS starts from what it had before its exec. After fork that is a few pages;
// after vfork or posix_spawn it would be all of memtrack's.
static bool run(const struct plan *plan, const char *command, uint64_t values[MEASURE_KINDS])
{
	AUTO_CLOSE int errors = plan->shows_output ? -1 : memfd_create("stderr", MFD_CLOEXEC);
	uint64_t start_ns = monotonic_ns();
	struct rusage usage;
	pid_t child = fork();
	int status;

	if (!child)
		become_command(command, errors);
	if (child < 0 || TEMP_FAILURE_RETRY(wait4(child, &status, 0, &usage)) < 0) {
		log_error("cannot run '%s': %s", command, strerror(errno));
		return false;
	}
	values[MEASURE_WALL] = monotonic_ns() - start_ns;
	values[MEASURE_USER] = timeval_ns(usage.ru_utime);
	values[MEASURE_SYSTEM] = timeval_ns(usage.ru_stime);
	values[MEASURE_RSS] = (uint64_t)usage.ru_maxrss * 1024;
	if (status)
		log_failure(command, status, errors);
	return !status;
}

static bool run_round(const struct plan *plan, const char *const *commands, size_t index,
		      struct round *round)
{
	for (size_t turn = 0; turn < SIDES; turn++) {
		enum side side = (round_first_side(index) + turn) % SIDES;
		uint64_t ignored[MEASURE_KINDS];

		if ((plan->prepare && !run(plan, plan->prepare, ignored)) ||
		    !run(plan, commands[side], round->values[side]))
			return false;
	}
	return true;
}

static bool run_rounds(const struct plan *plan, const char *const *commands, struct round *rounds)
{
	bool shows_progress = isatty(STDERR_FILENO) && !plan->shows_output, succeeded = true;

	signal(SIGCHLD, SIG_DFL); // an inherited SIG_IGN would leave nothing to wait for
	for (size_t i = 0; succeeded && i < plan->warmups; i++)
		succeeded = run_round(plan, commands, i, &rounds[0]);
	for (size_t i = 0; succeeded && i < plan->rounds; i++) {
		if (shows_progress)
			fprintf(stderr, "round %zu of %u\r", i + 1, plan->rounds);
		succeeded = run_round(plan, commands, i, &rounds[i]);
	}
	if (shows_progress)
		fputs("\033[K", stderr);
	return succeeded;
}

static ab_writer *find_writer(const char *format)
{
	if (!strcasecmp(format, "text") || !strcasecmp(format, "markdown"))
		return ab_write;
	if (!strcasecmp(format, "json"))
		return ab_write_json;
	if (!strcasecmp(format, "tsv"))
		return ab_write_tsv;
	log_error("'%s' is not a format; use --format text|markdown|json|tsv", format);
	return NULL;
}

static bool check_plan(const struct plan *plan, const struct ab_result *result)
{
	if (!*result->commands[SIDE_BASE] || !*result->commands[SIDE_HEAD])
		log_error("a command is empty; give two, each in quotes");
	else if (!plan->rounds || plan->rounds > MAX_ROUNDS)
		log_error("--rounds takes a number from 1 to %d", MAX_ROUNDS);
	else if (result->rules.count && plan->rounds < FEWEST_TELLING_ROUNDS)
		log_error(
			"no change can stand out in %u rounds, so --fail-on could never fail; use "
			"--rounds %d or more",
			plan->rounds, FEWEST_TELLING_ROUNDS);
	else
		return true;
	return false;
}

// Outputs are opened first, so that a long comparison is not lost to a bad path.
static int compare(const struct plan *plan, struct ab_result *result, struct destination *to,
		   size_t count, bool markdown)
{
	AUTO_FREE struct round *rounds = xcalloc(plan->rounds, sizeof(*rounds));
	bool written = true;

	for (size_t i = 0; i < count; i++)
		if ((!i || to[i].path) && !output_open(&to[i].output, to[i].path))
			return EXIT_BAD_INPUT;
	if (!run_rounds(plan, result->commands, rounds))
		return EXIT_BAD_INPUT;
	result->rounds = rounds;
	result->round_count = plan->rounds;
	for (enum measure measure = 0; measure < MEASURE_KINDS; measure++)
		result->comparisons[measure] = rounds_compare(rounds, plan->rounds, measure);
	for (size_t i = 0; i < count; i++) {
		struct view view = {.out = to[i].output.file, .markdown = markdown};

		if (!view.out)
			continue;
		view.color = output_wants_color(&to[i].output);
		to[i].write(&view, result);
		written &= output_commit(&to[i].output);
	}
	return !written ? EXIT_BAD_INPUT : ab_failed(result) ? EXIT_GATE_FAILED : EXIT_SUCCESS;
}

int ab_command(int argc, char **argv)
{
	struct plan plan = {.rounds = 10, .warmups = 1};
	struct destination to[] = {{0}, {.write = ab_write_json}, {.write = ab_write_tsv}};
	AUTO_WORDS word_list rule_texts = {0};
	const char *format = "text";
	const struct flag flags[] = {
		{"rounds", .number = &plan.rounds},   {"warmup", .number = &plan.warmups},
		{"prepare", .text = &plan.prepare},   {"show-output", .is_set = &plan.shows_output},
		{"fail-on", .list = &rule_texts},     {"format", .text = &format},
		{"output", 'o', .text = &to[0].path}, {"save-json", .text = &to[1].path},
		{"save-tsv", .text = &to[2].path},    {0},
	};
	int status;
	char **commands = flags_parse(argc, argv, flags, (struct usage){help, SIDES}, &status);

	if (!commands)
		return status;

	AUTO_FREE struct threshold *rules = xcalloc(rule_texts.count, sizeof(*rules));
	struct ab_result result = {.commands = {commands[0], commands[1]},
				   .rules = {rules, rule_texts.count}};

	for (size_t i = 0; i < rule_texts.count; i++)
		if (!threshold_parse(&rules[i], rule_texts.items[i], measures, MEASURE_KINDS))
			return EXIT_BAD_INPUT;
	if (!(to[0].write = find_writer(format)) || !check_plan(&plan, &result))
		return EXIT_BAD_INPUT;
	status = compare(&plan, &result, to, ARRAY_SIZE(to), !strcasecmp(format, "markdown"));
	for (size_t i = 0; i < ARRAY_SIZE(to); i++)
		output_discard(&to[i].output);
	return status;
}
