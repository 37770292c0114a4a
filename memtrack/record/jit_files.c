#include "record/jit_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "process/proc.h"

enum {
	STAT_START_FIELD = 22,
	CLOCK_SLACK_SECONDS = 3, // for rounding, and a file's time may lag the clock
};

static time_t start_time(pid_t tid)
{
	struct timespec since_boot;
	uint64_t ticks;

	if (!proc_stat_field((pid_t)proc_status_field(tid, "Tgid"), STAT_START_FIELD, &ticks))
		return 0;
	clock_gettime(CLOCK_BOOTTIME, &since_boot);
	return time(NULL) - since_boot.tv_sec + (time_t)(ticks / (uint64_t)sysconf(_SC_CLK_TCK)) -
	       CLOCK_SLACK_SECONDS;
}

struct jit_files *jit_files_new(pid_t tid, struct jit_names *names, struct jit_files *parent)
{
	struct jit_files *files = xmalloc(sizeof(*files));

	*files = (struct jit_files){
		.names = names,
		.viewpoint = proc_viewpoint(tid),
		.own_pid = (pid_t)proc_status_field(tid, "NStgid"),
		.started = start_time(tid),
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
		viewpoint_close(&files->viewpoint);
		free(files);
		files = parent;
	}
}

// These files lie in shared folders, so only one of the process's own user, or root's, is read.
// They outlive their processes, whose pids are used again, so an older one is not read either.
static void open_file(struct jit_files *files, enum jit_format format, const char *path)
{
	if (!path || jit_names_has_file(files->names, format))
		return;

	AUTO_CLOSE int fd = viewpoint_open(&files->viewpoint, path, O_NOFOLLOW);
	struct stat status;

	if (fd >= 0 && !fstat(fd, &status) &&
	    (!status.st_uid || status.st_uid == files->viewpoint.uid) &&
	    status.st_mtime >= files->started)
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
