// Loads the BPF programs that a recording needs, and gives access to their maps.
#pragma once

#include <bpf/libbpf.h>

#include "record/options.h"
#include "sources/uprobes/links.h"
#include "sources/uprobes/tables.h"

enum program_group {
	GROUP_HEAP = 1 << 0,
	GROUP_MAPPINGS = 1 << 1,
	GROUP_RSS = 1 << 2,
	GROUP_RMAP = 1 << 3,
	GROUP_STOPS = 1 << 4,
	GROUP_MAPPING_EVENTS = 1 << 5, // these two are only in the direct object
	GROUP_RSS_EVENTS = 1 << 6,
};

struct program_settings {
	unsigned int groups;
	bool direct; // which of the two objects
	bool multi, remote_stacks, never_block;
	uint64_t sample_bytes;
	uint32_t pid_namespace;
};

struct programs {
	struct program_settings settings;
	struct bpf_object *main;
	struct bpf_object *perf, *rmap; // loaded apart when needed, on the same maps
	fd_list links;                  // of tracepoints and fentry
	unsigned int attached;          // the groups of those
	int ring;
	struct tables tables;
};

// Reports a failure and returns false. Rmap programs are left out where the kernel refuses them.
bool programs_load(struct programs *programs, const struct record_options *options);
void programs_free(struct programs *programs);
// The program for probes or return probes, or a negative errno.
int programs_uprobe(struct programs *programs, bool multi, bool on_return);
bool programs_rmap_works(void);
// How often the kernel has skipped the attached programs of these groups, for any process.
uint64_t programs_skipped_runs(const struct programs *programs, unsigned int groups);

// For checking programs one at a time.
struct bpf_object *programs_open(const struct program_settings *settings);
enum program_group programs_group_of(const struct bpf_program *program);
