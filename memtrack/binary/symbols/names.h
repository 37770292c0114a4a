// A linker's names, as a person would write them.
#pragma once

// Demangled (C++ and both Rust schemes), without parameters, symbol versions or the suffixes of
// compilers' clones. A name of over 4 KiB has "..." for its template arguments. The caller frees
// it.
char *name_for_people(const char *symbol);
// The same with the parameters, as sanitizers print it. NULL unless the symbol is C++.
char *name_with_parameters(const char *symbol);
