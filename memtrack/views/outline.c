#include "views/outline.h"

#include "profile/own_code.h"
#include "views/amount.h"
#include "views/caveats.h"
#include "views/missing_names.h"
#include "views/summary.h"

enum {
	MOST_LINES = 50,
	MOST_SENTENCES = 5,
};

// How much of an outline is shown.
struct room {
	size_t entries; // of the first section; the later ones get at most `later_entries`
	size_t later_entries, frames, table_rows;
	bool lacks_minor;
};

// From the roomiest to the tightest.
static const struct room rooms[] = {
	{10, 3, 6, 10},     {7, 3, 6, 8},       {5, 3, 5, 6},       {5, 2, 4, 5},
	{5, 2, 4, 5, true}, {4, 2, 4, 4, true}, {3, 2, 4, 3, true}, {3, 1, 4, 3, true},
	{2, 1, 4, 3, true}, {1, 1, 4, 3, true}, {1, 1, 3, 2, true},
};

void outline_say(struct outline *outline, enum tone tone, const char *text)
{
	vec_push(&outline->opening, (struct sentence){tone, text});
}

void outline_add_table(struct outline *outline, table_writer *write)
{
	vec_push(&outline->sections, (struct section){.write_table = write});
}

void outline_free(struct outline *outline)
{
	vec_for_each (section, &outline->sections)
		vec_free(&section->entries);
	vec_free(&outline->sections);
	vec_free(&outline->opening);
}

static void put_sentences(struct document *document, const struct outline *outline)
{
	size_t used = outline->unnamed != NULL;

	vec_for_each (sentence, &outline->opening)
		used += !sentence->is_spare;
	vec_for_each (sentence, &outline->opening)
		if (!sentence->is_spare || used++ < MOST_SENTENCES)
			document_paragraph(document, sentence->tone, "%s", sentence->text);
}

static void put_totals(struct document *document, const struct profile *profile)
{
	CLEANUP(summary_free) summary rows = summary_of(profile);
	AUTO_FREE char *filter = summary_filter(profile->filter);

	document_heading(document, "%s%s%s", document_command(document, profile_command(profile)),
			 *filter ? ", only " : "", document_code(document, filter));
	table_begin(document, "lrl");
	TABLE_CELLS(document, "", "", "");
	vec_for_each (row, &rows)
		if (document->view->full || !row->is_detail)
			TABLE_CELLS(document, row->label, row->value, row->note);
	table_end(document);
}

void outline_write_opening(struct document *document, const struct outline *outline)
{
	document->joins_paragraphs = true;
	put_sentences(document, outline);
}

void outline_write_head(struct document *document, const struct profile *profile,
			const struct outline *outline)
{
	outline_write_opening(document, outline);
	if (outline->unnamed)
		document_note_unnamed(document, outline->unnamed);
	missing_names_write(document, profile);
	caveats_write_gaps(document, profile, "This trace");
	put_totals(document, profile);
	caveats_write_notes(document, profile, "This trace");
	document->joins_paragraphs = !document->view->full;
}

static void put_heading(struct document *document, const struct section *section, size_t entries)
{
	size_t stacks = 0;

	for (size_t i = 0; i < entries; i++)
		stacks += section->entries.items[i].stacks;
	document_heading(document, "%s (%s of %s%s)", section->title, COUNT(stacks),
			 COUNT(section->stacks),
			 stacks > entries ? document_format(document, ", in %s",
							    amount_of(entries, "group").text)
					  : "");
}

void section_write(struct document *document, struct section section)
{
	if (section.entries.count)
		put_heading(document, &section, section.entries.count);
	vec_for_each (entry, &section.entries) {
		document_stack(document, entry->cost, entry->detail, entry->tree, entry->node);
		if (entry->advice)
			document_advice(document, entry->advice);
	}
	vec_free(&section.entries);
}

// Maps the address of each node whose stack has been shown to whether its advice has been too.
static const struct map_slot *find_shown(const struct map *shown, const struct entry *entry)
{
	return map_find(shown, (uintptr_t)&entry->tree->nodes.items[entry->node]);
}

