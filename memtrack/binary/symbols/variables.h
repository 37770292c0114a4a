// Names a module's data: variables and vtables from its symbols, and fields from its DWARF.
#pragma once

#include "binary/symbols/module.h"

struct variables;

// A place in a module's data. A thread-local one's address counts from the start of each thread's
// copy of that data.
struct data_place {
	uint64_t address;
	bool is_thread_local;
};

// The module must outlive them. `with_fields` reads all of its DWARF.
struct variables *variables_open(struct module *module, bool with_fields);
void variables_close(struct variables *variables);

// The variable that holds the place, with its name as the linker has it.
bool variables_find(const struct variables *variables, struct data_place place,
		    struct elf_symbol *symbol);
// Such as "server.clients", for a place in that variable. Arrays and the standard library's types
// are not taken apart. The caller frees it.
char *variables_name(struct variables *variables, const struct elf_symbol *symbol,
		     struct data_place place);
