#include "sources/uprobes/closer.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
	MAX_BATCH = 128,
	MAX_WORKERS = 256,
	WORKER_STACK_SIZE = 256 << 10
};

// Perf events close one at a time under a lock that each new one needs too, so closing them as they
// come would stall every new process. But each one left open makes every hit a little slower.
enum {
	MAX_POSTPONED_PERF_LINKS = 8192
};

union batch {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MAX_BATCH * sizeof(int))];
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t progress;
	fd_list links;
	size_t workers, max_workers;
	size_t postponed; // this many are left open until the recording is over
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .progress = PTHREAD_COND_INITIALIZER};

static void *close_queued(MAYBE_UNUSED void *unused)
{
	pthread_mutex_lock(&queue.lock);
	while (queue.links.count > queue.postponed) {
		int link = queue.links.items[--queue.links.count];

		pthread_mutex_unlock(&queue.lock);
		close(link);
		pthread_mutex_lock(&queue.lock);
		pthread_cond_signal(&queue.progress);
	}
	queue.workers--;
	pthread_cond_signal(&queue.progress);
	pthread_mutex_unlock(&queue.lock);
	return NULL;
}

// Call this with the lock held. Returns once no more than `backlog` links are waiting.
static void work_off(size_t backlog)
{
	pthread_attr_t attributes;
	pthread_t worker;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, WORKER_STACK_SIZE);
	for (size_t i = queue.postponed; i < queue.links.count && queue.workers < queue.max_workers;
	     i++)
		queue.workers += !pthread_create(&worker, &attributes, close_queued, NULL);
	pthread_attr_destroy(&attributes);
	while (queue.workers && queue.links.count > backlog)
		pthread_cond_wait(&queue.progress, &queue.lock);
}

static void enqueue(const int *links, size_t count, size_t backlog)
{
	pthread_mutex_lock(&queue.lock);
	for (size_t i = 0; i < count; i++)
		vec_push(&queue.links, links[i]);
	work_off(backlog);
	pthread_mutex_unlock(&queue.lock);
}

// Whoever waits for memtrack's pipes or terminal must not have to wait for this process.
static void leave_surroundings(int channel)
{
	dup2(channel, 0);
	if (syscall(SYS_close_range, 1, ~0U, 0))
		for (int fd = 1; fd < 1024; fd++)
			close(fd);
	setsid();
	prctl(PR_SET_NAME, "memtrack-closer");
	if (chdir("/"))
		return;
}

static __attribute__((noreturn)) void run_helper(int channel, bool side_by_side)
{
	struct rlimit limit = {0};
	union batch batch;
	char byte;

	leave_surroundings(channel);
	getrlimit(RLIMIT_NOFILE, &limit);
	queue.max_workers = side_by_side ? MAX_WORKERS : 1;
	queue.postponed = side_by_side ? 0 : MIN(limit.rlim_cur / 2, MAX_POSTPONED_PERF_LINKS);
	for (;;) {
		struct iovec payload = {&byte, 1};
		struct msghdr message = {.msg_iov = &payload,
					 .msg_iovlen = 1,
					 .msg_control = &batch,
					 .msg_controllen = sizeof(batch)};

		if (TEMP_FAILURE_RETRY(recvmsg(0, &message, 0)) <= 0)
			break;
		// Only the last close is slow, so wait for word that the recorder has closed its
		// own.
		TEMP_FAILURE_RETRY(recv(0, &byte, 1, 0));
		if (message.msg_controllen)
			enqueue((const int *)CMSG_DATA(&batch.header),
				(batch.header.cmsg_len - CMSG_LEN(0)) / sizeof(int),
				limit.rlim_cur / 4 * 3);
	}
	pthread_mutex_lock(&queue.lock);
	queue.postponed = 0;
	work_off(0);
	while (queue.workers)
		pthread_cond_wait(&queue.progress, &queue.lock);
	_exit(0);
}

void closer_start(struct closer *closer, bool side_by_side)
{
	int ends[2];

	*closer = (struct closer){-1, -1};
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return;
	closer->pid = fork();
	if (!closer->pid)
		run_helper(ends[1], side_by_side);
	close(ends[1]);
	closer->channel = ends[0];
}

void closer_take(struct closer *closer, fd_list *links)
{
	for (size_t first = 0; first < links->count; first += MAX_BATCH) {
		size_t count = MIN(links->count - first, MAX_BATCH);
		union batch batch = {
			.header = {CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
		struct iovec payload = {"", 1};
		struct msghdr message = {.msg_iov = &payload,
					 .msg_iovlen = 1,
					 .msg_control = &batch,
					 .msg_controllen = CMSG_SPACE(count * sizeof(int))};

		memcpy(CMSG_DATA(&batch.header), links->items + first, count * sizeof(int));

		bool sent =
			TEMP_FAILURE_RETRY(sendmsg(closer->channel, &message, MSG_NOSIGNAL)) > 0;

		for (size_t i = 0; i < count; i++)
			close(links->items[first + i]);
		if (sent)
			TEMP_FAILURE_RETRY(send(closer->channel, "", 1, MSG_NOSIGNAL));
	}
	vec_free(links);
}

void closer_stop(struct closer *closer, bool wait)
{
	cleanup_close(&closer->channel);
	if (wait && closer->pid > 0)
		waitpid(closer->pid, NULL, 0);
}
