#pragma once

// A function's name without the parts that change from one build or run to the next: the suffixes
// of compilers' clones, Rust's hashes, and a JIT's tier and line. The caller frees it.
char *stable_name(const char *function);
