// The command line. Its table of options is also the text of --help.
#pragma once

#include "harness/text.h"

struct options {
	struct words names, suites, allocators, variants, xfails;
	const char *shard;
	bool quick, small, list, list_files, strict, verbose, keep, untraced;

	const char *tracker, *memtrack, *engine, *junit, *table;
	struct words record_flags;

	const char *fixtures, *cache, *compile, *bundle;
	const char *cross_prefix, *sysroot, *gcc, *clang, *rustc, *musl;
	struct words lib_dirs, include_dirs, cflags;
	bool with_libraries;

	const char *jobs_text, *deadline_text, *rss_tolerance_text;
	uint64_t shard_index, shard_count, jobs, deadline_seconds, rss_tolerance;
	const char *share;   // the installed fixtures and adapters
	struct words repeat; // the words that another run of one test needs
};

extern struct options options;

// Exits after --help, --version and bad usage.
void options_parse(int argc, char **argv);
