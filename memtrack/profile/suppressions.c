#include "profile/suppressions.h"

#include <errno.h>
#include <string.h>

#include "util/log.h"

// What editors, web pages and joined files leave around a line: white space, no-break and
// zero-width spaces, and byte order marks.
static const char *const blanks[] = {
	" ", "\t", "\f", "\v", "\x1a", "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf",
};

static char *trim(char *text)
{
	char *end = text + strlen(text);

	for (size_t i = 0; i < ARRAY_SIZE(blanks);) {
		size_t size = strlen(blanks[i]);

		if ((size_t)(end - text) >= size && !memcmp(text, blanks[i], size)) {
			text += size;
			i = 0;
		} else if ((size_t)(end - text) >= size && !memcmp(end - size, blanks[i], size)) {
			end -= size;
			i = 0;
		} else {
			i++;
		}
	}
	*end = '\0';
	return text;
}

// A '#' within a word is part of a name, as in `{lambda()#1}`.
static void cut_comment(char *line)
{
	for (char *hash = line; (hash = strchr(hash, '#')); hash++) {
		if (hash == line || hash[-1] == ' ' || hash[-1] == '\t') {
			*hash = '\0';
			return;
		}
	}
}

static bool parse_line(struct suppressions *suppressions, char *line, const char *path,
		       size_t number)
{
	line = trim(line);
	cut_comment(line);
	if (!*line)
		return true;

	AUTO_FREE char *original = xstrdup(line);
	char *pattern = line;
	const char *kind = trim(strsep(&pattern, ":"));

	if (!pattern || strcasecmp(kind, "leak") != 0 || !*(pattern = trim(pattern))) {
		log_error("%s:%zu: '%.80s' is not a suppression; write leak:PATTERN, or start a "
			  "comment with #",
			  path, number, original);
		return false;
	}
	vec_push(&suppressions->patterns, xstrdup(pattern));
	return true;
}

// Windows' tools write UTF-16, with a byte order mark. Returns NULL for any other encoding.
static char *from_utf16(const char *text, size_t *size)
{
	const unsigned char *in = (const unsigned char *)text;

	if (*size < 2 || *size % 2 ||
	    (memcmp(in, "\xff\xfe", 2) != 0 && memcmp(in, "\xfe\xff", 2) != 0))
		return NULL;

	char *utf8 = xmalloc(*size * 2), *out = utf8;
	unsigned high = in[0] == 0xff;

	for (size_t i = 2; i < *size; i += 2) {
		uint32_t code = in[i + high] << 8 | in[i + !high];

		if (code >> 10 == 0x36 && i + 2 < *size) {
			i += 2;
			code = 0x10000 +
			       ((code & 0x3ff) << 10 | (in[i + high] & 3) << 8 | in[i + !high]);
		}

		int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

		*out++ = (char)("\x00\xc0\xe0\xf0"[following] | code >> 6 * following);
		while (following--)
			*out++ = (char)(0x80 | (code >> 6 * following & 0x3f));
	}
	*size = (size_t)(out - utf8);
	return utf8;
}

bool suppressions_parse(struct suppressions *suppressions, const char *text, size_t size,
			const char *path)
{
	AUTO_FREE char *converted = from_utf16(text, &size);

	if (converted)
		text = converted;
	if (memchr(text, '\0', size)) {
		log_error("%s is not text; save the suppressions as UTF-8", path);
		return false;
	}

	AUTO_FREE char *copy = xasprintf("%.*s", (int)size, text);
	size_t number = 1;

	for (char *line = copy; *line; number++) {
		char *end = line + strcspn(line, "\r\n");
		char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');

		*end = '\0';
		if (!parse_line(suppressions, line, path, number))
			return false;
		line = next;
	}
	return true;
}

bool suppressions_load(struct suppressions *suppressions, const char *path)
{
	AUTO_FREE char *text = xcalloc(1, MAX_SUPPRESSIONS_BYTES + 2);
	AUTO_FCLOSE FILE *file = fopen(path, "re");
	size_t size = file ? fread(text, 1, MAX_SUPPRESSIONS_BYTES + 1, file) : 0;

	if (!file || ferror(file)) {
		log_error("cannot read %s: %s; name a file of leak:PATTERN lines", path,
			  strerror(errno));
		return false;
	}
	if (size > MAX_SUPPRESSIONS_BYTES) {
		log_error("%s is larger than the limit of 1 MiB; name a file of leak:PATTERN lines",
			  path);
		return false;
	}
	return suppressions_parse(suppressions, text, size, path);
}

void suppressions_free(struct suppressions *suppressions)
{
	vec_for_each (pattern, &suppressions->patterns)
		free(*pattern);
	vec_free(&suppressions->patterns);
}

bool suppression_matches(const char *pattern, const char *name)
{
	if (!name || !*name)
		return false;

	const char *end = name + strlen(name);
	bool anchored = *pattern == '^';

	// Taking the earliest place for each piece between stars never rules out a match.
	for (pattern += anchored;; anchored = false) {
		size_t size = strcspn(pattern, "*"), left = (size_t)(end - name);

		if (!pattern[size] && size && pattern[size - 1] == '$') {
			size--;
			return (anchored ? left == size : left >= size) &&
			       !memcmp(end - size, pattern, size);
		}

		const char *found = memmem(name, anchored ? MIN(size, left) : left, pattern, size);

		if (!found || !pattern[size])
			return found;
		name = found + size;
		pattern += size + 1;
	}
}

uint32_t suppressions_find(const struct suppressions *suppressions,
			   const struct trace_location *location)
{
	for (uint32_t i = 0; i < suppressions->patterns.count; i++) {
		const char *pattern = suppressions->patterns.items[i];

		if (suppression_matches(pattern, location->module))
			return i + 1;
		for (uint32_t f = 0; f < location->frame_count; f++)
			if (suppression_matches(pattern, location->frames[f].function) ||
			    suppression_matches(pattern, location->frames[f].signature) ||
			    suppression_matches(pattern, location->frames[f].file))
				return i + 1;
	}
	return 0;
}

uint32_t suppressions_find_allocator(const struct suppressions *suppressions, const char *name)
{
	if (!name)
		return 0;

	// The trace has the function's name alone; LeakSanitizer has its own spelling of it.
	AUTO_FREE char *spelling = xasprintf(
		strncmp(name, "operator new", 12) ? "__interceptor_%s" : "%s(unsigned long)", name);

	for (uint32_t i = 0; i < suppressions->patterns.count; i++)
		if (suppression_matches(suppressions->patterns.items[i], name) ||
		    suppression_matches(suppressions->patterns.items[i], spelling))
			return i + 1;
	return 0;
}
