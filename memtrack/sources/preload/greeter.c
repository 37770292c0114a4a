#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "record/heapscan/inspection.h"
#include "sources/preload/collector.h"
#include "util/log.h"

// A hello that is no older than this by its own clock comes from memtrack's time namespace.
#define USUAL_DELAY_NS (20 * NS_PER_MS)

static uint64_t random_number(void)
{
	uint64_t number = monotonic_ns();

	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) < 0)
		number ^= (uint64_t)getpid() << 40;
	return number;
}

// The name is abstract: it leaves no file behind, and is still in reach after a chroot.
bool greeter_start(struct collector *collector)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int length = snprintf(collector->socket_name, sizeof(collector->socket_name),
			      "memtrack-%016lx%s", random_number(),
			      recording_options(collector->recording)->never_block ||
					      !recording_options(collector->recording)->command
				      ? "!"
				      : "");

	collector->seed = recording_options(collector->recording)->sample_seed;
	memcpy(address.sun_path + 1, collector->socket_name, (size_t)length);
	collector->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (collector->listener < 0 ||
	    bind(collector->listener, (const struct sockaddr *)&address,
		 (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length) ||
	    listen(collector->listener, SOMAXCONN)) {
		log_error("cannot listen on a local socket: %m; check ulimit -n");
		return false;
	}
	return true;
}

// Anyone can connect to an abstract socket, but only the recorded processes' descendants are
// recorded. A forked child knows its parent, even one that has ended.
static struct client *identify(struct collector *collector, pid_t pid, pid_t named_parent)
{
	const struct live_process *known = process_find(collector->recording, pid);

	if (known && known->is_traced &&
	    !strcmp(process_source(collector->recording, known), SOURCE_PROBES))
		return NULL;

	struct client *client = client_find(collector, pid);
	pid_t parent = client ? 0 : client_find_ancestor(collector, pid);

	if (!parent && !client &&
	    client_may_be_child(collector, pid, client_find(collector, named_parent)))
		parent = named_parent;
	if (parent <= 0)
		return client;
	parent = named_parent > 0 ? named_parent : parent;
	if (client_find(collector, parent))
		client_started_another(collector, client_find(collector, parent));
	return client_add(collector, pid, parent, !named_parent, 0);
}

static int64_t namespace_offset_ns(pid_t pid)
{
	AUTO_FREE char *offsets = proc_read(pid, "timens_offsets", NULL);
	char *rest = offsets ? strstr(offsets, "monotonic") : NULL;
	int64_t seconds = rest ? strtoll(rest + strlen("monotonic"), &rest, 10) : 0;

	return seconds * (int64_t)NS_PER_SECOND + (rest ? strtoll(rest, NULL, 10) : 0);
}

// /proc describes the namespace of a process's children, which is nearly always its own. Otherwise
// the clocks are compared. That leaves its times a little late, which the merge allows.
static uint64_t clock_offset_of(pid_t pid, const struct hello *hello)
{
	int64_t lead = (int64_t)(hello->time_ns - monotonic_ns());

	if (lead <= 0 && lead > -(int64_t)USUAL_DELAY_NS)
		return 0;

	int64_t stated = namespace_offset_ns(pid) - namespace_offset_ns(getpid());

	return (uint64_t)(stated >= lead ? stated : lead);
}

static void name_functions(struct collector *collector, const struct space *space,
			   struct welcome *welcome)
{
	vec_for_each (mapping, &space->mappings) {
		const struct patch_plan *plan =
			mapping->file ? planner_plan_of(collector, mapping->file) : NULL;

		if (plan && plan->clock_gettime && !mapping->inode)
			welcome->clock_gettime = plan->clock_gettime + mapping->bias;
		if (plan && plan->pthread_self && plan->pthread_getattr_np &&
		    plan->pthread_attr_getstack && !welcome->pthread_self) {
			welcome->pthread_self = plan->pthread_self + mapping->bias;
			welcome->pthread_getattr_np = plan->pthread_getattr_np + mapping->bias;
			welcome->pthread_attr_getstack =
				plan->pthread_attr_getstack + mapping->bias;
		}
	}
}

static void send_welcome(struct collector *collector, int channel, const struct client *client,
			 int area_fd, uint64_t clock_offset_ns)
{
	const struct record_options *options = recording_options(collector->recording);
	struct welcome welcome = {
		.pid = client->pid,
		.max_frames = collector_max_frames(collector),
		.page_size = (uint32_t)getpagesize(),
		.never_block = options->never_block,
		.is_attached = !options->command,
		.python = options->python,
		.checks_leaks = options_scan_heap(options),
		.tells_turns = options->holders,
		// A reading of resident pages weighs all blocks alike.
		.may_thin = !options->resident,
		.repeats_frames = options->store,
		.has_tracer = collector->sources->tracer,
		.needs_exact_time = options->mmap || options->rss,
		.network = collector->network,
		.sample_bytes = options->sample_bytes,
		.seed = collector->seed = collector->seed * 0xd1342543de82ef95ULL + 1,
		.file_size = client->memory->file_size,
		.main_stack_top = proc_main_stack_top(client->pid),
		.clock_offset_ns = clock_offset_ns,
	};
	const int fds[] = {area_fd, collector->doorbell.control_fd, collector->doorbell.mailbox_fd};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fds))];
	} rights = {.header = {CMSG_LEN(sizeof(fds)), SOL_SOCKET, SCM_RIGHTS}};
	struct iovec payload = {&welcome, sizeof(welcome)};

	name_functions(collector, client->memory->space, &welcome);
	memcpy(welcome.socket_name, collector->socket_name, sizeof(welcome.socket_name));
	snprintf(welcome.library_path, sizeof(welcome.library_path), "%s", collector->library_path);
	memcpy(CMSG_DATA(&rights.header), fds, sizeof(fds));
	sendmsg(channel,
		&(struct msghdr){.msg_iov = &payload,
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)},
		MSG_NOSIGNAL | MSG_DONTWAIT);
}

