// The table of functions that a Go program keeps for its own tracebacks, and so has even when it is
// stripped. The layout of Go 1.18 and later is read.
#pragma once

#include "binary/symbols/elf_file.h"

// Whether the file holds Go's runtime.
bool go_is_in(const struct elf_file *file);
// Visits each Go function.
void go_each_function(const struct elf_file *file,
		      void (*visit)(void *context, const struct elf_symbol *symbol), void *context);
