#include <inttypes.h>

#include "profile/blame.h"
#include "views/scrape.h"
#include "views/text.h"

enum {
	MOST_FUNCTIONS = 20,
	MOST_LABEL_CHARACTERS = 200,
};

static void put_family(FILE *out, const char *name, const char *help)
{
	bool is_counter = strstr(name, "_total");

	fprintf(out, "# HELP memtrack_%s %s\n# TYPE memtrack_%s %s\n", name, help, name,
		is_counter ? "counter" : "gauge");
}

static void put_metric(FILE *out, const char *name, uint64_t value, const char *help)
{
	put_family(out, name, help);
	fprintf(out, "memtrack_%s %" PRIu64 "\n", name, value);
}

struct series_of_function {
	uint32_t labels; // the id of their text
	uint64_t bytes;
};

static void put_label(FILE *out, const char *name, const char *value)
{
	struct text_buffer buffer;

	text_put_short(text_buffer_open(&buffer), value, TEXT_PLAIN, MOST_LABEL_CHARACTERS);

	AUTO_FREE char *shown = text_buffer_close(&buffer);

	fprintf(out, "%s=\"", name);
	for (const char *c = shown; *c; c++)
		fprintf(out, *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
	fputc('"', out);
}

// The caller frees them.
static char *labels_of(const struct call_tree *tree, uint32_t index)
{
	const struct call_node *node = &tree->nodes.items[index];
	AUTO_FREE char *name =
		node->frame ? call_frame_name(MERGE_BY_FUNCTION, node->location, node->frame)
			    : xstrdup("[no stack]");
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	put_label(out, "function", name);
	fputc(',', out);
	put_label(out, "file",
		  node->frame ? basename(node->frame->file ?: node->location->module) : "");
	return text_buffer_close(&buffer);
}

static int largest_first(const void *left, const void *right)
{
	const struct series_of_function *a = left, *b = right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes)
		       ?: (a->labels > b->labels) - (a->labels < b->labels);
}

// A stack counts towards the function that a report would name for it, past the allocator's
// wrappers.
static void put_functions(FILE *out, const struct profile *profile, uint64_t live)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	struct blame *blame = blame_new(profile, &graph);
	CLEANUP(string_table_free) struct string_table labels = {0};
	AUTO_FREE struct series_of_function *all = xcalloc(graph.sites.count + 1, sizeof(*all));

	vec_for_each (site, &graph.sites) {
		if (!live || !site->costs.of[METRIC_LIVE])
			continue;

		AUTO_FREE char *text =
			labels_of(&graph.tree, blame_line(blame, site->node).node ?: site->node);
		uint32_t id = string_table_id(&labels, text);

		all[id - 1].labels = id;
		all[id - 1].bytes += site->costs.of[METRIC_LIVE];
	}
	blame_free(blame);
	qsort(all, labels.strings.count, sizeof(*all), largest_first);
	put_family(out, "function_live_bytes",
		   "Live heap bytes of the 20 functions that hold most, and of all the others.");
	for (size_t i = 0; i < MIN(labels.strings.count, MOST_FUNCTIONS); i++) {
		fprintf(out, "memtrack_function_live_bytes{%s} %" PRIu64 "\n",
			string_table_text(&labels, all[i].labels), all[i].bytes);
		live -= all[i].bytes;
	}
	fprintf(out, "memtrack_function_live_bytes{function=\"[other functions]\"} %" PRIu64 "\n",
		live);
}

void scrape_write_metrics(FILE *out, const struct scrape *scrape)
{
	const struct profile *profile = scrape->profile;
	const uint64_t *costs = profile->totals.costs.of;
	uint64_t live = scrape->process_count ? costs[METRIC_LIVE] : 0, rss = 0, unseen = 0;

	vec_for_each (process, &profile->processes) {
		if (process->exited)
			continue;
		rss += process->rss ? rss_total(&process->rss->last) : 0;
		unseen += process->unseen || process->partly_seen;
	}
	put_metric(out, "live_bytes", live,
		   "Heap bytes that were allocated while watched and are still live; an estimate.");
	put_metric(out, "rss_bytes", rss, "Resident memory, summed over the watched processes.");
	put_metric(out, "allocated_bytes_total", costs[METRIC_ALLOCATED],
		   "Heap bytes allocated; an estimate.");
	put_metric(out, "allocations_total", costs[METRIC_COUNT],
		   "Heap blocks allocated; an estimate.");
	put_metric(out, "processes", scrape->process_count, "Watched processes that are running.");
	put_metric(out, "unseen_processes", unseen,
		   "Those of them with allocations that memtrack could not see.");
	put_metric(out, "oom_kills_total", scrape->kills, "Processes killed for memory.");
	put_metric(out, "lost_events_total", scrape->lost_events,
		   "Events dropped because memtrack fell behind.");
	put_functions(out, profile, live);
}
