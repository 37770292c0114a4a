// A program or library: how to unwind through it, and what its addresses are called.
#pragma once

#include "binary/symbols/debug_file.h"
#include "binary/unwind/rule.h"
#include "util/frame.h"

struct module;

// Takes the file. `viewpoint` and `path` are as for debug_file_find(), and need not last.
struct module *module_new(struct elf_file *file, const struct viewpoint *viewpoint,
			  const char *path, const struct debug_search *search);
void module_free(struct module *module);
// Starts unpacking its separate debug file in another thread, for a module that is sure to be
// needed.
void module_read_ahead(struct module *module);
// Its addresses will be named from its symbols alone, without files, lines or inlined functions.
void module_skip_sources(struct module *module);

const char *module_path(const struct module *module);
const struct elf_file *module_file(const struct module *module);
// NULL unless its symbols are kept in a separate file.
const struct elf_file *module_debug_file(struct module *module);

// NULL if it has no usable DWARF.
struct Dwarf *module_dwarf(struct module *module);

// Where binary/allocators/ keeps what it has found out about the module. It starts as 0.
uint32_t *module_allocator_notes(struct module *module);

struct unwind_rule module_rule(struct module *module, uint64_t pc, bool is_return_address);
// Whether its code without CFI, in which `address` lies, was compiled to keep frame pointers.
bool module_keeps_frame_pointers(struct module *module, uint64_t address);
// Whether it guesses the rule of every address that .eh_frame does not cover.
bool module_has_only_eh_frame(struct module *module);
bool module_function_bounds(struct module *module, uint64_t address, uint64_t *start,
			    uint64_t *end);
// The result lasts until the next call on this module.
struct trace_location module_locate(struct module *module, uint64_t address);
