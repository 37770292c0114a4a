#include "record/launch.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "record/capabilities.h"
#include "util/log.h"

enum {
	MAX_VARIABLE = 1 << 17
};

struct failure {
	bool in_exec;
	int error;
};

// Before Linux 5.11, libbpf lifts this limit as soon as it is asked what the kernel offers.
static struct rlimit locked_memory;

__attribute__((constructor)) static void note_limit(void)
{
	getrlimit(RLIMIT_MEMLOCK, &locked_memory);
}

// Each message is a sign and a variable; a lone NUL says to go. If memtrack dies first, nothing
// runs.
static void receive_variables(int channel)
{
	for (;;) {
		AUTO_FREE char *message = xmalloc(MAX_VARIABLE);

		if (TEMP_FAILURE_RETRY(recv(channel, message, MAX_VARIABLE, 0)) <= 0)
			_exit(125);
		if (!*message)
			return;

		char *value = message + 1;
		const char *name = strsep(&value, "=");
		const char *earlier = (*message == '+' ? getenv(name) : NULL) ?: "";
		AUTO_FREE char *whole = xasprintf("%s%s%s", value, *earlier ? ":" : "", earlier);

		setenv(name, whole, true);
	}
}

static __attribute__((noreturn)) void run_child(int channel, char **command,
						const struct user *user)
{
	struct failure failure = {.error = -user_become(user)};

	setrlimit(RLIMIT_MEMLOCK, &locked_memory);
	capabilities_restore_environment();
	send(channel, "", 1, MSG_NOSIGNAL);
	receive_variables(channel);
	if (!failure.error) {
		execvp(command[0], command);
		failure = (struct failure){true, errno};
	}
	send(channel, &failure, sizeof(failure), MSG_NOSIGNAL);
	_exit(125);
}

bool launch_prepare(struct launch *launch, char **command, const struct user *user)
{
	int ends[2];
	char ready;

	*launch = (struct launch){.pid = -1, .channel = -1, .name = command[0]};
	if (!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		launch->pid = fork();
	if (launch->pid < 0) {
		log_error("cannot start a process: %m; check ulimit -u and ulimit -n");
		return false;
	}
	if (!launch->pid) {
		close(ends[0]);
		run_child(ends[1], command, user);
	}
	close(ends[1]);
	launch->channel = ends[0];
	// It has its final credentials after this, so an engine may attach to it.
	TEMP_FAILURE_RETRY(recv(launch->channel, &ready, 1, 0));
	return true;
}

void launch_set_variable(struct launch *launch, const char *name, const char *value, bool extends)
{
	AUTO_FREE char *variable = xasprintf("%c%s=%s", extends ? '+' : '=', name, value);

	if (strlen(variable) < MAX_VARIABLE)
		send(launch->channel, variable, strlen(variable) + 1, MSG_NOSIGNAL);
}

void launch_start(struct launch *launch)
{
	send(launch->channel, "", 1, MSG_NOSIGNAL);
}

int launch_result(struct launch *launch)
{
	AUTO_CLOSE int channel = TAKE_FD(launch->channel);
	struct failure failure;

	if (TEMP_FAILURE_RETRY(recv(channel, &failure, sizeof(failure), 0)) != sizeof(failure))
		return 0;
	errno = failure.error;
	if (!failure.in_exec) {
		log_error("cannot become the user who ran sudo: %m; pass --keep-root to stay root");
		return 125;
	}
	if (errno == ENOENT) {
		log_error("%s: command not found; check its spelling and PATH, or give its path",
			  launch->name);
		return 127;
	}
	log_error("cannot run %s: %m; check that it is a program and may be executed",
		  launch->name);
	return 126;
}

void launch_cancel(struct launch *launch)
{
	if (launch->channel < 0)
		return;
	shutdown(launch->channel, SHUT_RDWR);
	close(TAKE_FD(launch->channel));
	waitpid(launch->pid, NULL, __WALL);
}

int launch_exit_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