static pid_t peer_of(int channel)
{
	struct ucred peer = {0};

	getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	return peer.pid;
}

static void note_own_code(struct collector *collector, const struct client *client,
			  struct own_range library)
{
	if (!collector->library_file)
		collector->library_file = code_files_open(recording_files(collector->recording),
							  collector->library_path);
	client->memory->space->own_code =
		(struct own_code){library.start, roundup(library.size, (uint64_t)getpagesize()),
				  collector->library_file};
}

// A process that is being attached to cannot have another tracer yet.
static void tell_tracer(struct collector *collector, const struct client *client,
			const struct hello *hello)
{
	const struct tracer_source *tracer = collector->sources->tracer;

	if (!tracer)
		return;
	if (tracer->follows_all && hello->is_injected && !hello->parent_pid)
		vec_push(&collector->requests, {REQUEST_KERNEL_EVENTS, client->pid});
	else if (tracer->follows_all)
		ASK(tracer, follow, client->pid);
}

void greeter_answer(struct collector *collector, int channel)
{
	pid_t pid = peer_of(channel);
	struct hello hello;

	if (recv(channel, &hello, sizeof(hello), MSG_DONTWAIT) != sizeof(hello) ||
	    hello.protocol != PRELOAD_PROTOCOL)
		return;
	// It may have given up waiting.
	if (!recv(channel, &(char){0}, 1, MSG_DONTWAIT | MSG_PEEK)) {
		if (client_find(collector, pid) && !hello.parent_pid)
			client_find(collector, pid)->has_given_up = true;
		return;
	}

	uint64_t clock_offset_ns = clock_offset_of(pid, &hello);
	struct client *client = identify(collector, pid, hello.parent_pid);
	const struct client *parent = client_find(collector, hello.parent_pid);
	AUTO_CLOSE int area_fd = -1;

	if (!client)
		return;
	client->owes_hello = false;
	if (hello.parent_pid)
		memory_leave(collector, client);
	else
		client_executed(collector, client);
	client->memory =
		memory_new(collector, pid, &hello, parent ? parent->memory : NULL, &area_fd);
	if (!client->memory) {
		AUTO_FREE char *reason =
			xasprintf("memtrack cannot make shared memory for it: %m; raise ulimit -n, "
				  "ulimit -f and ulimit -v");

		client_report_unseen(collector, client, reason);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(hello.own) && !hello.parent_pid; i++) {
		const struct own_range *own = &hello.own[i];

		inspection_exclude(collector->recording, pid, own->start, own->start + own->size);
		footprint_exclude(collector->recording, pid, own->start, own->size);
	}
	if (!hello.parent_pid)
		inspection_expect_notes(collector->recording, pid, true);
	// A forked child has its parent's hooks.
	if (!hello.parent_pid)
		planner_write_plan(collector, client->memory, pid);
	else if (client->memory->shortfall)
		client_report_partly_seen(collector, client, client->memory->shortfall);
	recording_rss(collector->recording, pid, pid);
	note_own_code(collector, client, hello.own[0]);
	tell_tracer(collector, client, &hello);
	send_welcome(collector, channel, client, area_fd, clock_offset_ns);
	free(TAKE_PTR(client->memory->first_maps));
	collector_expect_more(collector);
}

void greeter_serve(struct collector *collector, pid_t pid)
{
	struct map_slot *slot = map_find(&collector->channels, (uint64_t)pid);
	AUTO_CLOSE int channel = slot ? (int)slot->value - 1 : -1;

	if (slot) {
		map_remove_slot(&collector->channels, slot);
		greeter_answer(collector, channel);
	}
}

// After an attach, an orphan seems a stranger until its hello names its parent.
static bool may_be_recorded(const struct collector *collector, pid_t pid)
{
	enum {
		FEW_WAITING = 32
	};

	return collector->channels.count < FEW_WAITING || client_find(collector, pid) ||
	       client_find_ancestor(collector, pid);
}

