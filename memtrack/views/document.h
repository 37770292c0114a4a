// Writes headings, tables and stacks as terminal text or as Markdown. Format strings and table
// cells are not escaped, so pass any text that comes from a trace or a user through document_code
// first.
#pragma once

#include "profile/call_tree.h"
#include "views/text.h"
#include "views/view.h"

enum tone {
	TONE_PLAIN,
	TONE_STRONG,
	TONE_FAINT,
	TONE_BAD,
	TONE_GOOD
};

struct document {
	const struct view *view;
	bool started;
	bool joins_paragraphs; // in text, with no blank line between them
	bool follows_paragraph;
	// One location of each file whose missing names show, and how many have been explained.
	VEC(const struct trace_location *) unnamed;
	size_t unnamed_told;
	VEC(char *) strings;
	VEC(const char *) cells; // of the table being built
	const char *alignment;
	struct text_buffer markdown; // held back, so that it can be cut to fit
	long fitting_size;           // of the whole blocks and rows that do
};

// Markdown is written only now.
void document_free(struct document *document);
#define AUTO_DOCUMENT CLEANUP(document_free)

// These return text that lasts as long as the document.
const char *document_format(struct document *document, const char *format, ...) PRINTF_LIKE(2);
const char *document_code(struct document *document, const char *text);
// The same, cut after so many characters.
const char *document_short(struct document *document, const char *text, size_t limit);
// The same for a path, which is cut at its start.
const char *document_path(struct document *document, const char *path);
// The same with room for a sentence or two.
const char *document_reason(struct document *document, const char *text);
const char *document_command(struct document *document, const struct process *process);
// A node's file and line, or else its module; empty for a node that is no frame.
const char *document_place(struct document *document, const struct call_node *node);

void document_heading(struct document *document, const char *format, ...) PRINTF_LIKE(2);
void document_paragraph(struct document *document, enum tone tone, const char *format, ...)
	PRINTF_LIKE(3);
// Whether a `--fail-on` rule failed, and why.
void document_verdict(struct document *document, bool failed, const char *rule,
		      const char *finding);
// A line of cost and detail, then the frames from the innermost outwards. In Markdown they are
// folded away under the user's own, which shows however deep it is.
void document_stack(struct document *document, const char *cost, const char *detail,
		    const struct call_tree *tree, uint32_t node);
// The same for a stack that has been shown: only its own frame is.
void document_stack_again(struct document *document, const char *cost, const char *detail,
			  const struct call_tree *tree, uint32_t node);
// Below a stack.
void document_advice(struct document *document, const char *advice);
void document_note_unnamed(struct document *document, const struct trace_location *location);

// `alignment` has an l or an r for each column. The first row is the header, which may be blank.
void table_begin(struct document *document, const char *alignment);
void table_add(struct document *document, const char *const *cells, size_t count);
void table_end(struct document *document);

// Appends cells, which are copied. A row may take several calls.
#define TABLE_CELLS(document, ...)                                                                 \
	table_add(document, (const char *[]){__VA_ARGS__},                                         \
		  ARRAY_SIZE(((const char *[]){__VA_ARGS__})))
