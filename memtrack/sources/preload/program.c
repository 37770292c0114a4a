#include "sources/preload/program.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>

#include "binary/symbols/elf_file.h"
#include "process/proc.h"
#include "sources/preload/obstacle.h"
#include "sources/preload/sandbox.h"

#define PRELOAD "LD_PRELOAD="

enum {
	ENVIRONMENT_START_FIELD = 50
};

static char *find_command(const char *command)
{
	AUTO_FREE char *folders = xstrdup(getenv("PATH") ?: "/bin:/usr/bin");

	for (char *rest = folders, *folder;
	     !strchr(command, '/') && (folder = strsep(&rest, ":"));) {
		AUTO_FREE char *path = xasprintf("%s/%s", *folder ? folder : ".", command);

		if (!access(path, X_OK))
			return TAKE_PTR(path);
	}
	return xstrdup(command);
}

enum exec_obstacle program_obstacle_of_command(const char *command)
{
	AUTO_FREE char *path = find_command(command);

	return (*path ? obstacle_in_file(AT_FDCWD, path) : EXEC_CLEAR) ?: obstacle_in_process();
}

// NULL if there is none. `prefix` ends with the equals sign.
static char *find_variable(char *environment, size_t size, const char *prefix)
{
	for (char *at = environment; at && at < environment + size; at += strlen(at) + 1)
		if (!strncmp(at, prefix, strlen(prefix)))
			return at + strlen(prefix);
	return NULL;
}

static char *find_library(char *environment, size_t size, const char *library_path)
{
	char *preloads = find_variable(environment, size, PRELOAD);

	return preloads ? strstr(preloads, library_path) : NULL;
}

static bool is_same_file(const char *path, const char *other_path)
{
	struct stat one, other;

	return !stat(path, &one) && !stat(other_path, &other) && one.st_dev == other.st_dev &&
	       one.st_ino == other.st_ino;
}

// Whether the file's modes let the process's user read it, if that is not memtrack's own.
static bool may_read(pid_t pid, const char *library_path)
{
	AUTO_FREE char *folder = xasprintf("/proc/%d", pid);
	AUTO_FREE char *path = xstrdup(library_path);
	struct stat process, file;
	mode_t right = S_IROTH;

	if (stat(folder, &process) || process.st_uid == getuid() || !process.st_uid)
		return true;
	for (char *end = path + strlen(path); end > path;
	     end = strrchr(path, '/'), right = S_IXOTH) {
		*end = '\0';
		if (stat(path, &file) ||
		    !(file.st_mode & right << (file.st_uid == process.st_uid ? 6 : 0)))
			return false;
	}
	return true;
}

// /proc shows these to anyone, while prlimit needs a capability for another user's process.
static uint64_t limit_in(const char *limits, const char *name)
{
	const char *line = limits ? strstr(limits, name) : NULL;

	return (line ? strtoull(line + strlen(name), NULL, 10) : 0) ?: UINT64_MAX;
}

static bool is_cramped(pid_t pid)
{
	AUTO_FREE char *limits = proc_read(pid, "limits", NULL);
	AUTO_FREE char *path = xasprintf("/proc/%d/fd", pid);
	DIR *descriptors = opendir(path);
	uint64_t used = 0;

	while (descriptors && readdir(descriptors))
		used++;
	if (descriptors)
		closedir(descriptors);
	return limit_in(limits, "Max open files") < used + LEAST_SPARE_DESCRIPTORS ||
	       limit_in(limits, "Max address space") < LEAST_ADDRESS_SPACE;
}

static enum exec_obstacle obstacle_in_image(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/exe", pid);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd >= 0 && obstacle_in_file(fd, "") == EXEC_FOREIGN)
		return EXEC_FOREIGN;

	struct elf_file *file = fd < 0 ? NULL : elf_file_open(TAKE_FD(fd));
	bool is_static = file && elf_file_is_static_program(file);

	elf_file_close(file);
	return is_static ? EXEC_STATIC : EXEC_CLEAR;
}

enum exec_obstacle program_obstacle_at_start(pid_t pid, const char *library_path)
{
	AUTO_FREE char *network = xasprintf("/proc/%d/ns/net", pid);
	AUTO_FREE char *library = xasprintf("/proc/%d/root%s", pid, library_path);
	size_t size = 0;
	AUTO_FREE char *environment = proc_read(pid, "environ", &size);
	enum exec_obstacle obstacle = obstacle_in_image(pid);

	if (obstacle == EXEC_FOREIGN)
		return obstacle;
	if (proc_runs_setuid(pid))
		return EXEC_PRIVILEGED;
	if (is_cramped(pid) || !sandbox_of_tracee_suits_library(pid))
		return EXEC_CRAMPED;
	if (!is_same_file(network, "/proc/self/ns/net"))
		return EXEC_ELSEWHERE;
	if (!obstacle && (!is_same_file(library, library_path) || !may_read(pid, library_path) ||
			  !find_library(environment, size, library_path) ||
			  !find_variable(environment, size, SOCKET_VARIABLE "=")))
		return EXEC_NO_LIBRARY;
	return obstacle;
}

void program_drop_library(pid_t pid, const char *library_path)
{
	size_t size = 0;
	AUTO_FREE char *environment = proc_read(pid, "environ", &size);
	char *ours = find_library(environment, size, library_path);
	uint64_t start;

	if (!ours || !proc_stat_field(pid, ENVIRONMENT_START_FIELD, &start))
		return;

	size_t length = strlen(ours), dropped = MIN(strlen(library_path) + 1, length);

	memmove(ours, ours + dropped, length - dropped);
	memset(ours + length - dropped, 0, dropped);
	proc_write_memory(pid, start + (size_t)(ours - environment), ours, length);
}

bool program_has_little_address_space(pid_t pid)
{
	AUTO_FREE char *limits = proc_read(pid, "limits", NULL);

	return limit_in(limits, "Max address space") < LEAST_ADDRESS_SPACE;
}

// mlockall fails if all that a process maps exceeds its limit on locked memory.
bool program_could_lock_all(pid_t pid, uint64_t own_bytes)
{
	AUTO_FREE char *limits = proc_read(pid, "limits", NULL);
	AUTO_FREE char *status = proc_read(pid, "status", NULL);
	uint64_t limit = limit_in(limits, "Max locked memory");

	return limit != UINT64_MAX && !(proc_field(status, "CapEff", 16) >> CAP_IPC_LOCK & 1) &&
	       proc_field(status, "VmSize", 10) << 10 <= limit + own_bytes;
}
