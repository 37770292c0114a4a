#include "record/user.h"

#include <errno.h>
#include <grp.h>
#include <string.h>
#include <sys/fsuid.h>

#include "record/capabilities.h"
#include "util/log.h"
#include "util/vec.h"

static bool parse_id(const char *variable, uint32_t *id)
{
	const char *text = getenv(variable) ?: "";
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (end == text || *end || value >= UINT32_MAX) {
		log_error("%s is '%s', which is not an id; unset SUDO_UID or pass --keep-root",
			  variable, text);
		return false;
	}
	*id = (uint32_t)value;
	return true;
}

#ifdef MEMTRACK_STATIC
// A static program cannot load the name service's modules safely, so it reads the file itself.
static void find_groups(struct user *user, const char *name)
{
	AUTO_FCLOSE FILE *file = fopen("/etc/group", "re");
	VEC(gid_t) groups = {0};

	vec_push(&groups, user->gid);
	for (struct group *group; file && (group = fgetgrent(file));)
		for (char **member = group->gr_mem; *member; member++)
			if (!strcmp(*member, name) && group->gr_gid != user->gid)
				vec_push(&groups, group->gr_gid);
	user->groups = groups.items;
	user->group_count = (int)groups.count;
}
#else
static void find_groups(struct user *user, const char *name)
{
	user->group_count = 32;
	do
		user->groups =
			xreallocarray(user->groups, (size_t)user->group_count, sizeof(gid_t));
	while (getgrouplist(name, user->gid, user->groups, &user->group_count) < 0);
}
#endif

bool user_find(struct user *user, bool keep_root)
{
	*user = (struct user){0};
	if (keep_root || getuid() || !getenv("SUDO_UID"))
		return true;
	if (!parse_id("SUDO_UID", &user->uid) || !parse_id("SUDO_GID", &user->gid))
		return false;
	user->through_sudo = user->uid != 0;
	if (user->through_sudo)
		find_groups(user, getenv("SUDO_USER") ?: "");
	return true;
}

void user_free(struct user *user)
{
	free(user->groups);
}

int user_become(const struct user *user)
{
	if (user->through_sudo && (setgroups((size_t)user->group_count, user->groups) ||
				   setresgid(user->gid, user->gid, user->gid) ||
				   setresuid(user->uid, user->uid, user->uid)))
		return -errno;
	// Capabilities that the user already had are the user's to pass on; a file's are not.
	return user->through_sudo || capabilities_came_from_file() ? capabilities_drop() : 0;
}

void user_rights_begin(const struct user *user)
{
	if (!user->through_sudo)
		return;
	// Root has no use for its own groups, so they need not come back.
	bool has_groups = !setgroups((size_t)user->group_count, user->groups);

	setfsgid(user->gid);
	setfsuid(user->uid);
	// These report no failure; an invalid id only asks for the present one.
	if (!has_groups || (gid_t)setfsgid((gid_t)-1) != user->gid ||
	    (uid_t)setfsuid((uid_t)-1) != user->uid) {
		log_error("cannot take the rights of the user who ran sudo; pass --keep-root to "
			  "stay root");
		exit(log_failure_status);
	}
}

void user_rights_end(const struct user *user)
{
	int saved_errno = errno;

	if (user->through_sudo) {
		setfsuid(geteuid());
		setfsgid(getegid());
	}
	errno = saved_errno;
}
