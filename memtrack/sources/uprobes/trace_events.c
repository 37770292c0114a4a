#include "sources/uprobes/trace_events.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

// Where it is mounted, or else a private mount that no process sees; -1 if there is neither.
static int open_tracefs(void)
{
	if (!access("/sys/kernel/tracing/events", X_OK))
		return open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);

	AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);

	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return -1;
	return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
}

int trace_events_attach(const char *event, int program, fd_list *links)
{
	AUTO_CLOSE int tracefs = open_tracefs();
	AUTO_FREE char *path = xasprintf("events/%s/id", event);
	AUTO_CLOSE int file = tracefs < 0 ? -1 : openat(tracefs, path, O_RDONLY | O_CLOEXEC);
	char id[32] = "";

	if (file < 0 || read(file, id, sizeof(id) - 1) < 0)
		return -errno;

	// The program runs for every task, whichever one the perf event counts.
	struct perf_event_attr attributes = {.size = sizeof(attributes),
					     .type = PERF_TYPE_TRACEPOINT,
					     .config = strtoull(id, NULL, 10),
					     .disabled = true};
	AUTO_CLOSE int link =
		(int)syscall(SYS_perf_event_open, &attributes, -1, 0, -1, PERF_FLAG_FD_CLOEXEC);

	if (link < 0 || ioctl(link, PERF_EVENT_IOC_SET_BPF, program))
		return -errno;
	vec_push(links, TAKE_FD(link));
	return 0;
}
