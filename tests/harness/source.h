// A fixture's text, and the look-ups that turn names in expectations into line numbers.
#pragma once

#include "harness/text.h"

struct source_line {
	const char *code;    // up to the comment
	const char *comment; // after "// "; empty when there is none
};

struct source {
	const char *path;
	VEC(struct source_line) lines; // line N is items[N - 1]
};

void source_split(struct source *source, const char *path, const char *contents);
// Reports a fault in the fixture at that line, and returns false.
bool source_error(const struct source *source, int line, const char *format, ...) PRINTF_LIKE(3);

// These return a line number, or 0 when there is not exactly one answer.
// A comment describes its own line or, when it stands alone, the next line of code.
int source_described_line(const struct source *source, int comment_line);
int source_labelled_line(const struct source *source, const char *label);
int source_call_line(const struct source *source, const char *caller, const char *callee);
// Whether the text is anywhere in the file, comments included.
bool source_contains(const struct source *source, const char *wanted);
// Whether any line defines or calls the function.
bool source_mentions(const struct source *source, const char *function);
