#include "views/report.h"

#include "cli/commands.h"
#include "cli/gating.h"
#include "util/log.h"
#include "views/export.h"

static const char help[] =
	"usage: memtrack report FILE|DIR [OPTION]...\n\n"
	"Says what is lost, what grows and what fills the peak, with your own lines.\n"
	"The totals and stacks follow, in 50 lines unless --top or --depth is given.\n\n"
	"  --full               print every table: functions, lines, threads and sizes too\n"
	"  --json               print JSON\n"
	"  --markdown           print Markdown\n" GATING_BUDGET_HELP QUERY_LIST_HELP
		QUERY_HELP QUERY_ID_HELP "\n"
	"Examples:\n"
	"  memtrack report app.trace\n"
	"  memtrack report app.trace --metric leaked --suppressions known.supp\n"
	"  memtrack report app.trace --from 1m --to 2m --metric growth\n"
	"  memtrack report app.trace --module libparser --metric temporary --top 20\n"
	"  memtrack report app.trace --json | jq .peak_bytes\n";

static bool names_an_export(const struct query *query)
{
	for (const struct export_format *format = export_formats; format->name; format++) {
		if (query_output_ends_with(query, format->extension)) {
			log_error("report would write plain text to %s; for %s, use `memtrack "
				  "export FILE "
				  "-o %s`",
				  query->output_path, format->name, query->output_path);
			return true;
		}
	}
	return false;
}

int report_command(int argc, char **argv)
{
	AUTO_QUERY struct query query = QUERY_DEFAULTS;
	AUTO_GATING struct gating gating = {.is_budget = true};
	bool json = false;
	const struct flag flags[] = {
		{"full", .is_set = &query.view.full},
		{"json", .is_set = &json},
		{"markdown", .is_set = &query.view.markdown},
		QUERY_FLAGS(query),
		QUERY_ID_FLAGS(query),
		QUERY_LIST_FLAGS(query),
		{"fail-on", .list = &gating.texts},
		{0},
	};
	int status;
	char **paths = flags_parse(argc, argv, flags, (struct usage){help, 1}, &status);

	if (!paths)
		return status;
	if (json && query.view.markdown) {
		log_error("--json and --markdown exclude each other; choose one");
		return EXIT_BAD_INPUT;
	}
	if (!json && !query.view.markdown) {
		json = query_output_ends_with(&query, ".json");
		query.view.markdown = query_output_ends_with(&query, ".md");
		if (!json && names_an_export(&query))
			return EXIT_BAD_INPUT;
	}
	if (!gating_parse(&gating) ||
	    !query_prepare(&query,
			   json                                         ? 20
			   : query.metric_name || query.filter.times.at ? 10
									: 3,
			   gating_folds(&gating, !json)))
		return EXIT_BAD_INPUT;

	query.filter.keeps_lives = true;

	AUTO_REPLAY struct replay *replay = query_open(&query, paths[0]);
	const struct profile *profile = replay ? replay_finish(replay) : NULL;

	if (!profile)
		return EXIT_BAD_INPUT;
	if (json || !isatty(fileno(query.view.out)))
		warn_of_gaps(profile);
	if (!filter_check_scope(profile) || !filter_check_frames(profile) ||
	    !gating_measure(&gating, profile))
		return EXIT_BAD_INPUT;
	if (json && !query.view.metric_was_chosen && query.view.metric == METRIC_PEAK &&
	    profile_has(profile, METRIC_UNREACHABLE))
		query.view.metric = METRIC_UNREACHABLE;
	if (json)
		report_write_json(&query.view, profile, &gating.diff, gating.rules);
	else if (gating_write_budget(&gating, &query))
		report_write(&query.view, profile);

	bool shows_verdicts = !json && query.view.out == stdout;

	return output_commit(&query.output) ? gating_status(&gating, !shows_verdicts)
					    : EXIT_BAD_INPUT;
}
