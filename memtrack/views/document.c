#include "views/document.h"

#include <inttypes.h>
#include <stdarg.h>

#include "views/amount.h"
#include "views/stack_excerpt.h"
#include "views/summary.h"

enum {
	MAX_NAME_CHARACTERS = 160,
	MAX_REASON_CHARACTERS = 600,
	MAX_COLUMNS = 12,
	// GitHub takes 65,536 characters in a comment. By default two documents fit in one.
	MARKDOWN_BYTES = 30000,
	MOST_MARKDOWN_BYTES = 64000,
};

static FILE *output_of(struct document *document)
{
	if (!document->view->markdown)
		return document->view->out;
	return document->markdown.out ?: text_buffer_open(&document->markdown);
}

// Called wherever Markdown may be cut.
static void note_break(struct document *document)
{
	long size = document->markdown.out ? ftell(document->markdown.out) : 0;

	if (size <= (document->view->top_was_chosen ? MOST_MARKDOWN_BYTES : MARKDOWN_BYTES))
		document->fitting_size = size;
}

static void write_markdown(struct document *document)
{
	note_break(document);

	AUTO_FREE char *text = text_buffer_close(&document->markdown);

	fwrite(text, 1, (size_t)document->fitting_size, document->view->out);
	if (text[document->fitting_size])
		fputs("\nThe rest is left out, so that this fits in a comment. The text and JSON "
		      "formats have all of it.\n",
		      document->view->out);
}

void document_free(struct document *document)
{
	if (document->markdown.out)
		write_markdown(document);
	vec_for_each (text, &document->strings)
		free(*text);
	vec_free(&document->strings);
	vec_free(&document->cells);
	vec_free(&document->unnamed);
}

static const char *keep(struct document *document, char *text)
{
	vec_push(&document->strings, text);
	return text;
}

// Declares `text`, formatted from the calling function's own arguments.
#define FORMAT_ARGUMENTS(document, text, format)                                                   \
	struct text_buffer buffer;                                                                 \
	va_list args;                                                                              \
	va_start(args, format);                                                                    \
	vfprintf(text_buffer_open(&buffer), format, args);                                         \
	va_end(args);                                                                              \
	const char *text = keep(document, text_buffer_close(&buffer))

const char *document_format(struct document *document, const char *format, ...)
{
	FORMAT_ARGUMENTS(document, text, format);
	return text;
}

static const char *escaped(struct document *document, const char *text, enum text_syntax syntax,
			   size_t limit)
{
	struct text_buffer buffer;

	text_put_short(text_buffer_open(&buffer), text, syntax, limit);
	return keep(document, text_buffer_close(&buffer));
}

static const char *plain(struct document *document, const char *text)
{
	return escaped(document, text, TEXT_PLAIN, MAX_NAME_CHARACTERS);
}

static const char *as_code(struct document *document, const char *text)
{
	if (!document->view->markdown || !*text)
		return text;

	// Only a run of as many backticks ends a code span.
	char fence[MAX_REASON_CHARACTERS + 2] = "`";
	size_t length = 1;

	while (strstr(text, fence))
		fence[length++] = '`';

	const char *padding = length > 1 ? " " : "";

	return document_format(document, "%s%s%s%s%s", fence, padding, text, padding, fence);
}

const char *document_code(struct document *document, const char *text)
{
	return as_code(document, plain(document, text));
}

const char *document_short(struct document *document, const char *text, size_t limit)
{
	return as_code(document, escaped(document, text, TEXT_PLAIN, limit));
}

// The end of a place has the file's name and the line.
static const char *plain_path(struct document *document, const char *path)
{
	size_t length = strlen(path);

	if (length <= MAX_NAME_CHARACTERS)
		return plain(document, path);
	for (path += length - MAX_NAME_CHARACTERS; (*path & 0xc0) == 0x80;)
		path++;
	return document_format(document, "...%s", plain(document, path));
}

const char *document_path(struct document *document, const char *path)
{
	return as_code(document, plain_path(document, path));
}

const char *document_reason(struct document *document, const char *text)
{
	return as_code(document, escaped(document, text, TEXT_PLAIN, MAX_REASON_CHARACTERS));
}

