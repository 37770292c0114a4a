// What the symbols of a process's files tell a scan.
#pragma once

#include "record/space.h"
#include "util/range_set.h"

enum ending_kind {
	ENDS_BY_EXIT,
	ENDS_BY_SIGNAL,
};

// Addresses are the process's. A zeroed one is empty.
struct traits {
	bool has_glibc, has_jemalloc, has_mimalloc, has_tcmalloc;
	range_set
		ending_functions; // such as exit() and abort(); tagged with their enum ending_kind
	range_set exit_paths;     // such as errx(); a variadic one's tag counts its named arguments
	range_set callers_of_main;
	range_set shared_libc_code;
	range_set glibc_data;
	range_set tcmalloc_data; // where it keeps batches of freed blocks
};

// `cache` keeps each file's, so that its symbols are read once.
void traits_read(struct traits *traits, const struct space *space, struct map *cache);
void traits_free(struct traits *traits);
void traits_free_cache(struct map *cache);