static bool has_new_advice(const struct map *shown, const struct entry *entry)
{
	const struct map_slot *slot = find_shown(shown, entry);

	return entry->advice && !(slot && slot->value);
}

static void name_the_rest(struct document *document, const struct section *section, size_t shown)
{
	const char *list = "";

	for (size_t i = shown; i < section->entries.count; i++) {
		const struct entry *entry = &section->entries.items[i];
		uint32_t own = own_frames_find(entry->tree, entry->node, NULL).past_wrappers;
		const struct call_node *node = &entry->tree->nodes.items[own];
		const char *place = node->frame && node->frame->file
					    ? basename(document_place(document, node))
					    : call_node_name(entry->tree, node);

		list = document_format(document, "%s%s%s at %s", list, *list ? ", " : "",
				       entry->cost, document_code(document, place));
	}
	if (*list)
		document_advice(document, document_format(document, "Also %s.", list));
}

static void put_stacks(struct document *document, const struct section *section, size_t count,
		       struct map *shown)
{
	const struct entry *entries = section->entries.items;
	bool says_more = false;

	count = MIN(count, section->entries.count);
	for (size_t i = 0; i < count; i++)
		says_more |= !find_shown(shown, &entries[i]) || has_new_advice(shown, &entries[i]);
	if (!says_more)
		return;
	put_heading(document, section, count);
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		(find_shown(shown, entry) ? document_stack_again : document_stack)(
			document, entry->cost, entry->detail, entry->tree, entry->node);
		if (has_new_advice(shown, entry))
			document_advice(document, entry->advice);
		map_slot(shown, (uintptr_t)&entry->tree->nodes.items[entry->node])->value |=
			entry->advice != NULL;
	}
	if (section->names_the_rest)
		name_the_rest(document, section, count);
}

static void put_outline(struct document *document, const struct profile *profile,
			const struct outline *outline, struct room room, size_t sections)
{
	CLEANUP(map_free) struct map shown = {0};
	const struct view *given = document->view;
	struct view view = *given;

	view.table_rows = room.table_rows;
	view.frames = room.frames;
	document->view = &view;
	outline_write_head(document, profile, outline);
	for (size_t i = 0; i < sections; i++) {
		const struct section *section = &outline->sections.items[i];

		if (section->is_minor && room.lacks_minor)
			continue;
		if (section->write_table)
			section->write_table(document, profile);
		else
			put_stacks(document, section,
				   shown.count ? room.later_entries : room.entries, &shown);
	}
	document->follows_paragraph = false;
	missing_names_write(document, profile);
	document_paragraph(document, TONE_FAINT, "Add %s for every table.",
			   document_code(document, "--full"));
	document->view = given;
}

static bool fits(const struct profile *profile, const struct outline *outline, struct view view,
		 struct room room, size_t sections)
{
	struct text_buffer buffer;
	struct document trial = {.view = &view};
	size_t lines = 0;

	view.out = text_buffer_open(&buffer);
	view.markdown = false;
	put_outline(&trial, profile, outline, room, sections);
	document_free(&trial);

	AUTO_FREE char *text = text_buffer_close(&buffer);

	for (const char *c = text; *c; c++)
		lines += *c == '\n';
	return lines + view.lines_used <= MOST_LINES;
}

void outline_write(struct document *document, const struct profile *profile,
		   const struct outline *outline)
{
	const struct view *view = document->view;
	size_t level = 0, sections = outline->sections.count;

	if (view->top_was_chosen || view->depth_was_chosen) {
		put_outline(document, profile, outline, (struct room){view->top, view->top},
			    sections);
		return;
	}
	while (!fits(profile, outline, *view, rooms[level], sections) && sections) {
		if (level + 1 < ARRAY_SIZE(rooms))
			level++;
		else
			sections--;
	}
	put_outline(document, profile, outline, rooms[level], sections);
}
