// Children: forked, spawned, stopped and limited. A parent checks how each one ended.
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/resource.h>

#include "player.h"

#define MIB ((rlim_t)1 << 20)

int wait_status(pid_t child, int options)
{
	int status;

	check(child > 0 && waitpid(child, &status, options) == child);
	return status;
}

static pid_t fork_safely(void)
{
	pthread_mutex_lock(&loader_lock);
	pid_t child = fork();
	pthread_mutex_unlock(&loader_lock);
	return child;
}

// The command that carries on as this actor, in a new image.
struct command {
	char words[5][24];
	char *argv[8];
};

static void write_command(struct command *command, const struct actor *actor, int status)
{
	const uint64_t numbers[] = {actor->seed, actor->random, actor->budget, actor->limited,
				    status};

	*command = (struct command){.argv = {(char *)player_path, (char *)log_path}};
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		snprintf(command->words[i], sizeof(command->words[i]), "%" PRIu64, numbers[i]);
		command->argv[2 + i] = command->words[i];
	}
}

static void *execute(void *argv)
{
	execv(player_path, argv);
	fail("execv", __FILE__, __LINE__);
}

enum ending {
	BY_EXIT,
	BY_RAW_EXIT,
	BY_KILL,
	BY_ABORT,
	BY_EXEC,
	BY_EXEC_WITHOUT_ENVIRONMENT,
	BY_EXEC_FROM_THREAD,
	ENDINGS
};

static _Noreturn void play_and_end(struct actor *actor, enum ending ending, int status)
{
	struct actor later = ending >= BY_EXEC ? split(actor) : *actor;
	struct command command;

	write_command(&command, &later, status);
	if (!pick(actor, 4))
		check(execv("/nonexistent", command.argv) < 0 && errno == ENOENT);
	play(actor);
	switch (ending) {
	case BY_EXIT:
		exit(status);
	case BY_RAW_EXIT:
		_exit(status);
	case BY_KILL:
		raise(SIGKILL);
		break;
	case BY_ABORT:
		abort();
	case BY_EXEC:
		execute(command.argv);
		break;
	case BY_EXEC_WITHOUT_ENVIRONMENT:
		execve(player_path, command.argv, (char *[]){NULL});
		break;
	default:
		pthread_join(start_thread(execute, command.argv), NULL);
	}
	fail("the child outlived its end", __FILE__, __LINE__);
}

static void fork_and_wait(struct actor *actor, void (*prepare)(struct actor *child))
{
	struct actor other = split(actor);
	enum ending ending = pick(actor, ENDINGS);
	int code = (int)pick(actor, 50);

	// The child may free its copies of these.
	memcpy(other.blocks, actor->blocks, sizeof(other.blocks));
	pid_t child = fork_safely();
	if (child == 0) {
		if (prepare)
			prepare(&other);
		play_and_end(&other, ending, code);
	}
	act_allocate(actor);
	int status = wait_status(child, 0);
	if (ending == BY_KILL || ending == BY_ABORT)
		check(WIFSIGNALED(status) &&
		      WTERMSIG(status) == (ending == BY_KILL ? SIGKILL : SIGABRT));
	else
		check(status == W_EXITCODE(code, 0));
}

void act_fork(struct actor *actor)
{
	fork_and_wait(actor, NULL);
}

static pid_t vfork_and_execute(char **argv)
{
	// NOLINTNEXTLINE(*vfork,bugprone-unsafe-functions): it is what is being tested
	pid_t child = vfork();

	if (child == 0) {
		execv(player_path, argv);
		_exit(127);
	}
	return child;
}

void act_spawn(struct actor *actor)
{
	struct actor other = split(actor);
	int code = (int)pick(actor, 50);
	unsigned way = pick(actor, 3);
	struct command command;
	pid_t child;

	write_command(&command, &other, code);
	char **argv = command.argv;
	char *through_shell[] = {"sh",    "-c",    "\"$@\"; exit", "sh",    argv[0], argv[1],
				 argv[2], argv[3], argv[4],        argv[5], argv[6], NULL};
	if (way == 0)
		child = vfork_and_execute(argv);
	else if (way == 1)
		check(posix_spawn(&child, player_path, NULL, NULL, argv, environ) == 0);
	else
		check(posix_spawn(&child, "/bin/sh", NULL, NULL, through_shell, environ) == 0);
	act_allocate(actor);
	check(wait_status(child, 0) == W_EXITCODE(code, 0));
}

void act_stop_child(struct actor *actor)
{
	struct actor other = split(actor);
	pid_t child = fork_safely();

	if (child == 0) {
		act_allocate(&other);
		raise(SIGSTOP);
		play_and_end(&other, BY_EXIT, 0);
	}
	int status = wait_status(child, WUNTRACED);
	check(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
	act_allocate(actor);
	check(kill(child, SIGCONT) == 0 && wait_status(child, 0) == 0);
}

static void lower(int resource, rlim_t value)
{
	struct rlimit limit;

	check(getrlimit(resource, &limit) == 0);
	if (value < limit.rlim_cur)
		check(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

static void *allocate_in_thread(void *actor)
{
	act_allocate(actor);
	return NULL;
}

// Threads and children need no descriptor, so they work while every one is taken.
static void use_every_descriptor(struct actor *actor)
{
	int last = STDERR_FILENO;

	lower(RLIMIT_NOFILE, 64);
	for (int fd = last + 1; fd < 64; fd++)
		close(fd);
	for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
		check(fd == ++last);
	check(errno == EMFILE && last == 63);
	check(pthread_join(start_thread(allocate_in_thread, actor), NULL) == 0);
	pid_t child = fork_safely();
	if (child == 0) {
		act_allocate(actor);
		_exit(0);
	}
	check(wait_status(child, 0) == 0);
	while (last > STDERR_FILENO)
		close(last--);
}

static void lower_a_limit(struct actor *actor)
{
	actor->limited = true;
	switch (pick(actor, 6)) {
	case 0:
		use_every_descriptor(actor);
		break;
	case 1:
		lower(RLIMIT_NOFILE, 64);
		break;
	case 2:
		lower(RLIMIT_AS, (2048 + pick(actor, 2048)) * MIB);
		break;
	case 3:
		lower(RLIMIT_FSIZE, (1 + pick(actor, 64)) * MIB);
		break;
	case 4:
		lower(RLIMIT_STACK, MIB);
		break;
	default:
		lower(RLIMIT_MEMLOCK, 0);
	}
}

void act_limit_child(struct actor *actor)
{
	fork_and_wait(actor, lower_a_limit);
}
