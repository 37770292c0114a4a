// The report's table of regions.
#include "views/amount.h"
#include "views/report.h"

static int compare_costs(const void *left, const void *right, void *metric)
{
	const struct region *a = *(const struct region *const *)left;
	const struct region *b = *(const struct region *const *)right;
	uint64_t first = a->costs.of[*(enum metric *)metric];
	uint64_t second = b->costs.of[*(enum metric *)metric];

	return first != second ? (first < second ? 1 : -1) : (a > b) - (a < b);
}

static void put_row(struct document *document, const struct profile *profile,
		    const struct region *region)
{
	const uint64_t *costs = region->costs.of;

	TABLE_CELLS(document, COUNT(region->visits), DURATION(region->wall_ns));
	if (profile_has(profile, METRIC_SAMPLES))
		TABLE_CELLS(document, COUNT(costs[METRIC_SAMPLES]),
			    amount_percent(costs[METRIC_SAMPLES],
					   profile->totals.costs.of[METRIC_SAMPLES])
				    .text);
	else
		TABLE_CELLS(document, COUNT(costs[METRIC_COUNT]), BYTES(costs[METRIC_ALLOCATED]),
			    BYTES(costs[METRIC_PEAK]), BYTES(costs[METRIC_LEAKED]));
	TABLE_CELLS(document, document_code(document, region->name));
}

void report_regions(struct document *document, const struct profile *profile)
{
	bool is_cpu = profile_has(profile, METRIC_SAMPLES);
	enum metric metric =
		region_has_metric(document->view->metric) ? document->view->metric : METRIC_PEAK;
	size_t count = profile->regions.list.count;
	size_t shown = MIN(count, view_table_rows(document->view));

	if (!count || profile->filter->region)
		return;

	AUTO_FREE const struct region **rows = xcalloc(count, sizeof(void *));

	for (size_t i = 0; i < count; i++)
		rows[i] = &profile->regions.list.items[i];
	qsort_r(rows, count, sizeof(void *), compare_costs, &metric);
	if (shown < count)
		document_heading(document, "Regions by %s (%zu of %s)", metrics[metric].title,
				 shown, COUNT(count));
	else
		document_heading(document, "Regions");
	table_begin(document, is_cpu ? "rrrrl" : "rrrrrrl");
	TABLE_CELLS(document, "visits", "wall time");
	if (is_cpu)
		TABLE_CELLS(document, "samples", "%", "region");
	else
		TABLE_CELLS(document, "allocations", "bytes", "peak", "never freed", "region");
	for (size_t i = 0; i < shown; i++)
		put_row(document, profile, rows[i]);
	table_end(document);
}