// Anyone can connect, and then say nothing. So each process gets one connection at a time, and
// strangers get only a few in all.
void greeter_accept(struct collector *collector)
{
	enum {
		MOST_AT_ONCE = 16
	};

	for (int accepted = 0, channel;
	     accepted < MOST_AT_ONCE &&
	     (channel = accept4(collector->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
	     accepted++) {
		pid_t pid = peer_of(channel);
		struct epoll_event event = {EPOLLIN, {.u64 = SOURCE_CHANNEL | (uint64_t)pid}};

		if (pid > 0 && !map_find(&collector->channels, (uint64_t)pid) &&
		    may_be_recorded(collector, pid) &&
		    !epoll_ctl(collector->events, EPOLL_CTL_ADD, channel, &event))
			map_slot(&collector->channels, (uint64_t)pid)->value =
				(uint64_t)channel + 1;
		else
			close(channel);
	}
}

void greeter_stop(struct collector *collector)
{
	map_for_each (slot, &collector->channels)
		close((int)slot->value - 1);
	map_free(&collector->channels);
	vec_free(&collector->due_notices);
	cleanup_close(&collector->listener);
}

static const char *absence_reason(int error)
{
	if (error == EMFILE || error == ENFILE)
		return "it had no descriptor to spare for reaching memtrack; raise ulimit -n, or "
		       "record "
		       "it with sudo and --engine bpf";
	if (error == ENOMEM || error == EAGAIN)
		return "it had no room for memtrack's shared memory; raise ulimit -v and ulimit "
		       "-l, "
		       "or record it with sudo and --engine bpf";
	if (error == ETIMEDOUT)
		return "memtrack did not answer it in time, and it was not to be held; keep "
		       "memtrack running. `record` waits without --never-block and --sample";
	return "it could not reach memtrack, as from another network namespace; record it with "
	       "sudo "
	       "and --engine bpf";
}

static void take_hello(struct collector *collector, const struct client *client, int fd)
{
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, client->pid, 0);
	AUTO_CLOSE int channel = pidfd < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);

	if (channel >= 0 && peer_of(channel) == client->pid)
		greeter_answer(collector, channel);
}

// Returns whether the notice is kept for the tracer.
static bool read_notice(struct collector *collector, struct notice *shared)
{
	const struct notice notice = *shared;
	struct client *parent = client_find(collector, notice.parent_pid);
	pid_t pid = notice.own_pid;

	// Its id is ours as well, unless it or its parent is in another pid namespace.
	if (parent && (pid == 1 || (parent->memory && parent->memory->own_pid != parent->pid)))
		pid = client_translate_id(parent->pid, notice.own_pid, true);

	struct client *client = pid > 0 ? identify(collector, pid, notice.parent_pid) : NULL;

	if (client && notice.fd >= 0) {
		take_hello(collector, client, notice.fd);
		if (!client->memory)
			client_report_unseen(collector, client, absence_reason(0));
	} else if (client && collector->sources->tracer) {
		client->owes_hello = false;
		vec_push(&collector->requests, {REQUEST_NO_HELLO, pid, pid, .notice = shared,
						.reason = absence_reason(notice.error)});
		return true;
	} else if (client) {
		client_report_unseen(collector, client, absence_reason(notice.error));
	} else if (parent && notice.fd < 0 &&
		   !map_find(&collector->deaths, (uint64_t)MAX(pid, 1))) {
		AUTO_FREE char *reason = xasprintf("a child of it is not recorded: %s",
						   absence_reason(notice.error));

		client_report_partly_seen(collector, parent, reason);
	}
	return false;
}

const char *greeter_take_excuse(struct collector *collector, pid_t pid)
{
	struct mailbox *mailbox = collector->doorbell.mailbox;

	for (struct notice *notice = mailbox->notices; notice < mailbox->notices + MAX_NOTICES;
	     notice++)
		if (__atomic_load_n(&notice->state, __ATOMIC_ACQUIRE) == NOTICE_POSTED &&
		    notice->own_pid == pid && notice->fd < 0) {
			const char *reason = absence_reason(notice->error);

			__atomic_store_n(&notice->state, NOTICE_FREE, __ATOMIC_RELEASE);
			return reason;
		}
	return NULL;
}

void greeter_note_notices(struct collector *collector)
{
	const struct mailbox *mailbox = collector->doorbell.mailbox;
	uint32_t count = __atomic_load_n(&mailbox->notice_count, __ATOMIC_ACQUIRE);

	if (TAKE(collector->notices_read, count) == count)
		return;
	for (int i = 0; i < MAX_NOTICES; i++)
		if (__atomic_load_n(&mailbox->notices[i].state, __ATOMIC_ACQUIRE) == NOTICE_POSTED)
			vec_push(&collector->due_notices, (uint8_t)i);
}

void greeter_read_notices(struct collector *collector)
{
	vec_for_each (index, &collector->due_notices) {
		struct notice *notice = &collector->doorbell.mailbox->notices[*index];

		if (__atomic_load_n(&notice->state, __ATOMIC_ACQUIRE) == NOTICE_POSTED)
			__atomic_store_n(&notice->state,
					 read_notice(collector, notice) ? NOTICE_READ : NOTICE_FREE,
					 __ATOMIC_RELEASE);
	}
	collector->due_notices.count = 0;
}
