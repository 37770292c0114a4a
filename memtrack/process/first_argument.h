// On arm64 a system call's result takes the place of its first argument, which is needed to finish
// a call that a stop has cut short. Elsewhere these do nothing.
#pragma once

#include "process/interruption.h"
#include "process/sleep.h"

// Call it just before a seized thread is stopped. Returns what the next function needs.
uint64_t first_argument_prepare(pid_t tid);
// Call it once the thread has stopped; `sleep` is what it was doing before. It sets `stop`'s first
// argument, unless the thread may have just come back from a signal handler.
void first_argument_recover(struct stop *stop, const struct sleep *sleep, uint64_t prepared);
