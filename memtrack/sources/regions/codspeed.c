// All clients share one stream each way, so what a dead one leaves behind must not reach the next.
// The control FIFO is held for reading only, which shows when its last writer has gone.
#include "sources/regions/codspeed.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "sources/regions/messages.h"
#include "util/log.h"

enum {
	TAG_ACK = 3,
	TAG_ERROR = 6,
	TAG_MODE_REPLY = 10,
	MODE_WALLTIME = 0,
	MODE_ANALYSIS = 2,
	PATIENCE_SECONDS = 1,
	READS_PER_TURN = 64,
};

struct fifo {
	char *path;
	int fd;
};

struct codspeed_fifos {
	struct marks *marks;
	struct fifo control, replies;
	int poller, timer;
	uint32_t mode;
	bool client_left;
	uint64_t excess; // what is still to come of an oversized message
	struct inbox inbox;
};

static void drop_unread_replies(const struct codspeed_fifos *fifos)
{
	char unread[1 << 16];

	if (read(fifos->replies.fd, unread, sizeof(unread)) > 0)
		marks_warn(fifos->marks, "a CodSpeed client did not read its reply");
}

static void reply(const struct codspeed_fifos *fifos, uint32_t tag)
{
	const uint32_t words[] = {tag == TAG_MODE_REPLY ? 8 : 4, tag, fifos->mode};

	if (write(fifos->replies.fd, words, 4 + words[0]) < 0)
		drop_unread_replies(fifos);
}

static void answer(struct codspeed_fifos *fifos, const struct request *request)
{
	const char *problem = request->problem;

	if (request->kind == REQUEST_START)
		problem = marks_start_benchmark(fifos->marks);
	else if (request->kind == REQUEST_STOP)
		problem = marks_stop_benchmark(fifos->marks);
	else if (request->kind == REQUEST_NAME)
		marks_name_benchmark(fifos->marks, request->name);
	if (problem)
		marks_warn(fifos->marks, "a CodSpeed message is refused: %s", problem);
	reply(fifos, problem                         ? TAG_ERROR
		     : request->kind == REQUEST_MODE ? TAG_MODE_REPLY
						     : TAG_ACK);
}

// An oversized message is refused once it has ended, or paused: its sender is listening by then.
static void skip_excess(struct codspeed_fifos *fifos)
{
	struct inbox *inbox = &fifos->inbox;
	size_t skipped = MIN(fifos->excess, inbox->size);

	inbox->size -= skipped;
	memmove(inbox->bytes, inbox->bytes + skipped, inbox->size);
	fifos->excess -= skipped;
	if (skipped && !fifos->excess)
		reply(fifos, TAG_ERROR);
}

static void answer_all(struct codspeed_fifos *fifos)
{
	struct request request;

	if (TAKE(fifos->client_left, false))
		drop_unread_replies(fifos);
	skip_excess(fifos);
	for (;;) {
		inbox_take_codspeed(&fifos->inbox, &request);
		if (request.kind == REQUEST_UNFINISHED)
			return;
		if (request.kind != REQUEST_OVERSIZED) {
			answer(fifos, &request);
			continue;
		}
		marks_warn(fifos->marks, "a CodSpeed message is refused: %s", request.problem);
		fifos->excess = request.excess;
	}
}

static bool abandon_message(struct codspeed_fifos *fifos)
{
	bool unfinished = fifos->inbox.size || fifos->excess;

	if (fifos->inbox.size)
		marks_warn(
			fifos->marks,
			"a CodSpeed client stopped in the middle of a message, which is ignored");
	fifos->inbox.size = fifos->excess = 0;
	return unfinished;
}

