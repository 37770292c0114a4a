#include "views/missing_names.h"

#include "profile/own_code.h"
#include "views/amount.h"

enum {
	FEW_FILES = 2
};

static const char *fix_for(struct document *document, const struct profile *profile,
			   const struct trace_location *location)
{
	const struct debug_search *search = profile->filter->debug_search;
	const char *rebuild =
		location->frames[0].function ? "build it with -g" : "build it with -g, unstripped,";
	struct call_node node = {.frame = location->frames, .location = location};

	if (frame_standing(&node) < STANDING_OWN && location->build_id && !search)
		return document_format(document, "Add %s, or %s with its debug file in DIR",
				       document_code(document, "--debuginfod"),
				       document_code(document, "--debug-dir DIR"));
	if (!location->build_id)
		return document_format(document,
				       "Add %s with its debug file, of the same name, in DIR, or "
				       "%s and record again",
				       document_code(document, "--debug-dir DIR"), rebuild);
	if (search)
		return document_format(
			document,
			"No debug file that has them was found for that id; find one, or %s and "
			"record again",
			rebuild);
	return document_format(document,
			       "Add %s with its debug file in DIR, or %s, or %s and record again",
			       document_code(document, "--debug-dir DIR"),
			       document_code(document, "--debuginfod"), rebuild);
}

void missing_names_note_all(struct document *document, const struct profile *profile)
{
	const struct trace_names *names = profile->names;
	CLEANUP(string_table_free) struct string_table settled = {0};

	for (uint32_t id = 1; id < names->locations.count; id++)
		if (trace_location(names, id)->frames[0].file)
			string_table_id(&settled, trace_location(names, id)->module);
	for (uint32_t id = 1; id < names->locations.count; id++) {
		const struct trace_location *location = trace_location(names, id);
		struct call_node node = {.frame = location->frames, .location = location};
		size_t known = settled.strings.count;

		if (frame_lacks_line(&node) && frame_standing(&node) == STANDING_OWN &&
		    string_table_id(&settled, location->module) > known)
			document_note_unnamed(document, location);
	}
}

void missing_names_write(struct document *document, const struct profile *profile)
{
	size_t first = TAKE(document->unnamed_told, document->unnamed.count);
	size_t count = document->unnamed.count - first;
	size_t shown = document->view->full || count <= FEW_FILES + 1 ? count : FEW_FILES;

	for (size_t i = first; i < first + shown; i++) {
		const struct trace_location *location = document->unnamed.items[i];

		document_paragraph(document, TONE_PLAIN, "%s are missing for %s (%s%s). %s.",
				   location->frames[0].function ? "Source lines" : "Names",
				   document_path(document, location->module),
				   location->build_id ? "build id " : "no build id",
				   document_code(document, location->build_id ?: ""),
				   fix_for(document, profile, location));
	}
	if (shown < count)
		document_paragraph(document, TONE_PLAIN, "Names are missing for %s too.",
				   amount_of(count - shown, "more file").text);
}
