// Names for generated code that arrived after its events had been written, as a map that a runtime
// writes at exit does. A chunk of them holds pairs of a location's id and a name.
#pragma once

#include "trace/names.h"
#include "util/map.h"

struct late_names {
	struct map by_location; // to a name, which the location then points to
	size_t bytes;
	uint32_t checked; // how many locations have been looked up here
	bool has_read_ahead;
};

// Takes a chunk's names, for locations that are already defined. False if it is malformed.
bool late_names_take(struct late_names *late, struct trace_names *names, struct cursor *chunk);
// Names the locations that were defined since the last call. The first unnamed one makes it look
// through the rest of the file, from the chunk at `position`, so that a view which prints events as
// it reads them has the names too. `checksum` is that of the chunk before.
void late_names_apply(struct late_names *late, struct trace_names *names, int fd, uint64_t position,
		      uint64_t checksum);
void late_names_free(struct late_names *late);
