// Whole files. This build of the reader ignores checksums.
// SOURCES: trace/*.c profile/*.c views/amount.c views/document.c views/json.c views/report*.c
// SOURCES: views/caveats.c views/growth_text.c views/rss_parts.c views/summary.c views/text.c
// SOURCES: views/kills.c views/evidence.c views/findings*.c views/outline.c views/*_text.c
// SOURCES: views/missing_names.c views/stack_excerpt.c views/holders*.c views/changes*.c
// SOURCES: views/flame.c binary/symbols/*.c binary/unwind/*.c binary/code/*.c
// LIBRARIES: m xxhash zstd dw elf deflate lzma iberty capstone
#include "read_everything.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	read_everything(data, size);
	return 0;
}
