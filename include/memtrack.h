/* Marks the parts of a program that `memtrack record --regions` and `memtrack cpu --regions`
 *record.
 *
 *	memtrack_region_start("parse");
 *	parse(input);
 *	memtrack_region_stop("parse");
 *
 * There is nothing to link. The calls allocate nothing, keep no state and leave errno alone, so any
 * thread or child may make them. Without memtrack they do nothing; with MEMTRACK_DISABLE defined,
 * or on a system other than Linux, they compile to nothing.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef MEMTRACK_H
#define MEMTRACK_H

#if defined(__linux__) && !defined(MEMTRACK_DISABLE)

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Names ending in an underscore are not for use outside this file. */
static __inline__ int memtrack_send_(int fd, const char *text)
{
	while (*text) {
		ssize_t sent = send(fd, text, strlen(text), MSG_NOSIGNAL);

		if (sent >= 0)
			text += sent;
		else if (errno != EINTR)
			return -1;
	}
	return 0;
}

/* Leaves the reply's line in `reply`, which is empty if there was none. */
static __inline__ void memtrack_ask_(int fd, const char *verb, const char *name, char *reply,
				     size_t size)
{
	ssize_t got;

	/* A refusal may come, and end the connection, before a long name has been sent. */
	if (!memtrack_send_(fd, verb) && !memtrack_send_(fd, name))
		memtrack_send_(fd, "\n");
	shutdown(fd, SHUT_WR);
	do
		got = recv(fd, reply, size - 1, 0);
	while (got < 0 && errno == EINTR);
	reply[got > 0 ? got - 1 : 0] = '\0';
}

static __inline__ int memtrack_request_(const char *verb, const char *name, char *reply,
					size_t size)
{
	const char *path = getenv("MEMTRACK_REGIONS");
	int saved_errno = errno, fd, result;
	union {
		struct sockaddr any;
		struct sockaddr_un local;
	} address;

	reply[0] = '\0';
	if (!path || !*path)
		return 0;
	if (!name || strchr(name, '\n'))
		name = ""; /* which memtrack refuses, with a warning */
	memset(&address, 0, sizeof(address));
	address.local.sun_family = AF_UNIX;
	strncpy(address.local.sun_path, path, sizeof(address.local.sun_path) - 1);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0) {
		do
			result = connect(fd, &address.any, sizeof(address.local));
		while (result && errno == EINTR);
		if (!result)
			memtrack_ask_(fd, verb, name, reply, size);
		close(fd);
	}
	errno = saved_errno;
	return strcmp(reply, "ok") == 0 ? 0 : -1;
}

#else

#define memtrack_request_(verb, name, reply, size) ((void)(name), (void)(reply), 0)

#endif

/* Each returns 0 once it has taken effect, or if memtrack is not recording regions. It returns -1
 * if memtrack refused, as for a region that has already started, or can no longer be reached. */
static __inline int memtrack_region_start(const char *name)
{
	char reply[8];

	return memtrack_request_("start ", name, reply, sizeof(reply));
}

static __inline int memtrack_region_stop(const char *name)
{
	char reply[8];

	return memtrack_request_("stop ", name, reply, sizeof(reply));
}

#ifdef __cplusplus
namespace memtrack
{

/* A region that lasts as long as the object. `name` must last that long too. */
class region
{
      public:
	explicit region(const char *name) : name_(name), started_(!memtrack_region_start(name))
	{
	}
	~region()
	{
		if (started_)
			memtrack_region_stop(name_);
	}

      private:
	region(const region &);
	region &operator=(const region &);

	const char *name_;
	bool started_;
};

} /* namespace memtrack */
#endif

#endif
