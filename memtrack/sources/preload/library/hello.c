// A hello goes to the recorder's socket. A process in another network namespace cannot reach that,
// so it makes a pair of sockets instead, and the recorder takes one end out of it.
#include "sources/preload/library/hello.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "sources/preload/library/delivery.h"
#include "sources/preload/library/own_image.h"

enum {
	SOCKET_TYPE = SOCK_SEQPACKET | SOCK_CLOEXEC,
	// How many times a process waits for the welcome, where it cannot wait for ever.
	IMPATIENT_WAITS = 10,
	PAIRED_WAITS = 100,
	COMMAND_WAITS = 300,
};

static long send_hello(long channel, enum hello_way way)
{
	struct hello hello = {
		.protocol = PRELOAD_PROTOCOL,
		.own_pid = session->own_pid,
		.parent_pid = way == HELLO_AFTER_FORK ? settings.pid : 0,
		.is_injected = thread_table != NULL,
		.time_ns = clock_of_process_ns(),
		.layout = {(uintptr_t)enter, (uintptr_t)session->filter, (uintptr_t)&control,
			   (uintptr_t)thread_table, thread_table_bits},
		.own = {{(uintptr_t)library_start, own_image_size()},
			{(uintptr_t)session, sizeof(*session)},
			{(uintptr_t)thread_table, thread_table ? thread_table_size() : 0}},
	};

	if (!thread_table)
		hello.layout.countdown_offset =
			(int32_t)((uintptr_t)&own_thread()->countdown - thread_pointer());
	return MIN(SYSTEM(SYS_sendto, channel, &hello, sizeof(hello), MSG_NOSIGNAL), 0);
}

// Under mlockall, a mapping that could be accessed would be filled at once. A thread may still be
// reading an earlier session's mapping, so this takes its place in one step.
static void *map_shared(int fd, size_t size, int protection, const void *earlier, long *error)
{
	long address = SYSTEM(SYS_mmap, 0, size, PROT_NONE, MAP_SHARED, fd);

	if (!is_failure(address)) {
		SYSTEM(SYS_munlock, address, size);
		SYSTEM(SYS_mprotect, address, size, protection);
		if (earlier)
			address = SYSTEM(SYS_mremap, address, size, size,
					 MREMAP_MAYMOVE | MREMAP_FIXED, earlier);
	}
	*error = is_failure(address) ? address : *error;
	return is_failure(address) ? (void *)earlier : (void *)address;
}

// A forked child has the last two of the files already, so it may lack descriptors for them.
static long receive_welcome(long channel, bool is_new_recorder)
{
	enum {
		AREA,
		CONTROL,
		MAILBOX,
		FILES
	};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(FILES * sizeof(int))];
	} rights = {0};
	struct welcome welcome;
	struct iovec payload = {&welcome, sizeof(welcome)};
	struct msghdr reply = {.msg_iov = &payload,
			       .msg_iovlen = 1,
			       .msg_control = &rights,
			       .msg_controllen = sizeof(rights)};
	long received = SYSTEM(SYS_recvmsg, channel, &reply, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
	const int writable = PROT_READ | PROT_WRITE;
	int fds[FILES] = {-1, -1, -1};
	long error = 0;

	if (received != sizeof(welcome))
		return received < 0 ? received : -ECONNREFUSED;
	if (rights.header.cmsg_len > CMSG_LEN(0))
		memcpy(fds, CMSG_DATA(&rights.header),
		       MIN(rights.header.cmsg_len - CMSG_LEN(0), sizeof(fds)));
	if (fds[is_new_recorder ? MAILBOX : AREA] < 0)
		error = -EMFILE;
	if (!error && is_new_recorder)
		mailbox = map_shared(fds[MAILBOX], sizeof(*mailbox), writable, mailbox, &error);
	if (!error && is_new_recorder)
		control = map_shared(fds[CONTROL], sizeof(*control), PROT_READ, control, &error);
	if (!error)
		session->area = map_shared(fds[AREA], AREA_SIZE, writable, session->area, &error);
	for (int i = 0; i < FILES; i++)
		if (fds[i] >= 0)
			SYSTEM(SYS_close, fds[i]);
	if (error)
		return error;
	session_set_apart(session->area, AREA_SIZE);
	session->area->address = (uintptr_t)session->area;
	settings = welcome;
	return 0;
}

// `waits` is negative for no limit. A wait does not count if the recorder is seen to work in it.
static long await_welcome(long channel, int waits)
{
	long waited = 0;
	uint32_t round = control ? LOAD(control->rounds) : 0;
	struct pollfd readable = {(int)channel, POLLIN, 0};

	if (!waits)
		return -ETIMEDOUT;
	for (int i = 0; i < MOST_YIELDS && waits < 0 &&
			!SYSTEM(SYS_ppoll, &readable, 1, &(struct timespec){0});
	     i++)
		SYSTEM(SYS_sched_yield);
	while (!readable.revents &&
	       SYSTEM(SYS_ppoll, &readable, 1, &(struct timespec){.tv_nsec = LIVENESS_CHECK_NS}) <=
		       0 &&
	       !(readable.revents & POLLIN)) {
		bool has_worked = control && TAKE(round, LOAD(control->rounds)) != round;

		if ((!has_worked && waited++ == waits) || (control && !session_has_recorder()))
			return -ETIMEDOUT;
	}
	return receive_welcome(channel, !control);
}

