// The regions in the output of `diff` and of `report --fail-on`.
#include "views/amount.h"
#include "views/changes.h"

enum {
	NAMED_REGIONS = 3 // in a sentence
};

static const struct matched_region *region_at(const struct diff *diff, size_t rank)
{
	return &diff->regions.items[diff->region_changes.items[rank].region];
}

// Adds the region with this rank to a list in prose, of which it may be the first.
static const char *add_name(struct document *document, const char *list, const char *name,
			    size_t rank)
{
	if (rank >= NAMED_REGIONS)
		return rank == NAMED_REGIONS ? document_format(document, "%s and others", list)
					     : list;
	return document_format(document, "%s%s%s", rank ? list : "", rank ? ", " : "",
			       document_code(document, name));
}

const char *changes_region_names(struct document *document, const struct diff *diff, size_t count)
{
	const char *list = "";

	for (size_t i = 0; i < count; i++)
		list = add_name(document, list, region_at(diff, i)->name, i);
	return list;
}

void changes_put_lone_regions(struct document *document, const struct diff *diff)
{
	for (enum side side = SIDES; side-- && !diff->is_budget;) {
		const char *list = "";
		size_t count = 0;

		vec_for_each (region, &diff->regions)
			if (!region->is_in[!side])
				list = add_name(document, list, region->name, count++);
		if (count)
			document_paragraph(document, TONE_PLAIN,
					   "Only the %s has %s, which %s not compared: %s.",
					   side == SIDE_BASE ? "base" : "head",
					   amount_of(count, "region").text,
					   count == 1 ? "is" : "are", list);
	}
}

static void put_table(struct document *document, const struct diff *diff, enum metric metric,
		      size_t count)
{
	enum unit unit = metrics[metric].unit;

	table_begin(document, diff->is_budget ? "rl" : "rrrrl");
	if (diff->is_budget)
		TABLE_CELLS(document, metrics[metric].name, "region");
	else
		TABLE_CELLS(document, "base", "head", "change", "%", "region");
	for (size_t i = 0; i < count; i++) {
		struct change change = cost_change_in(&diff->region_changes.items[i], metric);

		if (diff->is_budget)
			TABLE_CELLS(document, changes_figure(document, change, unit));
		else
			TABLE_CELLS(document, amount(change.base, unit).text,
				    amount(change.head, unit).text,
				    amount_change(change.base, change.head, unit).text,
				    amount_relative_change(change.base, change.head).text);
		TABLE_CELLS(document, document_code(document, region_at(diff, i)->name));
	}
	table_end(document);
}

void changes_put_failed_regions(struct document *document, struct diff *diff,
				const struct threshold *rule)
{
	enum metric metric = (enum metric)rule->subject;
	size_t count = diff_rank_regions(diff, metric, rule);
	size_t shown = MIN(count, view_table_rows(document->view));

	document_heading(document, "Regions that fail %s (%zu of %s)",
			 document_code(document, rule->text), shown, COUNT(count));
	put_table(document, diff, metric, shown);
	for (size_t i = 0; i < shown; i++)
		if (region_at(diff, i)->alone)
			changes_put_stacks(document, region_at(diff, i)->alone, metric, rule);
}

void changes_put_changed_regions(struct document *document, struct diff *diff)
{
	const struct view *view = document->view;

	// With --region, the totals are the region's.
	if (diff->head->filter->region)
		return;
	for_each_metric (metric) {
		if (!diff_has(diff, metric) || (view->metric_was_chosen && metric != view->metric))
			continue;

		size_t count = diff_rank_regions(diff, metric, NULL);
		size_t shown = MIN(count, view_table_rows(view));

		if (!count)
			continue;
		document_heading(document, "Regions that changed most in %s (%zu of %s)",
				 metrics[metric].title, shown, COUNT(count));
		put_table(document, diff, metric, shown);
		return;
	}
}
