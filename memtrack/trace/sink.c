#include "trace/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

// How long a reader may take nothing once memtrack has been asked to end.
enum {
	PATIENCE_MS = 500
};

// The lock is on a byte that no file reaches, so it hinders nobody where locks are mandatory.
static struct flock lock_of_kind(short kind)
{
	return (struct flock){.l_type = kind, .l_start = INT64_MAX - 1, .l_len = 1};
}

void sink_mark_as_written(int fd)
{
	struct flock lock = lock_of_kind(F_WRLCK);

	fcntl(fd, F_OFD_SETLK, &lock);
}

bool sink_is_being_written(int fd)
{
	struct flock lock = lock_of_kind(F_RDLCK);

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

void sink_open(struct sink *sink, int fd)
{
	struct stat status;

	*sink = (struct sink){.fd = fd};
	sink_mark_as_written(fd);
	sink->can_stall =
		!fstat(fd, &status) && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

static bool is_asked_to_end(void)
{
	sigset_t pending;

	sigpending(&pending);
	return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT) ||
	       sigismember(&pending, SIGHUP) || sigismember(&pending, SIGQUIT);
}

static bool wait_for_room(const struct sink *sink)
{
	struct pollfd output = {sink->fd, POLLOUT, 0};

	for (;;) {
		bool is_last_chance = sink->hurried || is_asked_to_end();

		if (TEMP_FAILURE_RETRY(poll(&output, 1, PATIENCE_MS)))
			return true;
		if (is_last_chance)
			return false;
	}
}

void sink_write(struct sink *sink, const void *bytes, size_t size)
{
	if (sink->memory)
		buffer_put_raw(sink->memory, bytes, size);
	for (size_t done = 0; done < size && !sink->error && !sink->memory;) {
		if (sink->can_stall && !wait_for_room(sink)) {
			sink->error = -ETIMEDOUT;
			return;
		}

		// A pipe that has any room takes PIPE_BUF bytes without blocking.
		size_t step = sink->can_stall ? MIN(size - done, PIPE_BUF) : size - done;
		ssize_t written = write(sink->fd, (const char *)bytes + done, step);

		if (written > 0)
			done += (size_t)written;
		else if (!written || errno != EINTR)
			sink->error = written ? -errno : -EIO;
	}
	sink->size += size;
}

int sink_close(struct sink *sink)
{
	if (!sink->memory && close(TAKE_FD(sink->fd)) && !sink->error)
		sink->error = -errno;
	return sink->error;
}
