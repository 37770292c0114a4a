// Writes users' text (symbols, paths, commands) so that it stays text in each syntax. Bytes that
// are not UTF-8 become U+FFFD; control characters become visible escapes.
#pragma once

#include "util/base.h"

enum text_syntax {
	TEXT_PLAIN,
	TEXT_FOLDED,      // ';' separates frames there, so it becomes ':'
	TEXT_JSON,        // between quotes
	TEXT_SCRIPT_JSON, // the same, inside an HTML or SVG script element
	TEXT_XML,
};

void text_put(FILE *out, const char *text, enum text_syntax syntax);
// Like text_put, but ends with an ellipsis after `limit` characters.
void text_put_short(FILE *out, const char *text, enum text_syntax syntax, size_t limit);
// A JSON string with its quotes, or null.
void text_put_json(FILE *out, const char *text);
// What text_put would write, in a string that the caller frees.
char *text_escaped(const char *text, enum text_syntax syntax);
// The NUL-ended arguments as one line for people, quoted as for a shell. The caller frees it.
char *text_command_line(const char *argv, size_t size);
// A shell word for a regular expression that matches just this name, whatever a shortened name
// has left out. The caller frees it.
char *text_pattern_word(const char *name);

// A stream that collects text in memory.
struct text_buffer {
	FILE *out;
	char *text;
	size_t size;
};

FILE *text_buffer_open(struct text_buffer *buffer);
// Returns the text, which the caller frees.
char *text_buffer_close(struct text_buffer *buffer);
