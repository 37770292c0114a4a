#include "harness/launch.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "harness/command.h"
#include "harness/compile.h"
#include "harness/options.h"
#include "harness/tracker.h"

#define POLL_US 5000
#define DAEMON_POLLS 1000
#define STARVED_STOP_US 150000
#define STARVED_RUN_US 100000

static const char *output_of(const struct launch *launch)
{
	return text("%s/stdout", launch->folder);
}

const char *launch_errors(const struct launch *launch)
{
	return text("%s/stderr", launch->folder);
}

// Under sudo, memtrack runs the program as the invoking user, who must be able to write here.
static const char *make_folder(const char *parent, const char *name)
{
	const char *folder = text("%s/%s", parent, name);
	struct stat owner;

	if (!folder_make(folder) || stat(parent, &owner) != 0 ||
	    chown(folder, owner.st_uid, owner.st_gid) != 0)
		perror(folder);
	return folder;
}

static struct command command_for(const struct test *test, const struct launch *launch,
				  const char *shared_folder, bool traced, const char *argument)
{
	struct words *environment = WORDS(text("FIXTURE_SMALL=%d", options.small),
					  text("FIXTURE_MEMTRACK=%s", options.memtrack));
	const struct words *argv = WORDS(test_program(test), argument);

	words_add_all(environment, tracker_environment(test->fixture));
	if (compile_preload(test))
		words_add(environment,
			  text("%s=%s", traced ? tracker_preload_variable() : "LD_PRELOAD",
			       compile_preload(test)));
	return (struct command){traced ? tracker_record(test, launch->folder, argv, 0) : argv,
				environment, .folder = shared_folder, .output = output_of(launch),
				.errors = launch_errors(launch)};
}

// Keeps the tracker's first process off the CPU for most of the time.
static void starve(const struct command *command, const char *output)
{
	useconds_t start_up_us = STARVED_RUN_US;

	while (command_is_running(command)) {
		// A stop makes the kernel's verifier begin again, so a slow machine needs longer
		// turns until the program is under way.
		usleep(*file_tail(output) ? STARVED_RUN_US : start_up_us);
		start_up_us = MIN(start_up_us + start_up_us / 4, 30 * STARVED_RUN_US);
		kill(command->pid, SIGSTOP);
		usleep(STARVED_STOP_US);
		kill(command->pid, SIGCONT);
	}
}

static void wait_for_text(const struct command *command, const char *path, const char *wanted)
{
	while (command_is_running(command) && !strcasestr(file_tail(path), wanted))
		usleep(POLL_US);
}

// The program says "ready" and waits for SIGUSR1, which it gets once the tracker says "attached".
static int attach(const struct test *test, const struct launch *launch, struct command *program)
{
	wait_for_text(program, output_of(launch), "@fixture ready");
	struct command recorder = {tracker_record(test, launch->folder, NULL, program->pid),
				   tracker_environment(test->fixture), .output = "/dev/null",
				   .errors = launch_errors(launch)};

	if (launch->traced) {
		command_start(&recorder);
		wait_for_text(&recorder, recorder.errors, "attached");
		if (!command_is_running(&recorder)) {
			command_cancel(program);
			return command_wait(&recorder) ?: 1;
		}
	}
	kill(program->pid, SIGUSR1);
	int status = command_wait(program);
	return (launch->traced ? command_wait(&recorder) : 0) ?: status;
}

// A daemon may outlive the command, and writes to the journal until it lets go of stdout.
static const struct journal *read_journal(const struct launch *launch)
{
	AUTO_CLOSE int fd = open(output_of(launch), O_RDONLY | O_CLOEXEC);

	for (int i = 0; fd >= 0 && i < DAEMON_POLLS && flock(fd, LOCK_EX | LOCK_NB) != 0; i++)
		usleep(POLL_US);
	return journal_parse(file_read(output_of(launch)) ?: "");
}

static void remove_perf_maps(const struct test *test, const struct journal *journal)
{
	if (!directive_lists(&test->fixture->requires, "perf-map"))
		return;
	vec_for_each (run, &journal->runs)
		unlink(text("/tmp/perf-%d.map", (int)run->pid));
}

struct launches launch_test(const struct test *test, const char *folder, bool traced)
{
	const struct words *asked = &test->fixture->harness;
	bool twice = directive_lists(asked, "second-recording");
	bool attaches = directive_lists(asked, "attach");
	struct launches launches = {.count = 1 + (twice || directive_lists(asked, "bystander"))};
	const char *shared = make_folder(folder, traced ? "traced" : "untraced");
	struct command commands[ARRAY_SIZE(launches.items)] = {0};

	for (size_t i = 0; i < launches.count; i++) {
		struct launch *launch = &launches.items[i];

		launch->folder = make_folder(shared, i ? "companion" : "program");
		launch->traced = traced && (!i || twice);
		commands[i] = command_for(test, launch, shared, launch->traced && !attaches,
					  i ? "companion" : NULL);
		launch->span.from_ns = monotonic_ns();
		command_start(&commands[i]);
	}
	if (traced && directive_lists(asked, "starve"))
		starve(&commands[0], output_of(&launches.items[0]));
	for (size_t i = 0; i < launches.count; i++) {
		struct launch *launch = &launches.items[i];

		// A companion would wait in vain for a program that never started.
		if (i && !launches.items[0].journal->runs.count)
			kill(-commands[i].pid, SIGKILL);
		launch->status =
			attaches ? attach(test, launch, &commands[i]) : command_wait(&commands[i]);
		launch->journal = read_journal(launch);
		launch->span.to_ns = monotonic_ns();
		remove_perf_maps(test, launch->journal);
	}
	return launches;
}
