// On arm64 a system call's result takes the place of its first argument, which is needed to finish
// a call that a stop has cut short. The kernel keeps a copy, and this reads it.
#pragma once

#include "process/interruption.h"
#include "process/sleep.h"

// Sets `stop`'s first argument if the thread has just come out of a call. `sleep` and `status` are
// what /proc showed after the thread was seized, and before it was stopped.
void first_argument_recover(struct stop *stop, const struct sleep *sleep, const char *status);
