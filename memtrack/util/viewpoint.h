// Opens the files that a process names as that process would: inside its root, and with its user's
// rights. Otherwise it could have a memtrack that runs as root read what it may not read itself.
#pragma once

#include <sys/types.h>

#include "util/vec.h"

struct viewpoint {
	int root; // a descriptor of the folder, or -1
	uid_t uid;
	gid_t gid;
	VEC(gid_t) groups;
};

// These are as regular_file_open(). The second takes the path from memtrack's own root.
int viewpoint_open(const struct viewpoint *viewpoint, const char *path, int flags);
int viewpoint_open_outside(const struct viewpoint *viewpoint, const char *path);

struct viewpoint viewpoint_copy(const struct viewpoint *viewpoint);
void viewpoint_close(struct viewpoint *viewpoint);