// Edge-triggered, since a FIFO without writers is always ready. Renewing it looks again.
static bool watch_control(const struct codspeed_fifos *fifos, int operation)
{
	return !epoll_ctl(fifos->poller, operation, fifos->control.fd,
			  &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

static void serve(void *context)
{
	struct codspeed_fifos *fifos = context;
	struct epoll_event events[2];
	uint64_t expirations;
	bool timed_out = read(fifos->timer, &expirations, sizeof(expirations)) > 0;
	ssize_t got = 0;
	int reads = 0;

	epoll_wait(fifos->poller, events, ARRAY_SIZE(events), 0);
	for (; reads < READS_PER_TURN && (got = inbox_fill(&fifos->inbox, fifos->control.fd)) > 0;
	     reads++)
		answer_all(fifos);
	if (got > 0) {
		watch_control(fifos, EPOLL_CTL_MOD);
	} else if (!got) {
		abandon_message(fifos);
		fifos->client_left = true;
	}
	if (reads || !timed_out)
		timerfd_settime(fifos->timer, 0,
				&(struct itimerspec){.it_value.tv_sec = PATIENCE_SECONDS}, NULL);
	else if (abandon_message(fifos))
		reply(fifos, TAG_ERROR);
	else if (!got)
		drop_unread_replies(fifos);
}

static bool is_own_fifo(const char *path, const struct stat *status, uid_t owner)
{
	if (S_ISLNK(status->st_mode) || status->st_nlink > 1)
		log_error("%s is a link, not CodSpeed's FIFO; remove it", path);
	else if (!S_ISFIFO(status->st_mode))
		log_error("%s is not a FIFO; remove it", path);
	else if (status->st_uid != owner)
		log_error("%s belongs to another user (uid %u); have them remove it, or use "
			  "--codspeed-dir",
			  path, status->st_uid);
	else
		return true;
	return false;
}

// The file is examined through a descriptor that does not open it, and then opened through that.
static bool open_fifo(struct fifo *fifo, int access, uid_t owner)
{
	int error = mkfifo(fifo->path, 0700) && errno != EEXIST ? errno : 0;
	AUTO_CLOSE int handle = open(fifo->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	AUTO_FREE char *same_file = xasprintf("/proc/self/fd/%d", handle);
	struct stat status;

	if (handle < 0 || fstat(handle, &status)) {
		log_error("cannot make %s: %s; choose another folder with --codspeed-dir",
			  fifo->path, strerror(error ?: errno));
		return false;
	}
	if (!is_own_fifo(fifo->path, &status, owner))
		return false;

	// This works only while the FIFO has a reader, whether that is memtrack or CodSpeed.
	AUTO_CLOSE int writer = open(same_file, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_CLOSE int fd = writer < 0 ? open(same_file, access | O_NONBLOCK | O_CLOEXEC) : -1;

	if (writer < 0 && fd < 0)
		log_error("cannot open %s: %m; remove it", fifo->path);
	else if (writer >= 0 || flock(fd, LOCK_EX | LOCK_NB) || fchmod(fd, 0700) ||
		 fstat(fd, &status) || !status.st_nlink)
		log_error("another run holds %s; wait for it to end", fifo->path);
	else
		fifo->fd = TAKE_FD(fd);
	return fifo->fd >= 0;
}

static bool start_watching(struct codspeed_fifos *fifos)
{
	fifos->poller = epoll_create1(EPOLL_CLOEXEC);
	fifos->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (watch_control(fifos, EPOLL_CTL_ADD) &&
	    !epoll_ctl(fifos->poller, EPOLL_CTL_ADD, fifos->timer,
		       &(struct epoll_event){.events = EPOLLIN}))
		return true;
	log_error("cannot watch %s: %m; check ulimit -n", fifos->control.path);
	return false;
}

struct codspeed_fifos *codspeed_fifos_open(struct marks *marks, const char *folder, bool for_cpu)
{
	const struct user *user = recording_user(marks->recording);
	uid_t owner = user->through_sudo ? user->uid : geteuid();
	struct codspeed_fifos *fifos = xmalloc(sizeof(*fifos));

	*fifos = (struct codspeed_fifos){
		.marks = marks,
		.control = {xasprintf("%s/runner.ctl.fifo", folder), -1},
		.replies = {xasprintf("%s/runner.ack.fifo", folder), -1},
		.poller = -1,
		.timer = -1,
		.mode = for_cpu ? MODE_WALLTIME : MODE_ANALYSIS,
	};
	if (!open_fifo(&fifos->control, O_RDONLY, owner) ||
	    !open_fifo(&fifos->replies, O_RDWR, owner) || !start_watching(fifos)) {
		codspeed_fifos_close(fifos);
		return NULL;
	}
	loop_watch(marks->recording, fifos->poller, serve, fifos);
	return fifos;
}

static void close_fifo(struct fifo *fifo)
{
	if (fifo->fd >= 0)
		unlink(fifo->path);
	cleanup_close(&fifo->fd);
	free(fifo->path);
}

void codspeed_fifos_close(struct codspeed_fifos *fifos)
{
	if (!fifos)
		return;
	if (recording_has_begun(fifos->marks->recording))
		serve(fifos);
	abandon_message(fifos);
	close_fifo(&fifos->replies);
	close_fifo(&fifos->control);
	cleanup_close(&fifos->poller);
	cleanup_close(&fifos->timer);
	free(fifos);
}
