// Works out all the probes that one executable or library needs, from its symbols and its code.
#pragma once

#include "binary/allocators/functions.h"
#include "sources/uprobes/placement/placement.h"

enum probe_purpose {
	PROBE_EXIT_ONLY,
	PROBE_ENTRY_POINT = ROLE_OF_ENTRY_POINT,
	PROBE_HOUSEKEEPING = ROLE_OF_HOUSEKEEPING,
	PROBE_LOADER = ROLE_OF_LOADER,
	PROBE_EXCEPTION = ROLE_OF_EXCEPTION,
	PROBE_PTRACE = ROLE_OF_PTRACE,
	PROBE_EXEC = ROLE_OF_EXEC,
};

enum probe_result {
	RESULT_IGNORED,      // a free
	RESULT_RETURN_PROBE, // a return probe goes at the same address
	RESULT_EXITS,        // seen at the function's exits
	RESULT_OWN_EXITS,    // the same, and all lie in the function itself
};

struct probe {
	uint64_t address; // in the module
	uint64_t offset;  // in the file
	enum probe_purpose purpose;
	uint16_t entry_point;
	struct entry_placement entry;
	// Of an entry that lies deep in its function.
	uint16_t entry_distance;
	int32_t entry_pushed_bytes;
	enum probe_result result;
	bool forwards; // may return what an allocation inside it returned, unseen
	bool is_exit;
	struct exit_placement exit;
};

struct probe_plan {
	VEC(struct probe) probes;
	bool has_allocator, has_loader;
	bool has_leak_sanitizer; // it uses ptrace on its own threads
	bool has_go_allocator;   // the user named a function of Go's, which cannot be probed
};

enum probe_style {
	STYLE_FIRST_INSTRUCTIONS, // whatever they cost
	STYLE_FEW_PROBES,
	STYLE_FEW_HITS, // adds probes to malloc, so that most calls hit only one
	STYLE_EXITS,    // like that, with probes on exits in place of return probes where it can
};

void probe_plan_make(struct probe_plan *plan, struct module *module, enum probe_style style);
void probe_plan_free(struct probe_plan *plan);
