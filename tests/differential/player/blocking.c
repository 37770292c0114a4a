// Blocking calls, while another thread sends signals that the process ignores. Such a signal wakes
// nobody, so each call must run its whole course.
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

#include "player.h"

enum {
	TRANSFER_BYTES = 400000,
	PIECE_BYTES = 50000,
	WAIT_MS = 4
};

enum blocking_call {
	PIPE_WRITE,
	SOCKET_SEND,
	SOCKET_WRITEV,
	RECEIVE_ALL,
	RECEIVE_WITH_TIMEOUT,
	POLL,
	EPOLL,
	SLEEP,
	SELECT,
	FUTEX,
	ASYNCHRONOUS_IO,
	SIGNAL_WAIT,
	BLOCKING_CALLS
};

struct peer {
	enum blocking_call call;
	pthread_t target;
	int signal_number, ends[2];
	atomic_bool done;
};

static char pattern[TRANSFER_BYTES];

static __attribute__((constructor)) void fill_pattern(void)
{
	for (size_t i = 0; i < sizeof(pattern); i += 251)
		pattern[i] = (char)(i / 251);
}

static void pester(const struct peer *peer)
{
	usleep(300);
	check(pthread_kill(peer->target, peer->signal_number) == 0);
}

static void *be_peer(void *argument)
{
	struct peer *peer = argument;
	char piece[PIECE_BYTES];

	for (size_t moved = 0; peer->call <= RECEIVE_ALL && moved < TRANSFER_BYTES;) {
		pester(peer);
		ssize_t length = peer->call == RECEIVE_ALL
					 ? write(peer->ends[1], pattern + moved, PIECE_BYTES)
					 : read(peer->ends[0], piece, sizeof(piece));

		check(length > 0 && moved + length <= TRANSFER_BYTES);
		check(peer->call == RECEIVE_ALL || memcmp(piece, pattern + moved, length) == 0);
		moved += length;
	}
	// A timeout that started again at each signal would never end.
	while (!peer->done)
		pester(peer);
	return NULL;
}

static void transfer(const struct peer *peer)
{
	const struct iovec halves[] = {{pattern, 1000}, {pattern + 1000, TRANSFER_BYTES - 1000}};

	if (peer->call == PIPE_WRITE) {
		check(write(peer->ends[1], pattern, TRANSFER_BYTES) == TRANSFER_BYTES);
	} else if (peer->call == SOCKET_SEND) {
		check(send(peer->ends[1], pattern, TRANSFER_BYTES, 0) == TRANSFER_BYTES);
	} else if (peer->call == SOCKET_WRITEV) {
		check(writev(peer->ends[1], halves, 2) == TRANSFER_BYTES);
	} else {
		char *received = malloc(TRANSFER_BYTES);

		check(received &&
		      recv(peer->ends[0], received, TRANSFER_BYTES, MSG_WAITALL) == TRANSFER_BYTES);
		check(memcmp(received, pattern, TRANSFER_BYTES) == 0);
		free(received);
	}
}

static void time_out(const struct peer *peer)
{
	const struct timespec wait = {0, WAIT_MS * 1000000L};
	const struct timeval socket_wait = {0, WAIT_MS * 1000L};
	struct epoll_event event;
	sigset_t none;
	char byte;

	if (peer->call == RECEIVE_WITH_TIMEOUT) {
		check(setsockopt(peer->ends[0], SOL_SOCKET, SO_RCVTIMEO, &socket_wait,
				 sizeof(socket_wait)) == 0);
		check(recv(peer->ends[0], &byte, 1, 0) < 0 && errno == EAGAIN);
	} else if (peer->call == POLL) {
		check(poll(&(struct pollfd){.fd = peer->ends[0], .events = POLLIN}, 1, WAIT_MS) ==
		      0);
	} else if (peer->call == EPOLL) {
		int poller = epoll_create1(EPOLL_CLOEXEC);

		check(epoll_wait(poller, &event, 1, WAIT_MS) == 0 && close(poller) == 0);
	} else if (peer->call == SLEEP) {
		check(nanosleep(&wait, NULL) == 0);
	} else if (peer->call == SELECT) {
		check(pselect(0, NULL, NULL, NULL, &wait, NULL) == 0);
	} else if (peer->call == FUTEX) {
		check(syscall(SYS_futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, &wait) < 0 &&
		      errno == ETIMEDOUT);
	} else if (peer->call == ASYNCHRONOUS_IO) {
		aio_context_t context = 0;

		// A kernel may lack these calls, or have no context left.
		if (syscall(SYS_io_setup, 1, &context) == 0)
			check(syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0},
				      &wait) == 0 &&
			      syscall(SYS_io_destroy, context) == 0);
	} else {
		sigemptyset(&none);
		check(sigtimedwait(&none, NULL, &wait) < 0 && errno == EAGAIN);
	}
}

// glibc blocks every signal for a moment when it starts a thread or a process. The kernel keeps a
// SIGCHLD that comes for such a thread, and wakes another one with it.
sigset_t block_child_signal(void)
{
	sigset_t child_signal, before;

	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	check(pthread_sigmask(SIG_BLOCK, &child_signal, &before) == 0);
	return before;
}

void act_block(struct actor *actor)
{
	static const int ignored[] = {SIGWINCH, SIGURG};
	struct peer peer = {.call = pick(actor, BLOCKING_CALLS), .target = pthread_self()};

	peer.signal_number = ignored[pick(actor, COUNT_OF(ignored))];
	if (peer.call == PIPE_WRITE)
		check(pipe2(peer.ends, O_CLOEXEC) == 0);
	else
		check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, peer.ends) == 0);
	sigset_t before = block_child_signal();
	pthread_t thread = start_thread(be_peer, &peer);
	(peer.call <= RECEIVE_ALL ? transfer : time_out)(&peer);
	peer.done = true;
	check(pthread_join(thread, NULL) == 0);
	check(pthread_sigmask(SIG_SETMASK, &before, NULL) == 0);
	check(close(peer.ends[0]) == 0 && close(peer.ends[1]) == 0);
	act_allocate(actor);
}
