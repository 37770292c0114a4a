#include "views/text.h"

#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"
#define ELLIPSIS "\xe2\x80\xa6"

// Returns the length of the UTF-8 sequence, or 0 when it is invalid or XML forbids it.
static size_t decode(const unsigned char *text, uint32_t *code)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
	size_t size = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;

	*code = *text;
	if (*text < 0x80)
		return 1;
	if (*text < 0xc0 || *text > 0xf4)
		return 0;
	*code &= 0x7fU >> size;
	for (size_t i = 1; i < size; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (text[i] & 0x3f);
	}
	if (*code < smallest[size] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff) ||
	    *code == 0xfffe || *code == 0xffff)
		return 0;
	return size;
}

// Characters that move the cursor, break the line or reverse what follows.
static bool is_control(uint32_t code)
{
	return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

static const char *const special[] = {
	[TEXT_PLAIN] = "",     [TEXT_FOLDED] = ";",
	[TEXT_JSON] = "\"\\",  [TEXT_SCRIPT_JSON] = "\"\\<>&",
	[TEXT_XML] = "<>&\"'",
};

static void put_escape(FILE *out, uint32_t code, enum text_syntax syntax)
{
	bool is_json = syntax == TEXT_JSON || syntax == TEXT_SCRIPT_JSON;

	if (is_json && (code == '"' || code == '\\'))
		fprintf(out, "\\%c", (char)code);
	else if (is_json || code > 0xff)
		fprintf(out, "\\u%04x", code);
	else if (is_control(code))
		fprintf(out, "\\x%02x", code);
	else if (syntax == TEXT_FOLDED)
		fputc(':', out);
	else
		fprintf(out, "&#%u;", code);
}

void text_put_short(FILE *out, const char *text, enum text_syntax syntax, size_t limit)
{
	const unsigned char *next = (const unsigned char *)text;

	for (; *next && limit; limit--) {
		uint32_t code;
		size_t size = decode(next, &code);

		if (!size)
			fputs(REPLACEMENT, out);
		else if (is_control(code) || (size == 1 && strchr(special[syntax], *next)))
			put_escape(out, code, syntax);
		else if (size == 1)
			putc_unlocked(*next, out);
		else
			fwrite(next, 1, size, out);
		next += MAX(size, 1);
	}
	if (*next)
		fputs(ELLIPSIS, out);
}

void text_put(FILE *out, const char *text, enum text_syntax syntax)
{
	text_put_short(out, text, syntax, SIZE_MAX);
}

void text_put_json(FILE *out, const char *text)
{
	if (!text) {
		fputs("null", out);
		return;
	}
	fputc('"', out);
	text_put(out, text, TEXT_JSON);
	fputc('"', out);
}

char *text_escaped(const char *text, enum text_syntax syntax)
{
	struct text_buffer buffer;

	text_put(text_buffer_open(&buffer), text, syntax);
	return text_buffer_close(&buffer);
}

static void put_shell_word(FILE *out, const char *word)
{
	static const char bare[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				   "0123456789_-+=/.,:@%";

	if (*word && !word[strspn(word, bare)]) {
		fputs(word, out);
		return;
	}
	fputc('\'', out);
	for (; *word; word++)
		if (*word == '\'')
			fputs("'\\''", out);
		else if (!strchr("\t\n", *word))
			fputc(*word, out);
		else if (word[1] && !strchr("\t\n ", word[1])) // a script reads better on one line
			fputc(' ', out);
	fputc('\'', out);
}

char *text_command_line(const char *argv, size_t size)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	for (size_t at = 0; at < size; at += strlen(argv + at) + 1) {
		if (at)
			fputc(' ', out);
		put_shell_word(out, argv + at);
	}
	return text_buffer_close(&buffer);
}

char *text_pattern_word(const char *name)
{
	struct text_buffer pattern, word;
	FILE *out = text_buffer_open(&pattern);

	fputc('^', out);
	for (; *name; name++) {
		if (!strncmp(name, ELLIPSIS, strlen(ELLIPSIS))) {
			fputs(".*", out);
			name += strlen(ELLIPSIS) - 1;
		} else {
			fprintf(out, strchr("\\.[(){*+?^$|", *name) ? "\\%c" : "%c", *name);
		}
	}
	fputc('$', out);

	AUTO_FREE char *text = text_buffer_close(&pattern);

	put_shell_word(text_buffer_open(&word), text);
	return text_buffer_close(&word);
}

FILE *text_buffer_open(struct text_buffer *buffer)
{
	buffer->out = open_memstream(&buffer->text, &buffer->size);
	if (!buffer->out)
		exit_out_of_memory();
	return buffer->out;
}

char *text_buffer_close(struct text_buffer *buffer)
{
	if (fclose(buffer->out) || !buffer->text)
		exit_out_of_memory();
	return buffer->text;
}
