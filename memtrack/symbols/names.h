#pragma once

// A linker's name as a person would write it: demangled (C++ and both Rust schemes), without
// parameters, symbol versions or the suffixes of compilers' clones. The caller frees it.
char *name_for_people(const char *symbol);
