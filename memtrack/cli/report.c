#include "views/report.h"

#include "cli/commands.h"
#include "cli/query.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack report FILE [OPTION]...\n\n"
	"Prints a trace's totals, then its top stacks, functions and processes.\n\n"
	"  --json               print JSON\n"
	"  --markdown           print Markdown\n" QUERY_LIST_HELP QUERY_HELP QUERY_ID_HELP "\n"
	"Examples:\n"
	"  memtrack report app.trace\n"
	"  memtrack report app.trace --metric leaked --suppressions known.supp\n"
	"  memtrack report app.trace --module libparser --metric temporary --top 20\n"
	"  memtrack report app.trace --json | jq .peak_bytes\n";

int report_command(int argc, char **argv)
{
	AUTO_QUERY struct query query = QUERY_DEFAULTS;
	bool json = false;
	const struct flag flags[] = {
		{"json", .is_set = &json}, {"markdown", .is_set = &query.view.markdown},
		QUERY_FLAGS(query),        QUERY_ID_FLAGS(query),
		QUERY_LIST_FLAGS(query),   {0},
	};
	int status;
	char **paths = flags_parse(argc, argv, flags, (struct usage){help, 1}, &status);

	if (!paths)
		return status;
	if (json && query.view.markdown) {
		log_error("--json and --markdown exclude each other; choose one");
		return EXIT_BAD_INPUT;
	}
	if (!query_prepare(&query, json ? 20 : query.metric_name ? 10 : 3))
		return EXIT_BAD_INPUT;

	AUTO_REPLAY struct replay *replay = query_open(&query, paths[0]);
	const struct profile *profile = replay ? replay_finish(replay) : NULL;

	if (!profile)
		return EXIT_BAD_INPUT;
	if (json || !isatty(fileno(query.view.out)))
		warn_of_gaps(profile);
	if (!filter_check_scope(profile) || !filter_check_frames(profile))
		return EXIT_BAD_INPUT;
	(json ? report_write_json : report_write)(&query.view, profile);
	return output_commit(&query.output) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}
