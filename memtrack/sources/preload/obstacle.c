// An answer other than EXEC_CLEAR may be wrong, where being sure would cost more. The recorder then
// looks again once the program has started; see program.c.
#include "sources/preload/obstacle.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "util/system_call.h"

enum {
	MOST_SCRIPTS = 4, // that the kernel follows to their interpreter
	MANY_DESCRIPTORS = 64,
};

// This may lie on the small stack of a child of vfork.
union beginning {
	struct {
		Elf64_Ehdr header;
		Elf64_Phdr segments[4];
	};
	char text[sizeof(Elf64_Ehdr) + 4 * sizeof(Elf64_Phdr)];
};

static enum exec_obstacle obstacle_in_program(long fd, const union beginning *program)
{
	struct stat status = {0};

	if (program->header.e_ident[EI_CLASS] != ELFCLASS64)
		return EXEC_FOREIGN;
	SYSTEM(SYS_newfstatat, fd, "", &status, AT_EMPTY_PATH);
	if ((status.st_mode & (S_ISUID | S_ISGID)) ||
	    SYSTEM(SYS_fgetxattr, fd, "security.capability", 0, 0) > 0)
		return EXEC_PRIVILEGED;
	for (size_t i = 0; i < ARRAY_SIZE(program->segments); i++)
		if (program->segments[i].p_type == PT_INTERP)
			return EXEC_CLEAR;
	return EXEC_STATIC;
}

static const char *interpreter_of(union beginning *script)
{
	char *name = script->text + strlen("#!"), *end;

	script->text[sizeof(script->text) - 1] = '\0';
	while (*name == ' ' || *name == '\t')
		name++;
	for (end = name; *end && *end != ' ' && *end != '\t' && *end != '\n';)
		end++;
	*end = '\0';
	return *name ? name : NULL;
}

enum exec_obstacle obstacle_in_file(int folder, const char *path)
{
	enum exec_obstacle obstacle = EXEC_CLEAR;
	union beginning file;

	for (int scripts = 0; path && scripts <= MOST_SCRIPTS; scripts++, folder = AT_FDCWD) {
		const bool opens = *path;
		long fd = opens ? SYSTEM(SYS_openat, folder, path,
					 O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
				: folder;

		// A program may be one that can be run and not read, as setuid ones often are.
		if (fd < 0)
			return fd == -EACCES   ? EXEC_PRIVILEGED
			       : fd == -EMFILE ? EXEC_CRAMPED
					       : obstacle;
		memset(&file, 0, sizeof(file));
		SYSTEM(SYS_pread64, fd, &file, sizeof(file), 0);
		path = memcmp(file.text, "#!", 2) ? NULL : interpreter_of(&file);
		if (!memcmp(file.text, ELFMAG, SELFMAG))
			obstacle = obstacle_in_program(fd, &file);
		if (opens)
			SYSTEM(SYS_close, fd);
	}
	return obstacle;
}

static uint64_t limit_on(int resource)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

	SYSTEM(SYS_prlimit64, 0, resource, 0, &limit);
	return limit.rlim_cur;
}

enum exec_obstacle obstacle_in_process(void)
{
	uint32_t users[3] = {0}, groups[3] = {0};

	SYSTEM(SYS_getresuid, users, users + 1, users + 2);
	SYSTEM(SYS_getresgid, groups, groups + 1, groups + 2);
	if (users[0] != users[1] || groups[0] != groups[1])
		return EXEC_PRIVILEGED;
	return limit_on(RLIMIT_NOFILE) < MANY_DESCRIPTORS ||
			       limit_on(RLIMIT_AS) < LEAST_ADDRESS_SPACE
		       ? EXEC_CRAMPED
		       : EXEC_CLEAR;
}

uint64_t obstacle_network(void)
{
	struct stat status = {0};

	SYSTEM(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/net", &status, 0);
	return status.st_ino;
}
