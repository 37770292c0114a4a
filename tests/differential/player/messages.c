// Calls that move whole messages, or a file, while the other end is slow. None may come back short,
// and no two messages may become one.
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "player.h"

enum {
	MESSAGES = 6,
	FILE_BYTES = 600000
};

static void *send_slowly(void *socket)
{
	for (size_t length = 1; length <= MESSAGES; length++) {
		usleep(500);
		check(send(*(int *)socket, "abcdefgh", length, 0) == (ssize_t)length);
	}
	return NULL;
}

static void receive_datagrams(int socket, bool all_at_once)
{
	char bytes[MESSAGES][64];
	struct iovec pieces[MESSAGES];
	struct mmsghdr messages[MESSAGES];

	for (size_t i = 0; i < MESSAGES; i++) {
		pieces[i] = (struct iovec){bytes[i], sizeof(bytes[i])};
		messages[i] = (struct mmsghdr){{.msg_iov = &pieces[i], .msg_iovlen = 1}, 0};
		if (!all_at_once)
			messages[i].msg_len = recv(socket, bytes[i], sizeof(bytes[i]), MSG_WAITALL);
	}
	check(!all_at_once || recvmmsg(socket, messages, MESSAGES, 0, NULL) == MESSAGES);
	for (size_t i = 0; i < MESSAGES; i++)
		check(messages[i].msg_len == i + 1);
}

static void *read_slowly(void *socket)
{
	char piece[FILE_BYTES / 8];

	for (ssize_t left = FILE_BYTES, length; left; left -= length) {
		usleep(400);
		check((length = read(*(int *)socket, piece, sizeof(piece))) > 0);
	}
	return NULL;
}

static void send_file(int socket)
{
	int file = memfd_create("played", MFD_CLOEXEC);
	off_t offset = 0;

	check(file >= 0 && ftruncate(file, FILE_BYTES) == 0);
	check(sendfile(socket, file, &offset, FILE_BYTES) == FILE_BYTES && offset == FILE_BYTES);
	check(close(file) == 0);
}

void act_pass_messages(struct actor *actor)
{
	enum {
		ONE_BY_ONE,
		ALL_AT_ONCE,
		WHOLE_FILE
	} way = pick(actor, 3);
	sigset_t before = block_child_signal();
	int ends[2];

	check(socketpair(AF_UNIX, (way == WHOLE_FILE ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC, 0,
			 ends) == 0);
	pthread_t peer = start_thread(way == WHOLE_FILE ? read_slowly : send_slowly, &ends[1]);
	if (way == WHOLE_FILE)
		send_file(ends[0]);
	else
		receive_datagrams(ends[0], way == ALL_AT_ONCE);
	check(pthread_join(peer, NULL) == 0 && pthread_sigmask(SIG_SETMASK, &before, NULL) == 0);
	check(close(ends[0]) == 0 && close(ends[1]) == 0);
	act_allocate(actor);
}
