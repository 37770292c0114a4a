// The sections of a report that answer a question: what failed, and what is resident.
#include "profile/failures.h"
#include "views/amount.h"
#include "views/report.h"
#include "views/rss_parts.h"

void report_failures(struct document *document, const struct profile *profile)
{
	CLEANUP(failure_list_free) struct failure_list list = failure_list_new(profile);
	size_t shown = MIN(list.count, document->view->top);

	if (!list.count)
		return;
	document_heading(document, "Failed allocations, latest first (%zu of %s)", shown,
			 amount_of(list.count, "stack").text);
	for (size_t i = 0; i < shown; i++) {
		const struct failure *failure = &list.failures[i];
		const char *function = trace_string(profile->names, failure->fn) ?: "the allocator";
		const char *when =
			document_format(document, "%s gave process %u no memory at %s",
					document_code(document, function), failure->pid,
					DURATION(profile_elapsed(profile, failure->last_ns)));

		if (failure->calls > 1)
			when = document_format(document, "%s; the largest of %s that failed", when,
					       amount_of(failure->calls, "call").text);
		document_stack(document, BYTES(failure->largest_size), when, &list.tree,
			       list.nodes[i]);
	}
}

void report_residency(struct document *document, const struct profile *profile)
{
	const struct residency *residency = &profile->residency;

	if (!profile_has(profile, METRIC_RESIDENT))
		return;
	if (!residency->process_count) {
		document_paragraph(document, TONE_PLAIN,
				   "The program ended before its resident pages could be read.");
		return;
	}

	AUTO_FREE char *subject = rss_parts_subject(profile);
	AUTO_FREE char *conclusion = rss_parts_conclusion(profile);
	struct shown_parts shown = rss_parts_shown(profile);

	document_heading(document, "What is resident: %s", subject);
	table_begin(document, "rrl");
	TABLE_CELLS(document, "", "", "");
	for (size_t i = 0; i < shown.count; i++)
		TABLE_CELLS(document, BYTES(shown.items[i].bytes),
			    amount_percent(shown.items[i].bytes, residency->rss).text,
			    shown.items[i].part->title);
	table_end(document);
	document_paragraph(document, TONE_PLAIN, "%s", conclusion);
}
