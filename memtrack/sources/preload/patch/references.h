// Whether a function can be called at all. A library that is linked in whole, as mimalloc is into
// CPython, leaves functions that nothing refers to, and no call is lost if those are not patched.
#pragma once

#include "binary/symbols/elf_file.h"

// Errs towards true: any bytes that could be the function's address, or a way to it, count.
bool function_may_be_referred_to(const struct elf_file *file, uint64_t function, uint64_t end);
