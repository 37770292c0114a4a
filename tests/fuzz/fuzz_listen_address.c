// SOURCES: cli/watch_address.c
#include <string.h>

#include "cli/watch_address.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = memcpy(xcalloc(size + 1, 1), data, size);
	union listen_address address, again;

	if (!listen_address_parse(text, &address))
		return 0;

	AUTO_FREE char *shown = listen_address_text(&address);

	// What memtrack prints can be typed back, and only a given address leaves loopback.
	REQUIRE(listen_address_parse(shown, &again));

	AUTO_FREE char *shown_again = listen_address_text(&again);

	REQUIRE(!strcmp(shown, shown_again));
	REQUIRE(strpbrk(text, ".[") || !strncmp(shown, "127.0.0.1:", strlen("127.0.0.1:")));
	return 0;
}
