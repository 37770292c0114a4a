#include "record/jit_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "process/proc.h"
#include "util/regular_file.h"

struct jit_files *jit_files_new(pid_t tid, struct jit_names *names, struct jit_files *parent)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/root", tid);
	struct jit_files *files = xmalloc(sizeof(*files));
	int root = open(path, O_PATH | O_CLOEXEC);

	// The root of a process that forbids core dumps cannot be opened, and is taken to be ours.
	if (root < 0 && errno == EACCES)
		root = open("/", O_PATH | O_CLOEXEC);
	*files = (struct jit_files){
		.names = names,
		.root = root,
		.owner = (uid_t)proc_status_field(tid, "Uid"),
		.own_pid = (pid_t)proc_status_field(tid, "NStgid"),
		.parent = parent,
		.users = 1,
	};
	if (parent)
		parent->users++;
	return files;
}

void jit_files_release(struct jit_files *files)
{
	while (files && !--files->users) {
		struct jit_files *parent = files->parent;

		jit_names_free(files->names);
		cleanup_close(&files->root);
		free(files);
		files = parent;
	}
}

// These files lie in shared folders, so only one of the process's own user, or root's, is read.
static void open_file(struct jit_files *files, enum jit_format format, const char *path)
{
	if (!path || jit_names_has_file(files->names, format))
		return;

	AUTO_CLOSE int fd = regular_file_open(files->root, path, O_NOFOLLOW);
	struct stat status;

	if (fd >= 0 && !fstat(fd, &status) && (!status.st_uid || status.st_uid == files->owner))
		jit_names_add_file(files->names, format, TAKE_FD(fd));
}

void jit_files_update(struct jit_files *files, const char *jitdump_path)
{
	AUTO_FREE char *map_path = xasprintf("/tmp/perf-%d.map", files->own_pid);

	open_file(files, JIT_PERF_MAP, map_path);
	open_file(files, JIT_DUMP, jitdump_path);
	jit_names_update(files->names);
}

const struct jit_symbol *jit_files_inherited(const struct jit_files *files, uint64_t address)
{
	const struct jit_symbol *symbol = NULL;

	while (!symbol && (files = files->parent))
		symbol = jit_names_find(files->names, address);
	return symbol;
}
