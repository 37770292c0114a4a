#include <inttypes.h>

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

static void put_function(FILE *out, const char *label, uint64_t bytes)
{
	fputs("memtrack_function_live_bytes{function=\"", out);
	for (; *label; label++)
		fprintf(out, *label == '"' || *label == '\\' ? "\\%c" : "%c", *label);
	fprintf(out, "\"} %" PRIu64 "\n", bytes);
}

// Two functions may have one label, and a series may be listed only once.
static void put_functions(FILE *out, const struct scrape *scrape, uint64_t live)
{
	const struct activity *activity = scrape->activity;
	CLEANUP(string_table_free) struct string_table labels = {0};
	uint64_t bytes[MOST_FUNCTIONS + 2] = {[1] = live};

	string_table_id(&labels, "[other functions]");
	for (size_t i = 0; live && i < MIN(activity->ranking.count, MOST_FUNCTIONS); i++) {
		const struct function_activity *function =
			&activity->functions.items[activity->ranking.items[i]];
		struct text_buffer buffer;

		if (!function->now.live)
			break;
		text_put_short(text_buffer_open(&buffer), function->name, TEXT_PLAIN,
			       MOST_LABEL_CHARACTERS);

		AUTO_FREE char *label = text_buffer_close(&buffer);

		bytes[string_table_id(&labels, label)] += function->now.live;
		bytes[1] -= function->now.live;
	}
	put_family(out, "function_live_bytes",
		   "Live heap bytes of the 20 functions that hold most, and of all the others.");
	for (uint32_t id = 1; id <= labels.strings.count; id++)
		put_function(out, string_table_text(&labels, id), bytes[id]);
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
	put_functions(out, scrape, live);
}
