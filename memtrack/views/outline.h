// What a report has to say, apart from how much room there is for it: the sentences that open it,
// and sections of evidence, the most important first. All text lasts as long as the document.
#pragma once

#include "views/document.h"

struct sentence {
	enum tone tone;
	const char *text;
	bool is_spare; // left out if the opening would be too long
};

// A stack and its figures.
struct entry {
	const struct call_tree *tree;
	uint32_t node;
	size_t stacks; // that the figures add up
	const char *cost, *detail;
	const char *advice; // or NULL
};

typedef void table_writer(struct document *document, const struct profile *profile);

// Either stacks or a table.
struct section {
	const char *title;
	size_t stacks; // with an entry or not
	VEC(struct entry) entries;
	table_writer *write_table;
	bool names_the_rest; // the entries that there is no room for, in one line
	bool is_minor;       // the first to go
};

struct outline {
	VEC(struct sentence) opening;
	const struct trace_location *unnamed; // the first place in the opening that has no line
	VEC(struct section) sections;
};

void outline_say(struct outline *outline, enum tone tone, const char *text);
// A table should have view_table_rows() rows, and may turn out to be empty.
void outline_add_table(struct outline *outline, table_writer *write);
void outline_free(struct outline *outline);

void outline_write_opening(struct document *document, const struct outline *outline);
// The sentences, what the trace lacks, the totals, and notes on them.
void outline_write_head(struct document *document, const struct profile *profile,
			const struct outline *outline);
// The head and the sections, each stack once. Unless the view asks for a number of entries or
// frames, it shows as many as fit in 50 lines of text.
void outline_write(struct document *document, const struct profile *profile,
		   const struct outline *outline);

// Writes every entry, and frees the section.
void section_write(struct document *document, struct section section);
