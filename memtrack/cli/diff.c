#include "cli/commands.h"
#include "cli/query.h"
#include "util/log.h"
#include "views/changes.h"

static const char help[] =
	"usage: memtrack diff BASE HEAD [OPTION]...\n\n"
	"Compares two traces, matching stacks by function name.\n\n"
	"  --format FORMAT      text, markdown, json, or svg for a differential flame graph\n"
	"  --fail-on RULE       exit 1 if HEAD minus BASE meets the rule; may be "
	"repeated\n" QUERY_LIST_HELP QUERY_HELP "\n"
	"A rule is a metric or rss, then > or >=, then an amount: 100, 1.5MiB or 5% (of BASE).\n"
	"K, M, G and KiB, MiB, GiB are powers of 1024; kB, MB, GB are powers of 1000.\n"
	"'self>=3pp' fails when any function's share of the CPU samples grows by 3 percentage\n"
	"points, and by more than sampling noise. A rule that cannot be judged exits 2.\n\n"
	"Examples:\n"
	"  memtrack diff main.trace new.trace\n"
	"  memtrack diff main.trace new.trace --fail-on 'peak>=1MiB' --fail-on 'leaked>0'\n"
	"  memtrack diff main.trace new.trace --format svg --metric count -o change.svg\n";

static changes_writer *find_writer(const char *format, struct view *view)
{
	view->markdown = !strcasecmp(format, "markdown");
	if (view->markdown || !strcasecmp(format, "text"))
		return changes_write;
	if (!strcasecmp(format, "json"))
		return changes_write_json;
	if (!strcasecmp(format, "svg"))
		return changes_write_svg;
	log_error("'%s' is not a format; use --format text|markdown|json|svg", format);
	return NULL;
}

// A module or function may be new in HEAD. One that has left HEAD may only have been renamed, so
// a gate does not accept that.
static bool check_filter(const struct diff *diff, bool gated)
{
	return filter_check_scope(diff->base) && filter_check_scope(diff->head) &&
	       ((!gated && filter_finds_frames(diff->base)) || filter_check_frames(diff->head));
}

static int judge(struct query *query, struct diff *diff, struct rules rules, changes_writer *write)
{
	bool shows_verdicts = write == changes_write && query->view.out == stdout;
	int status = EXIT_SUCCESS;

	for (size_t i = 0; i < rules.count; i++)
		if (!diff_can_judge(diff, &rules.items[i]))
			return EXIT_BAD_INPUT;
	if (!shows_verdicts || !isatty(STDOUT_FILENO)) {
		warn_of_gaps(diff->base);
		warn_of_gaps(diff->head);
	}
	if (!check_filter(diff, rules.count))
		return EXIT_BAD_INPUT;
	write(&query->view, diff, rules);
	if (!output_commit(&query->output))
		return EXIT_BAD_INPUT;
	for (size_t i = 0; i < rules.count; i++) {
		if (!diff_trips(diff, &rules.items[i]))
			continue;
		status = EXIT_GATE_FAILED;
		if (!shows_verdicts)
			log_note("the rule '%s' failed", rules.items[i].text);
	}
	return status;
}

int diff_command(int argc, char **argv)
{
	AUTO_QUERY struct query query = QUERY_DEFAULTS;
	AUTO_WORDS word_list rule_texts = {0};
	const char *format = "text";
	const struct flag flags[] = {
		{"format", .text = &format},
		{"fail-on", .list = &rule_texts},
		QUERY_FLAGS(query),
		QUERY_LIST_FLAGS(query),
		{0},
	};
	int status;
	char **paths = flags_parse(argc, argv, flags, (struct usage){help, 2}, &status);

	if (!paths)
		return status;

	AUTO_FREE struct threshold *rules = xcalloc(rule_texts.count, sizeof(*rules));
	changes_writer *write = find_writer(format, &query.view);

	for (size_t i = 0; i < rule_texts.count; i++)
		if (!diff_parse_rule(&rules[i], rule_texts.items[i]))
			return EXIT_BAD_INPUT;
	if (!write || !query_prepare(&query, write == changes_write_json ? 20 : 5))
		return EXIT_BAD_INPUT;

	AUTO_REPLAY struct replay *base = query_open(&query, paths[0]);
	AUTO_REPLAY struct replay *head = base ? query_open(&query, paths[1]) : NULL;

	if (!head)
		return EXIT_BAD_INPUT;

	struct diff diff;

	diff_init(&diff, replay_finish(base), replay_finish(head));
	status = judge(&query, &diff, (struct rules){rules, rule_texts.count}, write);
	diff_free(&diff);
	return status;
}
