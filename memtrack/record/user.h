// The user for whom memtrack works: under sudo, the one who invoked it.
#pragma once

#include <sys/types.h>

#include "util/base.h"

struct user {
	bool through_sudo; // if not, the other fields are unused
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	int group_count;
};

// Reports a malformed SUDO_UID or SUDO_GID and returns false.
bool user_find(struct user *user, bool keep_root);
void user_free(struct user *user);

// Takes the user's ids and groups and gives up every capability, for good. 0 or a negative errno.
int user_become(const struct user *user);
// Between these two calls, files are opened, made and removed with the user's rights. If those
// cannot be had, memtrack ends with a message rather than go on as root.
void user_rights_begin(const struct user *user);
void user_rights_end(const struct user *user);
