#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "preload/collector.h"
#include "util/log.h"

// The name is abstract: it leaves no file behind, and is still in reach after a chroot.
bool greeter_start(struct collector *collector)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	uint64_t nonce = monotonic_ns();

	if (getrandom(&nonce, sizeof(nonce), GRND_NONBLOCK) < 0)
		nonce ^= (uint64_t)getpid() << 40;

	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "memtrack-%016lx",
			      nonce);

	collector->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (collector->listener < 0 ||
	    bind(collector->listener, (const struct sockaddr *)&address,
		 (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length) ||
	    listen(collector->listener, SOMAXCONN)) {
		log_error("cannot listen on a local socket: %m; check ulimit -n");
		return false;
	}
	lifecycle_set_variable(collector->recording, SOCKET_VARIABLE, address.sun_path + 1);
	return true;
}

// Anyone can connect to an abstract socket, but only the command's descendants are recorded.
// Orphans among them are memtrack's children, and count as the command's. 0 for a stranger.
static pid_t nearest_ancestor(const struct collector *collector, pid_t pid)
{
	for (int depth = 0; pid > 0 && depth < 4096; depth++) {
		pid = (pid_t)proc_status_field(pid, "PPid");
		if (process_find(collector, pid))
			return pid;
		if (pid == getpid())
			return lifecycle_command(collector->recording);
	}
	return 0;
}

static struct process *identify(struct collector *collector, pid_t pid, const struct hello *hello)
{
	struct process *process = process_find(collector, pid);
	pid_t parent = process ? 0 : nearest_ancestor(collector, pid);

	if (!parent)
		return process;
	// A forked child knows its parent, even one that has ended.
	parent = hello->parent_pid > 0 ? hello->parent_pid : parent;
	if (process_find(collector, parent))
		process_started_another(collector, process_find(collector, parent));
	return process_add(collector, pid, parent, !hello->parent_pid, 0);
}

static void send_welcome(const struct collector *collector, int channel,
			 const struct process *process)
{
	const struct record_options *options = recording_options(collector->recording);
	struct welcome welcome = {process->pid, options->stacks ? options->max_frames : 0,
				  proc_main_stack_top(process->pid)};
	const int fds[] = {collector->doorbell.control_fd, process->memory->fd};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fds))];
	} rights = {.header = {CMSG_LEN(sizeof(fds)), SOL_SOCKET, SCM_RIGHTS}};
	struct iovec payload = {&welcome, sizeof(welcome)};

	memcpy(CMSG_DATA(&rights.header), fds, sizeof(fds));
	sendmsg(channel,
		&(struct msghdr){.msg_iov = &payload,
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)},
		MSG_NOSIGNAL | MSG_DONTWAIT);
}

void greeter_answer(struct collector *collector, int channel)
{
	struct ucred peer = {0};
	struct hello hello;

	getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	if (recv(channel, &hello, sizeof(hello), MSG_DONTWAIT) != sizeof(hello) ||
	    hello.protocol != PRELOAD_PROTOCOL)
		return;

	struct process *process = identify(collector, peer.pid, &hello);
	const struct process *parent = process_find(collector, hello.parent_pid);

	if (!process)
		return;
	if (hello.parent_pid)
		memory_leave(collector, process);
	else
		process_executed(collector, process);
	process->memory =
		memory_new(collector, process->pid, hello.own_pid, parent ? parent->memory : NULL);
	if (!process->memory) {
		AUTO_FREE char *reason = xasprintf("memtrack cannot make shared memory for it: %m; "
						   "raise ulimit -n and ulimit -f");

		process_report_unseen(collector, process, reason);
		return;
	}
	if (hello.has_own_malloc)
		process_report_unseen(
			collector, process,
			"its allocator is linked into it, where the preload engine cannot "
			"reach; record it with sudo and --engine bpf");
	else
		lifecycle_saw_allocator(collector->recording);
	recording_rss(collector->recording, process->pid, process->pid);
	send_welcome(collector, channel, process);
}
