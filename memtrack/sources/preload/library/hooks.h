// Installs the blocks of hooks that the recorder has planned; see sources/preload/patch/hook.h.
#pragma once

#include "sources/preload/library/rings.h"

// Installs what the area's plan holds. In a running process it only maps the blocks, which the
// recorder then writes.
void hooks_install_plan(bool writes_code);
// After the plan that came with the welcome: asks for the rest, if that did not hold everything.
void hooks_finish_start(struct ring *ring);
// Asks for plans until the loaded code has all its hooks. No thread may be running in new code yet.
void hooks_catch_up(struct ring *ring);

bool hooks_include(enum hook_kind kind);
// Whether `address` is in an allocating function that a sampled call may pass unmarked.
bool hooks_cover(uintptr_t address);
// If a signal interrupted a trampoline, moves the registers to the same point in its function.
void hooks_leave_trampoline(uint64_t *pc, uint64_t *sp);
