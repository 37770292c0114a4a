// SOURCES: profile/threshold.c
#include "fuzz.h"
#include "profile/threshold.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct subject subjects[] = {{"peak", UNIT_BYTES},
						  {"count", UNIT_COUNT},
						  {"wall", UNIT_NANOSECONDS},
						  {"self", UNIT_SHARE}};
	static const uint64_t values[] = {0, 1, 1000, 1ULL << 40, UINT64_MAX};
	AUTO_FREE char *text = memcpy(xcalloc(size + 1, 1), data, size);
	struct threshold rule;

	if (!threshold_parse(&rule, text, subjects, ARRAY_SIZE(subjects)))
		return 0;
	for (size_t base = 0; base < ARRAY_SIZE(values); base++) {
		bool tripped = false;

		// Shrinking never trips a rule, and growing further never clears one.
		for (size_t head = 0; head < ARRAY_SIZE(values); head++) {
			bool trips = threshold_trips(&rule, values[base], values[head]);

			REQUIRE(head >= base || !trips);
			REQUIRE(trips || !tripped);
			tripped = trips;
		}
	}
	return 0;
}
