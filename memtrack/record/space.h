// The code in one address space, as it was when the events now being read were made.
#pragma once

#include "record/files.h"
#include "record/jit_files.h"

struct mapping {
	uint64_t start, end, offset, device, inode;
	uint64_t bias;
	struct code_file *file; // NULL for generated code
	bool is_trampoline;     // the kernel's page for return probes
	bool is_copy;           // the program has moved the file's code to other memory
	// For an engine that unwinds in the process: where the CFI is, if it is mapped.
	bool cfi_was_sought;
	uint64_t cfi_header, cfi_header_size, cfi_frames, cfi_frames_size;
};

// memtrack's library in a process. The maps do not name it if it was put there without the loader.
struct own_code {
	uint64_t start, size;
	struct code_file *file; // the library's source keeps it open
};

struct space {
	uint32_t id;
	unsigned int users;
	struct code_files *files;
	VEC(struct mapping) mappings; // sorted
	struct map points;            // a key from code_point_key() -> struct code_point
	struct map generated_points;  // those of them that the space owns
	uint64_t kernel_code_bytes;   // the kernel's total of them at the last look, or 0
	bool has_lost_file;           // a file's code has gone since an engine last cleared this
	bool runs_go;                 // so its stacks go on in goroutines, apart from the threads'
	int maps_fd;                  // /proc/PID/maps, or -1
	struct jit_names *jit_names;  // an engine may add files; `jit` owns it once there is one
	struct jit_files *jit, *parents_jit;
	uint64_t unnamed_checked_ns; // when names were last sought for code that had none
	char *jitdump_path;
	struct own_code own_code;
	struct map sampled_blocks; // with --sample, the live ones that the trace has
	struct heaps *heaps;       // see heaps.c; NULL until they matter
	bool needs_no_heaps;       // unless a call names one
	bool has_own_frees;        // see own_frees.c
	VEC(struct { uint64_t start, end; }) mapped_before_allocator;
	uint64_t rescanned_in, named_in; // the batches in which /proc and the names were last read
};

struct space *space_new(struct code_files *files);
struct space *space_fork(const struct space *parent);

static inline struct space *space_share(struct space *space)
{
	space->users++;
	return space;
}

// Drops one user, and frees the space after its last.
void space_release(struct space *space);

// NULL if there are none.
struct heaps *heaps_fork(const struct heaps *parent);
void heaps_free(struct heaps *heaps);
// What the allocators that are mapped offer together.
struct heap_support heaps_support_in(const struct space *space);

// Takes a descriptor of the process's /proc/PID/maps. Once a process forbids core dumps, nobody but
// root and the process itself can open that file.
void space_use_maps(struct space *space, int fd);
// Reads the mappings anew. Events from before any change must have been read already.
void space_refresh(struct space *space, pid_t tid);
// The same, and returns the text of the maps for the caller to free.
char *space_refresh_and_tell(struct space *space, pid_t tid);
// The same after the loader has run, at a cost that does not grow with the number of libraries.
void space_follow_loader(struct space *space, pid_t tid);
// Adds a mapping, in place of those that it overlaps.
void space_add(struct space *space, pid_t tid, const struct proc_mapping *found);
const struct mapping *space_mapping_at(const struct space *space, uint64_t address);

static inline bool space_is_own_code(const struct space *space, uint64_t address)
{
	return address - space->own_code.start < space->own_code.size;
}

// Events are read in numbered batches; slow look-ups are made at most once in each.
struct code_point *space_find_point(struct space *space, pid_t tid, uint64_t batch, uint64_t pc,
				    bool is_return_address);

// NULL if `pc` is not in code. The point may have no rule yet.
static inline struct code_point *space_place(struct space *space, pid_t tid, uint64_t batch,
					     uint64_t pc, bool is_return_address)
{
	return map_pointer(&space->points, code_point_key(pc, is_return_address))
		       ?: space_find_point(space, tid, batch, pc, is_return_address);
}

// The same, with its rule.
static inline struct code_point *space_point(struct space *space, pid_t tid, uint64_t batch,
					     uint64_t pc, bool is_return_address)
{
	struct code_point *point = space_place(space, tid, batch, pc, is_return_address);

	if (point && !point->has_rule)
		code_point_find_rule(point, is_return_address);
	return point;
}

// Changes whenever the runtime has named more of its generated code.
size_t space_jit_version(struct space *space, pid_t tid, uint64_t batch);
// NULL if the runtime has not named the address.
struct jit_symbol *space_jit_symbol(struct space *space, pid_t tid, uint64_t batch,
				    uint64_t address);

// A key for a block that is distinct across spaces, and never 0.
static inline uint64_t space_block_key(const struct space *space, uint64_t address)
{
	return (address ^ (uint64_t)space->id * 0x9e3779b97f4a7c15ULL) ?: 1;
}
