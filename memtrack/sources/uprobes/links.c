// Links are uprobe_multi links on kernels where those cover all of a process's threads, and perf
// events elsewhere. A link is tied to one thread of the process, so if that thread ends early, the
// links are moved to another.
#include "sources/uprobes/links.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "sources/uprobes/features.h"
#include "sources/uprobes/protocol.h"

int links_create_multi(const struct link_request *request)
{
	AUTO_FREE uint64_t *cookies = xcalloc(request->count, sizeof(*cookies));

	for (size_t i = 0; request->on_return && i < request->count; i++)
		cookies[i] = RETURN_COOKIE;

	// The uprobe_multi form of bpf_attr's link_create.
	struct {
		uint32_t program, target, attach_type, flags;
		uint64_t path, offsets, reference_counters, cookies;
		uint32_t count, on_return, pid, padding;
	} attributes = {
		.program = (uint32_t)request->program,
		.attach_type = ATTACH_UPROBE_MULTI,
		.path = (uintptr_t)request->path,
		.offsets = (uintptr_t)request->offsets,
		.cookies = (uintptr_t)cookies,
		.count = (uint32_t)request->count,
		.on_return = request->on_return,
		.pid = (uint32_t)request->pid,
	};
	int link = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof(attributes));

	return link < 0 ? -errno : link;
}

int links_perf_type(void)
{
	static int type = -1;
	AUTO_FCLOSE FILE *file =
		type < 0 ? fopen("/sys/bus/event_source/devices/uprobe/type", "re") : NULL;
	char text[16];

	if (file && fgets(text, sizeof(text), file))
		type = (int)strtol(text, NULL, 10);
	return type;
}

static int create_perf_link(const struct link_request *request, uint64_t offset)
{
	struct perf_event_attr attributes = {
		.size = sizeof(attributes),
		.type = (uint32_t)links_perf_type(),
		.config = request->on_return,
		.config1 = (uintptr_t)request->path,
		.config2 = offset,
	};
	AUTO_CLOSE int event = (int)syscall(SYS_perf_event_open, &attributes, request->pid, -1, -1,
					    PERF_FLAG_FD_CLOEXEC);

	if (event < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, request->program))
		return -errno;
	return TAKE_FD(event);
}

int links_attach(const struct link_request *request, bool multi, fd_list *links)
{
	// Without a pid, a probe would trap every process on the machine.
	if (request->pid <= 0)
		return -ESRCH;
	for (size_t i = 0; i < request->count; i += multi ? request->count : 1) {
		int link = multi ? links_create_multi(request)
				 : create_perf_link(request, request->offsets[i]);

		if (link < 0)
			return link;
		vec_push(links, link);
	}
	return 0;
}
