// Parses what programs send: memtrack's own lines, and CodSpeed's binary messages.
#pragma once

#include "util/base.h"

enum {
	MAX_REGION_NAME = 4096,
	MAX_REGION_MESSAGE = MAX_REGION_NAME + 64,
};

enum request_kind {
	REQUEST_UNFINISHED, // more bytes are needed; never so with MAX_REGION_MESSAGE of them
	REQUEST_MALFORMED,  // see `problem`
	REQUEST_OVERSIZED,  // likewise; it has emptied the inbox
	REQUEST_START,
	REQUEST_STOP,
	REQUEST_LIMIT, // `name` has rules, a tab and a region
	REQUEST_END,   // of the tests
	// Only CodSpeed's clients send these.
	REQUEST_NAME,
	REQUEST_MODE,
	REQUEST_NOTHING,
};

struct request {
	enum request_kind kind;
	uint64_t excess; // how much of an oversized message is still to come, if it says
	const char *problem;
	char name[MAX_REGION_NAME + 1];
};

// The bytes that a client has sent and that are not yet answered.
struct inbox {
	size_t size;
	uint8_t bytes[MAX_REGION_MESSAGE];
};

// Each removes the first message from the inbox, unless it is unfinished.
void inbox_take_line(struct inbox *inbox, struct request *request);
void inbox_take_codspeed(struct inbox *inbox, struct request *request);

// Appends what can be read without waiting, and returns as read() does.
ssize_t inbox_fill(struct inbox *inbox, int fd);
