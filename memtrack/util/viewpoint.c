#include "util/viewpoint.h"

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "util/regular_file.h"

// For the calling thread alone, which libc's setgroups() is not.
static bool take_rights(const struct viewpoint *user)
{
	bool has_groups = !syscall(SYS_setgroups, user->groups.count, user->groups.items);

	setfsgid(user->gid);
	setfsuid(user->uid);
	// These report no failure; an invalid id only asks for the present one.
	return has_groups && (gid_t)setfsgid((gid_t)-1) == user->gid &&
	       (uid_t)setfsuid((uid_t)-1) == user->uid;
}

static struct viewpoint own_rights(void)
{
	struct viewpoint own = {-1, (uid_t)setfsuid((uid_t)-1), (gid_t)setfsgid((gid_t)-1), {0}};
	int count = getgroups(0, NULL);

	vec_reserve(&own.groups, (size_t)count + 1);
	own.groups.count = (size_t)MAX(getgroups(count, own.groups.items), 0);
	return own;
}

// A memtrack that is not root can record only processes that have no fewer rights than it has.
static int open_as(const struct viewpoint *user, int root, const char *path, int flags)
{
	if (geteuid() || !user->uid)
		return regular_file_open(root, path, flags);

	CLEANUP(viewpoint_close) struct viewpoint own = own_rights();
	// The kernel resets these two at each change of ids.
	int is_dumpable = prctl(PR_GET_DUMPABLE), parents_signal = 0;

	prctl(PR_GET_PDEATHSIG, &parents_signal);

	int fd = take_rights(user) ? regular_file_open(root, path, flags) : -1;

	take_rights(&own);
	prctl(PR_SET_DUMPABLE, is_dumpable);
	prctl(PR_SET_PDEATHSIG, parents_signal);
	return fd;
}

int viewpoint_open(const struct viewpoint *viewpoint, const char *path, int flags)
{
	return open_as(viewpoint, viewpoint->root, path, flags);
}

int viewpoint_open_outside(const struct viewpoint *viewpoint, const char *path)
{
	return open_as(viewpoint, AT_FDCWD, path, 0);
}

struct viewpoint viewpoint_copy(const struct viewpoint *viewpoint)
{
	struct viewpoint copy = {
		fcntl(viewpoint->root, F_DUPFD_CLOEXEC, 0), viewpoint->uid, viewpoint->gid, {0}};

	vec_for_each (group, &viewpoint->groups)
		vec_push(&copy.groups, *group);
	return copy;
}

void viewpoint_close(struct viewpoint *viewpoint)
{
	cleanup_close(&viewpoint->root);
	vec_free(&viewpoint->groups);
}
