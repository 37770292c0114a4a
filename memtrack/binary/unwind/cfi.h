// Reads call frame information (.eh_frame and .debug_frame).
//
// libdw can do this too, but it allocates, and this code also runs inside a traced program's
// malloc. It allocates nothing, takes no lock and trusts no byte of its input.
#pragma once

#include "binary/unwind/cursor.h"
#include "binary/unwind/rule.h"

struct cfi_index_entry {
	uint64_t start;
	size_t offset;
};

struct cfi_table {
	struct span frames;
	bool is_debug_frame;
	// One of these finds entries: .eh_frame_hdr, or an index from cfi_index_build().
	struct span header;
	struct cfi_index_entry *index;
	size_t index_count;
};

// One function's entry.
struct cfi_entry {
	uint64_t start, end;
	uint64_t code_alignment, data_alignment, return_register;
	struct cfi_cursor common_program, program;
};

// The address of .eh_frame as .eh_frame_hdr gives it, or 0 if the header cannot be searched.
uint64_t cfi_header_frames_address(const struct span *header);
bool cfi_find(const struct cfi_table *table, uint64_t address, struct cfi_entry *entry);
// Reads the next function's entry at or after *offset, and sets *entry_offset to where it is.
bool cfi_next(const struct cfi_table *table, size_t *offset, size_t *entry_offset,
	      struct cfi_entry *entry);
// RULE_NONE when the entry is damaged or needs a register that is not tracked.
struct unwind_rule cfi_rule(const struct cfi_entry *entry, uint64_t address);

// For a table without a header. This one allocates; free `index` afterwards.
void cfi_index_build(struct cfi_table *table);
