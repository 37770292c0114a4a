// SOURCES: sources/regions/messages.c
#include "fuzz.h"
#include "sources/regions/messages.h"

// Feeds the bytes in pieces, and returns a hash of the requests up to the first oversized one.
static uint64_t digest(void (*take)(struct inbox *, struct request *), const uint8_t *data,
		       size_t size, size_t piece)
{
	static struct inbox inbox;
	static struct request request;
	uint64_t hash = 0;

	inbox.size = 0;
	for (size_t at = 0; at < size;) {
		size_t count = MIN(MIN(piece, size - at), sizeof(inbox.bytes) - inbox.size);

		REQUIRE(count); // a full inbox that yields nothing would hang the server
		memcpy(inbox.bytes + inbox.size, data + at, count);
		inbox.size += count;
		at += count;
		for (size_t before = inbox.size;
		     take(&inbox, &request), request.kind != REQUEST_UNFINISHED;
		     before = inbox.size) {
			bool refused = request.kind == REQUEST_MALFORMED ||
				       request.kind == REQUEST_OVERSIZED;

			REQUIRE(inbox.size < before && refused == (request.problem != NULL));
			REQUIRE(strnlen(request.name, sizeof(request.name)) <= MAX_REGION_NAME);
			REQUIRE(request.kind != REQUEST_NAME || *request.name);
			hash = hash * 31 + request.kind;
			for (const char *c = request.name; *c; c++)
				hash = hash * 31 + (uint8_t)*c;
			if (request.kind == REQUEST_OVERSIZED)
				return hash;
		}
	}
	return hash;
}

// However a stream is cut up on its way, it means the same.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t piece = 1 + size % 23;

	REQUIRE(digest(inbox_take_line, data, size, piece) ==
		digest(inbox_take_line, data, size, size));
	REQUIRE(digest(inbox_take_codspeed, data, size, piece) ==
		digest(inbox_take_codspeed, data, size, size));
	return 0;
}
