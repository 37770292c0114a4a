// Whether the loader will load the library into a program that is about to be started, and whether
// the library can work there. Both the library and the recorder ask, so this calls nothing in libc.
#pragma once

#include "sources/preload/protocol.h"

// `path` is as for execveat, or "" if `folder` is the program itself.
enum exec_obstacle obstacle_in_file(int folder, const char *path);
// Of the calling process's user, limits and root, which the program will inherit.
enum exec_obstacle obstacle_in_process(void);
// Stands for the network namespace, in which the recorder's socket is. 0 if it cannot be told.
uint64_t obstacle_network(void);

// Below these limits, the library would be in a program's way, or not work.
enum {
	LEAST_SPARE_DESCRIPTORS = 8,
	LEAST_ADDRESS_SPACE = 256 << 20
};
