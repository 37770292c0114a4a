#include "cli/file_channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

#define MESSAGE_WITH(rights)                                                                       \
	(&(struct msghdr){.msg_iov = &(struct iovec){&(char){0}, 1},                               \
			  .msg_iovlen = 1,                                                         \
			  .msg_control = &(rights),                                                \
			  .msg_controllen = sizeof(rights)})

int file_channel_send(int channel, int fd)
{
	union rights rights = {.header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS}};

	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	return sendmsg(channel, MESSAGE_WITH(rights), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int file_channel_receive(int channel)
{
	union rights rights = {0};
	int fd = -EAGAIN;

	if (!recvmsg(channel, MESSAGE_WITH(rights), MSG_DONTWAIT | MSG_CMSG_CLOEXEC))
		return -EPIPE;
	if (rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
	return fd;
}
