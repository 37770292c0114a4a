#include "record/capabilities.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "process/proc.h"
#include "util/log.h"

static bool dropped;

static bool started_privileged(void)
{
	return getuid() && getauxval(AT_SECURE);
}

bool capabilities_came_from_file(void)
{
	return started_privileged() && !dropped;
}

int capabilities_drop(void)
{
	cap_t none = cap_init();
	int error = !none || cap_set_proc(none) ? -errno : 0;

	cap_free(none);
	dropped = !error;
	// The kernel guards the memory and /proc files of a privileged process from its own user.
	if (dropped && started_privileged())
		prctl(PR_SET_DUMPABLE, 1);
	return error;
}

// Setup never leaves the file in root's group, so that means an administrator's own setcap.
static bool is_in_program_group(void)
{
	struct stat program;

	return !stat("/proc/self/exe", &program) &&
	       (!program.st_gid || program.st_gid == getgid() || group_member(program.st_gid));
}

bool capabilities_restrict(bool needed)
{
	if (!started_privileged())
		return true;
	if (geteuid() != getuid() || getegid() != getgid()) {
		log_error("memtrack must not be setuid or setgid; clear those bits, and see "
			  "`memtrack "
			  "setup --help`");
		return false;
	}
	if (needed && is_in_program_group())
		return true;
	errno = -capabilities_drop();
	if (errno)
		log_error("cannot give up capabilities: %m; remove them with `memtrack setup "
			  "--undo`");
	capabilities_restore_environment();
	return dropped;
}

void capabilities_restore_environment(void)
{
	size_t size = 0;
	AUTO_FREE char *strings =
		started_privileged() && dropped ? proc_read(getpid(), "environ", &size) : NULL;

	for (char *at = strings, *next; strings && at < strings + size; at = next) {
		next = at + strlen(at) + 1;

		const char *name = strsep(&at, "=");

		// The loader may have left GLIBC_TUNABLES in place, but emptied it.
		if (at && *name)
			setenv(name, at, !strcmp(name, "GLIBC_TUNABLES"));
	}
}
