// To patch a running process, the recorder stops its threads for a moment. A blocking write that
// has moved some of its bytes would then return early, so its thread is sent here to move the rest.
#pragma once

#include "sources/preload/library/system.h"

// `call` is the system call's number and its six arguments. Returns what the whole call would have.
long transfer_finish(const uint64_t *call, uint64_t done);
