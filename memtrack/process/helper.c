#include "process/helper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "process/proc.h"

// `pkill memtrack` must not find it.
#define HELPER_NAME "thread-borrower"

enum {
	LOOK_MS = 5,
	PATIENCE_MS = 1000, // for a memtrack that is asleep, as on a disk that is stuck
};

struct helper {
	int channel;
	pid_t memtrack;
};

// In memory that the two processes share.
struct report {
	bool is_complete;
	char outcome[];
};

static bool has_input(int channel, int milliseconds)
{
	return poll(&(struct pollfd){channel, POLLIN, 0}, 1, milliseconds) > 0;
}

static void await_answer(const struct helper *helper)
{
	for (int idle_ms = 0; idle_ms < PATIENCE_MS && !has_input(helper->channel, LOOK_MS);) {
		AUTO_FREE char *status = proc_read(helper->memtrack, "status", NULL);

		if (proc_state(status) == 'T')
			return;
		idle_ms += proc_state(status) == 'R' ? 0 : LOOK_MS;
	}
}

int helper_ask(struct helper *helper, struct helper_question question)
{
	int answer;

	if (send(helper->channel, &question, sizeof(question), MSG_NOSIGNAL) < 0)
		return -ECANCELED;
	await_answer(helper);
	if (recv(helper->channel, &answer, sizeof(answer), MSG_DONTWAIT) == sizeof(answer))
		return answer;
	shutdown(helper->channel, SHUT_RDWR);
	return -ECANCELED;
}

bool helper_still_waits(const struct helper *helper)
{
	return !has_input(helper->channel, 0);
}

bool helper_may_be(pid_t tid)
{
	AUTO_FREE char *name = proc_read(tid, "comm", NULL);

	return !name || !*name || !strcmp(name, HELPER_NAME "\n");
}

// A SIGSTOP for memtrack's group may catch the helper as it leaves, and the group's SIGCONT then
// misses it. So memtrack continues it, both while it waits and by dying.
static void leave_memtrack(struct helper *helper)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	prctl(PR_SET_PDEATHSIG, SIGCONT);
	setsid();
	prctl(PR_SET_NAME, HELPER_NAME);
	helper->channel = dup2(helper->channel, STDIN_FILENO);
	syscall(SYS_close_range, STDIN_FILENO + 1, ~0U, 0);
}

static void answer_until_end(const struct helper_job *job, const struct helper *helper, pid_t pid)
{
	struct helper_question question;

	for (;;) {
		while (!has_input(helper->channel, 20 * LOOK_MS))
			kill(pid, SIGCONT);
		if (recv(helper->channel, &question, sizeof(question), 0) != sizeof(question) ||
		    !helper_still_waits(helper))
			return;

		int answer = job->answer(job->context, helper, question);

		send(helper->channel, &answer, sizeof(answer), MSG_NOSIGNAL);
	}
}

static int run_reporting(const struct helper_job *job, struct report *report)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;

	struct helper helper = {ends[1], getpid()};
	pid_t pid = fork();
	int error = pid < 0 ? -errno : 0;

	if (!pid) {
		close(ends[0]);
		leave_memtrack(&helper);
		job->run(job->context, &helper);
		memcpy(report->outcome, job->outcome, job->outcome_size);
		report->is_complete = true;
		_exit(0);
	}
	close(TAKE(helper.channel, ends[0]));
	if (!error)
		answer_until_end(job, &helper, pid);
	close(helper.channel);
	while (!error && waitpid(pid, NULL, 0) < 0 && errno == EINTR)
		;
	return error ?: report->is_complete ? 0 : -ECANCELED;
}

int helper_run(const struct helper_job *job)
{
	const size_t size = sizeof(struct report) + job->outcome_size;
	struct report *report =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (report == MAP_FAILED)
		return -errno;

	int error = run_reporting(job, report);

	if (!error)
		memcpy(job->outcome, report->outcome, job->outcome_size);
	munmap(report, size);
	return error;
}
