// The pointers that a process has handed to the kernel, and that the kernel will hand back.
#pragma once

#include <sys/types.h>

#include "record/heapscan/blocks.h"

// Appends the data of its epoll entries and the values of its timers.
void kernel_roots_find(address_list *roots, pid_t tid);
