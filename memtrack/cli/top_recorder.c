#include "cli/top_recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/file_channel.h"
#include "record/capabilities.h"
#include "record/watch/rotation.h"
#include "trace/format.h"
#include "util/log.h"
#include "util/vec.h"

enum {
	// The first chunk is written in one piece, so a longer file holds all of it.
	HEADER_BYTES = TRACE_MAGIC_SIZE + sizeof(uint32_t),
	LOG_TAIL_BYTES = 64 << 10,
	SECONDS_TO_END = 3,
	SERIES_BYTES = 64 << 20,
};

// Under sudo the recorder opens it as the user, who can reach it only through the descriptor.
static int open_nameless(void)
{
	const char *folder = secure_getenv("TMPDIR") ?: "/tmp";
	AUTO_FREE char *path = xasprintf("%s/memtrack-top.XXXXXX", folder);
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0 || unlink(path) || fchmod(fd, 0622))
		log_error("cannot write in %s: %s; set TMPDIR to another folder", folder,
			  strerror(errno));
	return fd;
}

static bool send_file(void *channel, int fd)
{
	return !file_channel_send(*(int *)channel, fd);
}

static _Noreturn void become_recorder(const struct top_recorder *recorder, char **arguments,
				      int channel)
{
	struct shelf shelf;
	VEC(char *) all = {0};

	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (recorder->log >= 0) {
		int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

		if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
		    dup2(recorder->log, STDOUT_FILENO) < 0 ||
		    dup2(recorder->log, STDERR_FILENO) < 0)
			_exit(EXIT_RECORDER_FAILED);
	}
	vec_push(&all, "record");
	vec_push(&all, xasprintf("--output=/proc/self/fd/%d", recorder->trace));
	while (*arguments)
		vec_push(&all, *arguments++);
	vec_push(&all, NULL);
	shelf_open_in_memory(&shelf, SERIES_BYTES);

	struct rotation *rotation =
		rotation_new(&shelf, (struct rotation_listener){send_file, &channel});

	_exit(record_to_store((int)all.count - 1, all.items, rotation_store(rotation)));
}

static off_t size_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_size;
}

static bool has_next_file(struct top_recorder *recorder)
{
	for (int fd; (fd = file_channel_receive(recorder->channel)) >= 0;) {
		cleanup_close(&recorder->next_file);
		recorder->next_file = fd;
	}
	return recorder->next_file >= 0;
}

int top_recorder_take_file(struct top_recorder *recorder)
{
	return has_next_file(recorder) ? TAKE_FD(recorder->next_file) : -1;
}

static bool has_begun(struct top_recorder *recorder)
{
	return has_next_file(recorder) || size_of(recorder->trace) > HEADER_BYTES;
}

bool top_recorder_start(struct top_recorder *recorder, char **arguments, bool holds_output)
{
	*recorder = (struct top_recorder){.status = EXIT_RECORDER_FAILED,
					  .trace = open_nameless(),
					  .channel = -1,
					  .next_file = -1,
					  .log = -1};
	if (recorder->trace < 0 || (holds_output && (recorder->log = open_nameless()) < 0))
		return false;
	signal(SIGCHLD, SIG_DFL); // an inherited SIG_IGN would leave nothing to wait for

	int ends[2] = {-1, -1};
	pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -1 : fork();

	if (!pid)
		become_recorder(recorder, arguments, ends[1]);
	if (pid < 0)
		log_error("cannot start a process: %s; check ulimit -u", strerror(errno));
	recorder->channel = ends[0];
	cleanup_close(&ends[1]);
	recorder->pid = MAX(pid, 0);
	if (!capabilities_restrict(false))
		return false;
	while (top_recorder_is_running(recorder) && !has_begun(recorder))
		usleep(10000);
	return has_begun(recorder);
}

bool top_recorder_is_running(struct top_recorder *recorder)
{
	int status;

	if (recorder->pid && waitpid(recorder->pid, &status, WNOHANG) == recorder->pid) {
		recorder->pid = 0;
		recorder->status = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_RECORDER_FAILED;
	}
	return recorder->pid;
}

void top_recorder_discard(const struct top_recorder *recorder, uint64_t size)
{
	fallocate(recorder->trace, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)size);
}

static void print_log(int log)
{
	AUTO_FREE char *tail = xmalloc(LOG_TAIL_BYTES);
	off_t start = MAX(size_of(log) - LOG_TAIL_BYTES, 0);
	ssize_t size = pread(log, tail, LOG_TAIL_BYTES, start);

	if (start)
		log_note("of what the command printed, this is the last 64 KiB");
	fwrite(tail, 1, (size_t)MAX(size, 0), stderr);
}

int top_recorder_finish(struct top_recorder *recorder)
{
	bool was_running = top_recorder_is_running(recorder);

	// The recorder passes the signal on to its command. Once that has gone, another one makes
	// it leave any processes that the command left behind.
	for (unsigned tick = 0; top_recorder_is_running(recorder); tick++) {
		if (tick % 100 == 0)
			kill(recorder->pid, SIGTERM);
		if (tick == 100 * SECONDS_TO_END)
			log_note("waiting for the command, which has not yet ended on SIGTERM");
		usleep(10000);
	}
	if (recorder->log >= 0)
		print_log(recorder->log);
	cleanup_close(&recorder->log);
	cleanup_close(&recorder->trace);
	cleanup_close(&recorder->channel);
	cleanup_close(&recorder->next_file);
	return was_running && recorder->status != EXIT_RECORDER_FAILED ? 0 : recorder->status;
}
