// A mapped ELF file: its segments, sections and symbols. Addresses are the file's own.
#pragma once

#include <gelf.h>

#include "binary/code/instruction.h"
#include "binary/unwind/cursor.h"

struct elf_file {
	int fd; // -1 for an image in memory
	Elf *elf;
	const uint8_t *bytes;
	size_t size;
	void *image; // freed with the file
};

struct elf_symbol {
	const char *name;
	uint64_t address, size;
	bool is_local;
};

// Takes the descriptor, even when it fails. Only this architecture's 64-bit files open.
struct elf_file *elf_file_open(int fd);
// The same for any architecture. Such a file is good only for its names.
struct elf_file *elf_file_open_foreign(int fd);
// Takes a copy that the caller keeps alive.
struct elf_file *elf_file_from_memory(void *image, size_t size);
// The same for a block from malloc, which it takes, even when it fails.
struct elf_file *elf_file_adopt_memory(void *image, size_t size);
void elf_file_close(struct elf_file *file);

bool elf_file_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *segment);
// The loaded segment that holds `address`; empty if there is none.
struct span elf_file_span_at(const struct elf_file *file, uint64_t address);
struct code elf_file_code_at(const struct elf_file *file, uint64_t address);
uint64_t elf_file_offset_of(const struct elf_file *file, uint64_t address);
// What is added to the file's addresses when its code at `offset` is mapped at [start, end).
bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t end, uint64_t offset,
		   uint64_t *bias);

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
// Decompressed if need be; empty if the section is absent.
struct span elf_file_section_span(const struct elf_file *file, const char *name);
// In hexadecimal, for the caller to free; NULL if the file has none.
char *elf_file_build_id(const struct elf_file *file);
char *build_id_text(const uint8_t *bytes, ssize_t size);
// "" if the file has none.
const char *elf_file_soname(const struct elf_file *file);

// The address of a variable that the dynamic symbol table defines, or 0.
uint64_t elf_file_exported_object(const struct elf_file *file, const char *name);
uint64_t elf_file_exported_size(const struct elf_file *file, const char *name);
// Visits each function that the file's dynamic symbol table defines.
void elf_file_each_export(const struct elf_file *file,
			  void (*visit)(void *context, const struct elf_symbol *symbol),
			  void *context);
// The same, and then each function in .symtab.
void elf_file_each_function(const struct elf_file *file,
			    void (*visit)(void *context, const struct elf_symbol *symbol),
			    void *context);
// Visits each variable in .symtab.
void elf_file_each_variable(const struct elf_file *file,
			    void (*visit)(void *context, const struct elf_symbol *symbol),
			    void *context);
// The function of this file whose name a GOT slot is bound to, or 0.
uint64_t elf_file_slot_target(const struct elf_file *file, uint64_t slot);
// Whether it runs without a loader. A loader itself, which has a library's name, does not count.
bool elf_file_is_static_program(const struct elf_file *file);
