// SOURCES: profile/suppressions.c
#include "fuzz.h"
#include "profile/suppressions.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(suppressions_free) struct suppressions list = {0};

	suppressions_parse(&list, (const char *)data, size, "input");
	vec_for_each (pattern, &list.patterns) {
		REQUIRE(**pattern && !strpbrk(*pattern, "\r\n"));
		// Without anchors, a pattern matches its own text.
		REQUIRE(suppression_matches(*pattern, *pattern) || strpbrk(*pattern, "^$"));
		suppression_matches(*pattern, list.patterns.items[0]);
	}
	return 0;
}