const char *document_command(struct document *document, const struct process *process)
{
	AUTO_FREE char *line = summary_command(process);

	return *line ? document_code(document, line) : "(unknown)";
}

const char *document_place(struct document *document, const struct call_node *node)
{
	const struct trace_frame *frame = node->frame;

	if (!frame)
		return "";
	if (frame->file && frame->line && !node->several_places)
		return document_format(document, "%s:%u", frame->file, frame->line);
	if (frame->file)
		return frame->file;
	if (frame->function)
		return trace_module_name(node->location);
	return node->several_places
		       ? ""
		       : document_format(document, "+0x%" PRIx64, node->location->offset);
}

static void put_toned(struct document *document, enum tone tone, const char *text)
{
	static const char *const codes[] = {
		[TONE_STRONG] = "1", [TONE_FAINT] = "2", [TONE_BAD] = "1;31", [TONE_GOOD] = "1;32"};
	const struct view *view = document->view;
	FILE *out = output_of(document);

	if (view->markdown && tone != TONE_PLAIN && tone != TONE_FAINT)
		fprintf(out, "**%s**", text);
	else if (view->color && !view->markdown && tone != TONE_PLAIN)
		fprintf(out, "\033[%sm%s\033[0m", codes[tone], text);
	else
		fputs(text, out);
}

// Blocks are a blank line apart, except that text keeps a block next to its heading.
static FILE *begin_block(struct document *document)
{
	note_break(document);
	if (document->started)
		fputc('\n', output_of(document));
	document->started = true;
	document->follows_paragraph = false;
	return output_of(document);
}

void document_heading(struct document *document, const char *format, ...)
{
	FORMAT_ARGUMENTS(document, text, format);
	FILE *out = begin_block(document);

	if (document->view->markdown)
		fprintf(out, "#### %s", text);
	else
		put_toned(document, TONE_STRONG, text);
	fputc('\n', out);
	document->started = document->view->markdown;
}

void document_paragraph(struct document *document, enum tone tone, const char *format, ...)
{
	FORMAT_ARGUMENTS(document, text, format);
	bool joins = document->joins_paragraphs && document->follows_paragraph &&
		     !document->view->markdown;
	FILE *out = joins ? output_of(document) : begin_block(document);

	put_toned(document, tone, text);
	fputc('\n', out);
	document->follows_paragraph = true;
}

void document_verdict(struct document *document, bool failed, const char *rule, const char *finding)
{
	FILE *out = begin_block(document);

	put_toned(document, failed ? TONE_BAD : TONE_GOOD, failed ? "FAILED" : "Passed");
	fprintf(out, " %s: %s.\n", document_code(document, rule), finding);
}

void document_note_unnamed(struct document *document, const struct trace_location *location)
{
	vec_for_each (known, &document->unnamed)
		if (!strcmp((*known)->module, location->module) &&
		    !strcmp((*known)->build_id ?: "", location->build_id ?: ""))
			return;
	vec_push(&document->unnamed, location);
}

static void begin_stack(struct document *document, const char *cost, const char *detail,
			const struct call_tree *tree, uint32_t own_node)
{
	const struct call_node *own = &tree->nodes.items[own_node];
	FILE *out = begin_block(document);

	if (document->view->markdown) {
		fprintf(out,
			"<details><summary><b>%s</b> <code>%s</code> %s</summary>\n\n%s\n```text\n",
			cost,
			escaped(document, call_node_name(tree, own), TEXT_XML, MAX_NAME_CHARACTERS),
			escaped(document, basename(document_place(document, own)), TEXT_XML,
				MAX_NAME_CHARACTERS),
			detail);
	} else {
		fputs("  ", out);
		put_toned(document, TONE_STRONG, cost);
		fprintf(out, "  %s\n", detail);
	}
}

static void end_stack(struct document *document)
{
	fputs(document->view->markdown ? "```\n</details>\n" : "", output_of(document));
}

// In Markdown, no line that is indented this far can close the fence.
static void put_frame(struct document *document, const struct call_tree *tree,
		      const struct call_node *frame, const char *remark)
{
	const char *place = document_place(document, frame);
	FILE *out = output_of(document);

	fprintf(out, "    %s", plain(document, call_node_name(tree, frame)));
	if (*place) {
		fputs("  ", out);
		put_toned(document, TONE_FAINT, plain_path(document, place));
	}
	fprintf(out, "%s\n", remark);
}

