#include "preload/library/session.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "preload/library/bindings.h"
#include "preload/library/loaded.h"

static struct session unstarted;
struct session *session = &unstarted;
__thread struct thread own_thread;
bool is_sandboxed;

// These outlast a fork.
static char variable[sizeof(SOCKET_VARIABLE) + 64];
static uint32_t last_epoch;
static int32_t recorded_pid;
static bool has_own_malloc;

const char *session_variable(void)
{
	return variable[0] ? variable : NULL;
}

static void *map_shared(int fd, size_t size)
{
	long address = SYSTEM(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd);

	SYSTEM(SYS_close, fd);
	if (is_failure(address))
		return NULL;
	SYSTEM(SYS_madvise, address, size, MADV_DONTFORK);
	SYSTEM(SYS_madvise, address, size, MADV_DONTDUMP);
	return (void *)address;
}

static bool exchange_greetings(long channel)
{
	struct hello hello = {PRELOAD_PROTOCOL, session->own_pid, recorded_pid, has_own_malloc};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(2 * sizeof(int))];
	} rights = {0};
	struct iovec payload = {&session->welcome, sizeof(session->welcome)};
	struct msghdr reply = {.msg_iov = &payload,
			       .msg_iovlen = 1,
			       .msg_control = &rights,
			       .msg_controllen = sizeof(rights)};
	long received = -EINTR;
	int fds[2];

	if (SYSTEM(SYS_sendto, channel, &hello, sizeof(hello), MSG_NOSIGNAL) < 0)
		return false;
	while (received == -EINTR)
		received = SYSTEM(SYS_recvmsg, channel, &reply, MSG_CMSG_CLOEXEC);
	if (received != sizeof(session->welcome) || rights.header.cmsg_len != CMSG_LEN(sizeof(fds)))
		return false;
	memcpy(fds, CMSG_DATA(&rights.header), sizeof(fds));
	session->control = map_shared(fds[0], sizeof(struct control));
	session->area = map_shared(fds[1], sizeof(struct area));
	recorded_pid = session->welcome.pid;
	return session->control && session->area;
}

static bool say_hello(void)
{
	const char *name = variable + sizeof(SOCKET_VARIABLE);
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	long channel = SYSTEM(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC), error = -EINTR;

	if (channel < 0)
		return false;
	memcpy(address.sun_path + 1, name, strlen(name));
	while (error == -EINTR)
		error = SYSTEM(SYS_connect, channel, &address,
			       offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));

	bool welcomed = !error && exchange_greetings(channel);

	SYSTEM(SYS_close, channel);
	return welcomed;
}

// Runs before there are threads: at the first allocation, or from the constructor.
static void prepare(void)
{
	unstarted.state = SESSION_OFF;
	for (char **entry = environ; *entry; entry++)
		if (!strncmp(*entry, SOCKET_VARIABLE "=", sizeof(SOCKET_VARIABLE)) &&
		    strlen(*entry) < sizeof(variable))
			memcpy(variable, *entry, strlen(*entry) + 1);
	if (!variable[0])
		return;

	long page = SYSTEM(SYS_mmap, 0, sizeof(*session), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (is_failure(page) || SYSTEM(SYS_madvise, page, sizeof(*session), MADV_WIPEONFORK))
		return;
	clock_prepare();
	has_own_malloc = loaded_first("malloc").precedes_us;
	bindings_prepare();
	session = (struct session *)page;
}

void session_start(void)
{
	if (session == &unstarted && !unstarted.state && environ)
		prepare();
	if (session == &unstarted || is_sandboxed)
		return;
	if (SWAP_IF(session->state, SESSION_NONE, SESSION_STARTING)) {
		session->epoch = ++last_epoch;
		session->own_pid = (int32_t)SYSTEM(SYS_getpid);
		session->refreshed_generation = LOAD(code_generation);
		STORE(session->state, say_hello() ? SESSION_ON : SESSION_OFF);
	}
	while (LOAD(session->state) == SESSION_STARTING)
		SYSTEM(SYS_sched_yield);
}
