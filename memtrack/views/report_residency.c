// The table of what is resident.
#include "views/amount.h"
#include "views/report.h"
#include "views/rss_parts.h"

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
	struct shown_parts shown = rss_parts_shown(profile);

	document_heading(document, "What is resident: %s", subject);
	table_begin(document, "rrl");
	TABLE_CELLS(document, "", "", "");
	for (size_t i = 0; i < shown.count; i++)
		TABLE_CELLS(document, BYTES(shown.items[i].bytes),
			    amount_percent(shown.items[i].bytes, residency->rss).text,
			    shown.items[i].part->title);
	table_end(document);
}
