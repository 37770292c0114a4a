// delegate COMMAND...: does what a container's manager does. It runs the command as root of a new
// user namespace, with BPF delegated through a bpffs at /sys/fs/bpf unless WITHOUT_TOKEN is set.
// Exits 77 if the kernel has no tokens.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return (int)result;
}

static int exchange(int channel, int value)
{
	must(write(channel, &value, sizeof(value)), "write");
	if (read(channel, &value, sizeof(value)) != sizeof(value))
		_exit(1);
	return value;
}

static void run_inside(int channel, char **command)
{
	must(unshare(CLONE_NEWUSER | CLONE_NEWNS), "unshare");

	int context = must(syscall(SYS_fsopen, "bpf", FSOPEN_CLOEXEC), "fsopen");

	exchange(channel, context);
	if (!getenv("WITHOUT_TOKEN"))
		must(syscall(SYS_move_mount,
			     must(syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0), "fsmount"), "",
			     AT_FDCWD, "/sys/fs/bpf", MOVE_MOUNT_F_EMPTY_PATH),
		     "move_mount");
	execvp(command[0], command);
	err(1, "%s", command[0]);
}

static void map_root(pid_t child, const char *file)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", child, file);
	must(write(must(open(path, O_WRONLY | O_CLOEXEC), path), "0 0 1", 5), path);
}

int main(int argc, char **argv)
{
	static const char *const options[] = {"delegate_cmds", "delegate_maps", "delegate_progs",
					      "delegate_attachs"};
	int ends[2], number, status;

	must(argc - 2, "usage: delegate COMMAND...");
	must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");

	pid_t child = must(fork(), "fork");

	close(ends[child != 0]);
	if (!child)
		run_inside(ends[1], argv + 1);
	if (read(ends[0], &number, sizeof(number)) != sizeof(number))
		return 77;
	map_root(child, "uid_map");
	map_root(child, "gid_map");

	int pidfd = must(syscall(SYS_pidfd_open, child, 0), "pidfd_open");
	int context = must(syscall(SYS_pidfd_getfd, pidfd, number, 0), "pidfd_getfd");

	if (syscall(SYS_bpf, 36 /* BPF_TOKEN_CREATE */, (int[]){0, -1}, 8) >= 0 || errno != EBADF)
		return 77;
	for (size_t i = 0; i < sizeof(options) / sizeof(*options); i++)
		must(syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, options[i], "any", 0),
		     options[i]);
	must(syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0), "fsconfig");
	must(write(ends[0], &number, sizeof(number)), "write");
	must(waitpid(child, &status, 0), "waitpid");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
