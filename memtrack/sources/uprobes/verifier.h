// What the kernel's verifier makes of each program.
#pragma once

#include <stdbool.h>

// Loads each program alone, in each variant and at its costliest settings, and prints a line of TSV
// for it. `object_path` names another BPF object to check instead, or is NULL. Returns false if a
// program was rejected, after printing the end of the verifier's log.
bool verifier_report(const char *object_path);