// A name that ends in '!' belongs to a recorder that must never hold the program.
static int waits_allowed(int otherwise)
{
	size_t length = strlen(settings.socket_name);

	if (!length || settings.socket_name[length - 1] != '!')
		return otherwise;
	return control && recorder_is_stalled() ? 0 : IMPATIENT_WAITS;
}

// The command that memtrack starts has done nothing yet, and is the one that matters most.
static bool is_recorders_child(long channel)
{
	struct ucred peer = {0};
	socklen_t size = sizeof(peer);

	SYSTEM(SYS_getsockopt, channel, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.pid && peer.pid == SYSTEM(SYS_getppid);
}

static long connect_to(long channel, const char *name)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t length = MIN(strlen(name), sizeof(address.sun_path) - 1);
	long error = -EINTR;

	memcpy(address.sun_path + 1, name, length);
	while (error == -EINTR)
		error = SYSTEM(SYS_connect, channel, &address,
			       offsetof(struct sockaddr_un, sun_path) + 1 + length);
	return error;
}

bool hello_can_reach(const char *socket_name)
{
	if (!strcmp(socket_name, settings.socket_name))
		return true;

	long channel = SYSTEM(SYS_socket, AF_UNIX, SOCKET_TYPE | SOCK_NONBLOCK);
	long error = channel < 0 ? 0 : connect_to(channel, socket_name);

	if (channel >= 0)
		SYSTEM(SYS_close, channel);
	return error != -ECONNREFUSED;
}

static long greet_by_name(enum hello_way way)
{
	int waits = waits_allowed(-1);
	long channel = SYSTEM(SYS_socket, AF_UNIX, SOCKET_TYPE | (waits < 0 ? 0 : SOCK_NONBLOCK));

	if (channel < 0)
		return channel;

	long error = connect_to(channel, settings.socket_name);

	if (error == -ECONNREFUSED)
		error = -ENETUNREACH;
	if (!error && waits > 0 && !control && is_recorders_child(channel))
		waits = COMMAND_WAITS;
	error = error ?: send_hello(channel, way) ?: await_welcome(channel, waits);
	SYSTEM(SYS_close, channel);
	return error;
}

// The tracer may take a child that the library cannot record.
static void await_tracer(const struct notice *notice)
{
	for (struct wait wait = wait_begin(); LOAD(notice->state) != NOTICE_FREE &&
					      notice->own_pid == session->own_pid &&
					      wait_goes_on(&wait);)
		SYSTEM(SYS_ppoll, 0, 0, &(struct timespec){.tv_nsec = 200000});
}

// If there is no room, the recorder still misses the hello of a child whose birth it has heard of.
static void post_notice(int32_t fd, long error)
{
	for (struct notice *notice = mailbox->notices; notice < mailbox->notices + MAX_NOTICES;
	     notice++)
		if (SWAP_IF(notice->state, NOTICE_FREE, NOTICE_WRITING)) {
			*notice = (struct notice){NOTICE_WRITING, session->own_pid, settings.pid,
						  fd, (int32_t)-error};
			STORE(notice->state, NOTICE_POSTED);
			__atomic_fetch_add(&mailbox->notice_count, 1, __ATOMIC_SEQ_CST);
			ring_doorbell();
			if (error && settings.has_tracer)
				await_tracer(notice);
			return;
		}
}

static long greet_by_pair(enum hello_way way)
{
	int ends[2] = {-1, -1};
	long error = SYSTEM(SYS_socketpair, AF_UNIX, SOCKET_TYPE, 0, ends);

	if (error)
		return error;
	error = send_hello(ends[0], way);
	if (!error && way == HELLO_INJECTED) {
		// The recorder stops the thread at this call, and has answered when it returns.
		SYSTEM(SYS_getpid, INJECTED_HANDSHAKE, ends[1]);
		error = receive_welcome(ends[0], true);
	} else if (!error) {
		post_notice(ends[1], 0);
		error = await_welcome(ends[0], waits_allowed(PAIRED_WAITS));
	}
	SYSTEM(SYS_close, ends[0]);
	SYSTEM(SYS_close, ends[1]);
	return error;
}

int hello_say(enum hello_way way)
{
	long error = way == HELLO_INJECTED ? greet_by_pair(way) : greet_by_name(way);

	if (error == -ENETUNREACH && way == HELLO_AFTER_FORK)
		error = greet_by_pair(way);
	if (error && control && way != HELLO_INJECTED)
		post_notice(-1, error);
	return (int)error;
}
