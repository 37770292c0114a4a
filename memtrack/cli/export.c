#include "views/export.h"

#include "cli/commands.h"
#include "cli/query.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack export FILE|DIR --format FORMAT [OPTION]...\n\n"
	"Writes a trace in another format. Without --format, the output's extension chooses it.\n\n"
	"  html       a report with charts, a flame graph and tables, in one offline page\n"
	"  svg        a flame graph with zoom and search\n"
	"  folded     one line a stack, for other flame graph tools\n"
	"  jsonl      every event, one JSON object a line\n"
	"  pprof      for `go tool pprof`, with every metric\n"
	"  heaptrack  for heaptrack_print and heaptrack_gui\n"
	"  codspeed   CodSpeed's memtrack artifact\n\n"
	"  --format FORMAT      one of the above\n" QUERY_HELP QUERY_ID_HELP
	"  --physical           codspeed: add RSS and process events\n\n"
	"Examples:\n"
	"  memtrack export app.trace -o app.html\n"
	"  memtrack export app.trace --format svg --metric count -o calls.svg\n"
	"  memtrack export app.trace --format jsonl | jq 'select(.size > 1000000)'\n";

static const struct export_format *find_format(const char *name, const struct query *query)
{
	char choices[256] = "";
	size_t used = 0;

	for (const struct export_format *format = export_formats; format->name; format++) {
		if (name ? !strcasecmp(name, format->name)
			 : query_output_ends_with(query, format->extension))
			return format;
		used += (size_t)snprintf(choices + used, sizeof(choices) - used, "%s%s",
					 used ? "|" : "", format->name);
	}
	if (name)
		log_error("'%s' is not a format; use --format %s", name, choices);
	else
		log_error("export needs a format; add --format %s", choices);
	return NULL;
}

int export_command(int argc, char **argv)
{
	AUTO_QUERY struct query query = QUERY_DEFAULTS;
	const char *format_name = NULL;
	const struct flag flags[] = {
		{"format", .text = &format_name},
		{"physical", .is_set = &query.view.physical},
		QUERY_FLAGS(query),
		QUERY_ID_FLAGS(query),
		{0},
	};
	int status;
	char **paths = flags_parse(argc, argv, flags, (struct usage){help, 1}, &status);

	if (!paths)
		return status;

	const struct export_format *format = find_format(format_name, &query);

	if (!format || !query_prepare(&query, 0, format->is_for_people))
		return EXIT_BAD_INPUT;
	query.filter.keeps_lives = query.filter.splits_threads = format->splits_threads;
	query.filter.wants_events = format->lists_events;
	if (format->is_binary && isatty(fileno(query.view.out))) {
		log_error("%s is binary, so it is not written to a terminal; add -o FILE",
			  format->name);
		return EXIT_BAD_INPUT;
	}

	AUTO_REPLAY struct replay *replay = query_open(&query, paths[0]);

	if (!replay || (format->needs_heap && !profile_require(&replay->profile, METRIC_COUNT)))
		return EXIT_BAD_INPUT;
	replay->shows_progress &= !isatty(fileno(query.view.out));
	format->write(&query.view, replay);
	if (!ferror(query.view.out)) {
		const struct profile *profile = replay_finish(replay);

		warn_of_gaps(profile);
		if (!filter_check_scope(profile) || !filter_check_frames(profile))
			return EXIT_BAD_INPUT;
	}
	return output_commit(&query.output) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}