void document_stack(struct document *document, const char *cost, const char *detail,
		    const struct call_tree *tree, uint32_t node)
{
	CLEANUP(stack_excerpt_free)
	struct stack_excerpt excerpt = stack_excerpt_new(document->view, tree, node);
	size_t hidden = 0;

	begin_stack(document, cost, detail, tree, excerpt.own.innermost);
	vec_for_each (frame, &excerpt.frames) {
		const struct call_node *shown = &tree->nodes.items[frame->node];
		bool is_last = frame + 1 == excerpt.frames.items + excerpt.frames.count;

		hidden += !frame->is_shown;
		if (hidden && (frame->is_shown || is_last))
			fprintf(output_of(document), "    ... %s\n",
				amount_of(TAKE(hidden, 0), "more frame").text);
		if (!frame->is_shown)
			continue;
		put_frame(document, tree, shown,
			  shown->frame && shown->frame->inlined ? " (inlined)" : "");
		if (frame->node == excerpt.own.innermost && excerpt.own.standing >= STANDING_OWN
			    ? frame_lacks_line(shown)
			    : frame_lacks_name(shown))
			document_note_unnamed(document, shown->location);
	}
	end_stack(document);
}

void document_stack_again(struct document *document, const char *cost, const char *detail,
			  const struct call_tree *tree, uint32_t node)
{
	uint32_t own = own_frames_find(tree, node, NULL).past_wrappers;

	begin_stack(document, cost, detail, tree, own);
	put_frame(document, tree, &tree->nodes.items[own], " (its stack is above)");
	end_stack(document);
}

void document_advice(struct document *document, const char *advice)
{
	if (document->view->markdown)
		document_paragraph(document, TONE_PLAIN, "%s", advice);
	else
		fprintf(output_of(document), "  %s\n", advice);
}

void table_begin(struct document *document, const char *alignment)
{
	document->alignment = alignment;
	document->cells.count = 0;
}

void table_add(struct document *document, const char *const *cells, size_t count)
{
	for (size_t i = 0; i < count; i++)
		vec_push(&document->cells, keep(document, xstrdup(cells[i])));
}

static void put_markdown_row(FILE *out, const char *const *cells, size_t columns)
{
	for (size_t column = 0; column < columns; column++) {
		fputs("| ", out);
		for (const char *c = cells[column]; *c; c++)
			fprintf(out, *c == '|' ? "\\%c" : "%c", *c);
		fputc(' ', out);
	}
	fputs("|\n", out);
}

static int width_of(const char *text)
{
	int width = 0;

	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

static void put_text_row(struct document *document, const char *const *cells, const int *widths,
			 enum tone tone)
{
	FILE *out = document->view->out;
	int pending = 0; // spaces, written only when text follows them
	bool any = false;

	for (size_t column = 0; document->alignment[column]; column++) {
		int slack = widths[column] - width_of(cells[column]);
		bool right = document->alignment[column] == 'r';

		pending += 2 + (right ? slack : 0);
		if (*cells[column]) {
			fprintf(out, "%*s", TAKE(pending, 0), "");
			put_toned(document, tone, cells[column]);
			any = true;
		}
		pending += right ? 0 : slack;
	}
	if (any)
		fputc('\n', out);
}

void table_end(struct document *document)
{
	const char **cells = document->cells.items;
	size_t columns = strlen(document->alignment);
	FILE *out = begin_block(document);
	int widths[MAX_COLUMNS] = {0};

	for (size_t i = 0; i < document->cells.count; i++)
		widths[i % columns] = MAX(widths[i % columns], width_of(cells[i]));
	for (size_t i = 0; i < document->cells.count; i += columns) {
		if (!document->view->markdown) {
			put_text_row(document, cells + i, widths, i ? TONE_PLAIN : TONE_FAINT);
			continue;
		}
		if (i)
			note_break(document);
		put_markdown_row(out, cells + i, columns);
		if (i)
			continue;
		for (size_t column = 0; column < columns; column++)
			fputs(document->alignment[column] == 'r' ? "|--:" : "|:--", out);
		fputs("|\n", out);
	}
}
