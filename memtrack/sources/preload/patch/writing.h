// Writes and removes patches, each with one store, since a thread may be running there. Both the
// recorder and the library use this, each with its own way to the process's code.
#pragma once

#include <stddef.h>

#include "sources/preload/patch/hook.h"

struct code_access {
	int memory; // the process's /proc/PID/mem
	bool (*get)(int memory, uint64_t address, void *bytes, size_t size);
	bool (*put)(int memory, uint64_t address, const void *bytes, size_t size);
};

// Whether the patched instruction has these bytes now.
bool patch_holds(const struct code_access *code, const struct hook *hook, const uint8_t *bytes);
// The block must be in the process already.
bool patch_write_all(const struct code_access *code, const struct hook_block *block);
void patch_remove(const struct code_access *code, const struct hook *hook);
