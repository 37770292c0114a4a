// Opens a path that a program, or another user, may have chosen.
#pragma once

// For reading, if it is a regular file: merely opening a device or a FIFO can have effects. `root`
// is a descriptor of the folder that the path, and any link in it, must stay inside, or AT_FDCWD.
// `flags` may have O_NOFOLLOW. Returns -1 on failure.
int regular_file_open(int root, const char *path, int flags);
