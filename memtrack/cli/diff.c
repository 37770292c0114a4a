#include "cli/commands.h"
#include "cli/gating.h"
#include "util/log.h"
#include "views/changes.h"

static const char help[] =
	"usage: memtrack diff BASE HEAD [OPTION]...\n\n"
	"Compares two traces, matching stacks by function name.\n\n"
	"  --format FORMAT      text, markdown, json, or svg for a differential flame graph\n"
	"  --base FILE          a further run of BASE; may be repeated\n"
	"  --head FILE          a further run of HEAD; may be repeated\n"
	"  --fail-on RULE       exit 1 if HEAD minus BASE meets the rule; may be "
	"repeated\n"
	"  --spare-threads      do not fail a threaded program's peak on one run a "
	"side\n" QUERY_LIST_HELP QUERY_HELP "\n"
	"A rule is a metric or rss, then > or >=, then an amount: 100, 1.5MiB or 5% (of BASE).\n"
	"K, M, G and KiB, MiB, GiB are powers of 1024; kB, MB, GB are powers of 1000.\n"
	"'stack:leaked>0' tests each stack by itself, and 'region:peak>=1MiB' each region.\n"
	"With further runs, or sampled traces, a rule fails only on a change that stands out\n"
	"from the noise.\n"
	"'self>=3pp' fails when any function's share of the CPU samples grows by 3 percentage\n"
	"points, and by more than sampling noise. A rule that cannot be judged exits 2.\n\n"
	"Examples:\n"
	"  memtrack diff main.trace new.trace\n"
	"  memtrack diff main.trace new.trace --fail-on 'peak>=1MiB' --fail-on 'leaked>0'\n"
	"  memtrack diff main1 new1 --base main2 --head new2 --base main3 --head new3 \\\n"
	"      --fail-on 'stack:peak>=1MiB'\n"
	"  memtrack diff main.trace new.trace --format svg --metric count -o change.svg\n";

// One side's traces, and what has been read of them.
struct side_input {
	word_list further_paths;
	struct replay *replays[MAX_RUNS];
};

static void side_input_free(struct side_input *input)
{
	vec_free(&input->further_paths);
	for (size_t i = 0; i < MAX_RUNS; i++)
		replay_free(input->replays[i]);
}

static changes_writer *find_writer(const char *format, struct query *query)
{
	if (!format)
		format = query_output_ends_with(query, ".svg")    ? "svg"
			 : query_output_ends_with(query, ".json") ? "json"
			 : query_output_ends_with(query, ".md")   ? "markdown"
			 : query_output_ends_with(query, ".html") ? "html"
								  : "text";
	query->view.markdown = !strcasecmp(format, "markdown");
	if (query->view.markdown || !strcasecmp(format, "text"))
		return changes_write;
	if (!strcasecmp(format, "json"))
		return changes_write_json;
	if (!strcasecmp(format, "svg"))
		return changes_write_svg;
	log_error("'%s' is not a format; use --format text|markdown|json|svg", format);
	return NULL;
}

static bool read_runs(struct query *query, const char *first_path, struct side_input *input,
		      struct runs *runs)
{
	runs->count = 1 + input->further_paths.count;
	if (runs->count > MAX_RUNS) {
		log_error("a side has %zu runs; the limit is %d", runs->count, MAX_RUNS);
		return false;
	}
	for (size_t i = 0; i < runs->count; i++) {
		input->replays[i] =
			query_open(query, i ? input->further_paths.items[i - 1] : first_path);
		if (!input->replays[i])
			return false;
		runs->items[i] = replay_finish(input->replays[i]);
	}
	return true;
}

// A module or function may be new in HEAD. One that has left HEAD may only have been renamed, so
// a gate does not accept that.
static bool check_filter(const struct diff *diff, bool gated)
{
	for (enum side side = 0; side < SIDES; side++)
		diff_for_each_run (run, diff, side)
			if (!filter_check_scope(*run))
				return false;
	return (!gated && filter_finds_frames(diff->base)) || filter_check_frames(diff->head);
}

static int judge(struct query *query, struct gating *gating, changes_writer *write)
{
	bool shows_verdicts = write == changes_write && query->view.out == stdout;
	struct diff *diff = &gating->diff;

	for (enum side side = 0; side < SIDES && !(shows_verdicts && isatty(STDOUT_FILENO)); side++)
		diff_for_each_run (run, diff, side)
			warn_of_gaps(*run);
	if (!check_filter(diff, gating->rules.count))
		return EXIT_BAD_INPUT;
	if (write == changes_write)
		gating_explain_regions(gating, query);
	write(&query->view, diff, gating->rules);
	return output_commit(&query->output) ? gating_status(gating, !shows_verdicts)
					     : EXIT_BAD_INPUT;
}

int diff_command(int argc, char **argv)
{
	AUTO_QUERY struct query query = QUERY_DEFAULTS;
	CLEANUP(side_input_free) struct side_input base = {0};
	CLEANUP(side_input_free) struct side_input head = {0};
	AUTO_GATING struct gating gating = {0};
	const char *format = NULL;
	const struct flag flags[] = {
		{"format", .text = &format},
		{"fail-on", .list = &gating.texts},
		{"spare-threads", .is_set = &gating.spares_threads},
		{"base", .list = &base.further_paths},
		{"head", .list = &head.further_paths},
		QUERY_FLAGS(query),
		QUERY_LIST_FLAGS(query),
		{0},
	};
	int status;
	char **paths = flags_parse(argc, argv, flags, (struct usage){help, 2}, &status);

	if (!paths)
		return status;

	changes_writer *write = find_writer(format, &query);
	bool is_json = write == changes_write_json;
	struct runs runs[SIDES];

	if (!write || !gating_parse(&gating) ||
	    !query_prepare(&query, is_json ? 20 : 5, gating_folds(&gating, !is_json)) ||
	    !read_runs(&query, paths[SIDE_BASE], &base, &runs[SIDE_BASE]) ||
	    !read_runs(&query, paths[SIDE_HEAD], &head, &runs[SIDE_HEAD]) ||
	    !gating_compare(&gating, runs))
		return EXIT_BAD_INPUT;
	return judge(&query, &gating, write);
}
