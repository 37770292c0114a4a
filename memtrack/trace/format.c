#include "trace/format.h"

#include <xxhash.h>

uint64_t chunk_checksum(uint64_t previous, uint32_t kind, const void *payload, size_t size)
{
	return XXH64(payload, size, previous + kind);
}
