#include "sources/regions/messages.h"

#include <string.h>

#include "binary/unwind/cursor.h"

enum codspeed_tag {
	TAG_CURRENT_BENCHMARK = 0,
	TAG_START = 1,
	TAG_STOP = 2,
	TAG_PING = 4,
	TAG_INTEGRATION = 5,
	TAG_MARKER = 7,
	TAG_VERSION = 8,
	TAG_MODE = 9,
};

enum {
	NEWEST_VERSION = 2,
	MARKER_KINDS = 4
};

static void refuse(struct request *request, const char *problem)
{
	request->kind = REQUEST_MALFORMED;
	request->problem = problem;
}

static void set_name(struct request *request, const uint8_t *name, size_t size)
{
	if (!size || size > MAX_REGION_NAME || memchr(name, '\0', size)) {
		refuse(request, "a region's name must be one line of 1 to 4096 bytes");
		return;
	}
	memcpy(request->name, name, size);
	request->name[size] = '\0';
}

static void begin(struct request *request)
{
	request->kind = REQUEST_UNFINISHED;
	request->excess = 0;
	request->problem = NULL;
	request->name[0] = '\0';
}

static void consume(struct inbox *inbox, size_t size)
{
	inbox->size -= size;
	memmove(inbox->bytes, inbox->bytes + size, inbox->size);
}

static void refuse_oversized(struct inbox *inbox, struct request *request)
{
	request->kind = REQUEST_OVERSIZED;
	request->problem = "the message is too long; keep a region's name within 4096 bytes";
	consume(inbox, inbox->size);
}

static bool parse_verb(struct request *request, const uint8_t *line, size_t size, const char *verb,
		       enum request_kind kind)
{
	size_t length = strlen(verb);

	if (size < length || memcmp(line, verb, length) != 0)
		return false;
	request->kind = kind;
	set_name(request, line + length, size - length);
	return true;
}

void inbox_take_line(struct inbox *inbox, struct request *request)
{
	const uint8_t *line = inbox->bytes, *end = memchr(line, '\n', inbox->size);

	begin(request);
	if (!end) {
		if (inbox->size == sizeof(inbox->bytes))
			refuse_oversized(inbox, request);
		return;
	}

	size_t size = (size_t)(end - line) - (end > line && end[-1] == '\r');

	if (!parse_verb(request, line, size, "start ", REQUEST_START) &&
	    !parse_verb(request, line, size, "stop ", REQUEST_STOP) &&
	    !parse_verb(request, line, size, "limit ", REQUEST_LIMIT) &&
	    !parse_verb(request, line, size, "end ", REQUEST_END))
		refuse(request, "the message is not understood; send 'start NAME' or 'stop NAME'");
	consume(inbox, (size_t)(end - line) + 1);
}

static void skip_string(struct cfi_cursor *cursor)
{
	cfi_skip(cursor, cfi_unsigned(cursor, 8));
}

static void parse_fields(struct cfi_cursor *cursor, struct request *request)
{
	uint64_t number;

	request->kind = REQUEST_NOTHING;
	switch (cfi_unsigned(cursor, 4)) {
	case TAG_CURRENT_BENCHMARK:
		request->kind = REQUEST_NAME;
		cfi_skip(cursor, 4);
		number = cfi_unsigned(cursor, 8);
		if (cfi_skip(cursor, number))
			set_name(request, cursor->span->bytes + cursor->at - number, number);
		break;
	case TAG_START:
		request->kind = REQUEST_START;
		break;
	case TAG_STOP:
		request->kind = REQUEST_STOP;
		break;
	case TAG_PING:
		break;
	case TAG_INTEGRATION:
		skip_string(cursor);
		skip_string(cursor);
		break;
	case TAG_MARKER:
		cfi_skip(cursor, 4);
		if (cfi_unsigned(cursor, 4) >= MARKER_KINDS)
			refuse(request, "the marker is of no known kind");
		cfi_skip(cursor, 8);
		break;
	case TAG_VERSION:
		number = cfi_unsigned(cursor, 8);
		if (!number || number > NEWEST_VERSION)
			refuse(request, "its protocol version is not 1 or 2; use an integration "
					"that speaks one of them");
		break;
	case TAG_MODE:
		request->kind = REQUEST_MODE;
		break;
	default:
		refuse(request, "its tag is not that of a request");
	}
}

void inbox_take_codspeed(struct inbox *inbox, struct request *request)
{
	const struct span span = {inbox->bytes, inbox->size, 0};
	struct cfi_cursor cursor = {.span = &span, .end = span.size};
	uint64_t length = cfi_unsigned(&cursor, 4);

	begin(request);
	if (length > sizeof(inbox->bytes) - cursor.at) {
		request->excess = cursor.at + length - inbox->size;
		refuse_oversized(inbox, request);
		return;
	}
	if (cursor.failed || length > cursor.end - cursor.at)
		return;
	cursor.end = cursor.at + length;
	parse_fields(&cursor, request);
	if (cursor.failed || (!request->problem && cursor.at != cursor.end))
		refuse(request, "its fields do not fit its length");
	consume(inbox, cursor.end);
}

ssize_t inbox_fill(struct inbox *inbox, int fd)
{
	ssize_t got = read(fd, inbox->bytes + inbox->size, sizeof(inbox->bytes) - inbox->size);

	inbox->size += (size_t)MAX(got, 0);
	return got;
}
