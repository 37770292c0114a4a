// Regions switch only the sampling events, by name, so that perf still reports the forks and
// mappings between them. perf empties its buffers between commands. So two pings are sent, and the
// second reply shows that all earlier samples have been written.
#include "sources/cpu/perf_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "util/log.h"

#define PARANOID "perf_event_paranoid"
#define MAX_RATE "perf_event_max_sample_rate"

enum {
	ANSWER_TIMEOUT_MS = 60000,
	LOG_SIZE = 8192,
	// Each CPU has a ring. The largest holds half a second of samples at the defaults.
	LARGEST_RING = 16 << 20,
	ALL_RINGS = 256 << 20,
	SMALLEST_RING = 512 << 10, // perf's default, which any user may lock
};

static long kernel_setting(const char *name, long fallback)
{
	AUTO_FREE char *path = xasprintf("/proc/sys/kernel/%s", name);
	AUTO_FCLOSE FILE *file = fopen(path, "re");
	char text[32];

	return file && fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : fallback;
}

static size_t ring_size(const struct cpu_options *options, bool within_lock_limit)
{
	size_t cpus = (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1), budget = ALL_RINGS;
	size_t size = options->frame_pointers ? 2 * SMALLEST_RING : LARGEST_RING;
	struct rlimit limit;

	if (within_lock_limit && !getrlimit(RLIMIT_MEMLOCK, &limit))
		budget = MIN(budget, limit.rlim_cur);
	while (size > SMALLEST_RING && size * cpus > budget)
		size /= 2;
	return size;
}

// perf gets a process group of its own, so that Ctrl-C and Ctrl-Z reach only the command.
static _Noreturn void become_perf(const struct cpu_options *options, pid_t target, size_t ring,
				  const int streams[2], const int control[2])
{
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	int commands = fcntl(control[0], F_DUPFD, 3), acks = fcntl(control[1], F_DUPFD, 3);
	sigset_t none;
	char *argv[] = {
		(char *)options->perf,
		"record",
		"--output=-",
		xasprintf("--pid=%d", target),
		xasprintf("--freq=%u", options->frequency),
		options->frame_pointers ? "--call-graph=fp"
					: xasprintf("--call-graph=dwarf,%u", options->stack_size),
		xasprintf("--mmap-pages=%zuK", ring >> 10),
		xasprintf("--control=fd:%d,%d", commands, acks),
		"--user-callchains", // the kernel's are not used, and may need privileges
		"--delay=-1",
		"--clockid=monotonic",
		"--timestamp",
		"--no-buildid",
		"--no-buildid-cache",
		"--no-buildid-mmap",
		"--no-bpf-event",
		NULL,
		NULL,
		NULL,
	};
	char **more = argv + ARRAY_SIZE(argv) - 3;

	// Left alone, perf counts cycles, and takes the software clock where it cannot.
	if (options->software_clock)
		*more++ = "--event=cpu-clock";
	if (options->user_only)
		*more = "--all-user";
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setpgid(0, 0);
	setpriority(PRIO_PROCESS, 0, -10); // if it may, so that a busy machine loses no samples
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setenv("PERF_CONFIG", "/dev/null", true);
	setenv("LC_ALL", "C", true);
	dup2(streams[0], STDOUT_FILENO);
	dup2(streams[1], STDERR_FILENO);
	if (null >= 0)
		dup2(null, STDIN_FILENO);
	execv(argv[0], argv);
	perror(argv[0]);
	_exit(127);
}

static bool ask(struct perf_process *perf, const char *verb, const char *event)
{
	struct pollfd acks = {perf->acks, POLLIN, 0};
	char ack[16];

	if (perf->is_deaf)
		return false;
	perf->is_deaf = dprintf(perf->commands, "%s%s%s\n", verb, *event ? " " : "", event) < 0 ||
			TEMP_FAILURE_RETRY(poll(&acks, 1, ANSWER_TIMEOUT_MS)) <= 0 ||
			read(perf->acks, ack, sizeof(ack)) <= 0;
	if (perf->is_deaf && perf->pid && !poll(&acks, 1, 0)) {
		dprintf(perf->log, "it did not answer within a minute\n");
		kill(perf->pid, SIGKILL);
	}
	return !perf->is_deaf;
}

static void read_log(const struct perf_process *perf, off_t offset, char text[static LOG_SIZE])
{
	ssize_t size = pread(perf->log, text, LOG_SIZE - 1, offset);

	text[MAX(size, 0)] = '\0';
}

// A bare `disable` would also stop the dummy event that reports forks and mappings, so the others
// are switched by name. Which they are depends on the machine and on what perf was permitted.
static bool learn_samplers(struct perf_process *perf)
{
	off_t offset = lseek(perf->log, 0, SEEK_END);
	char names[LOG_SIZE];

	if (!ask(perf, "evlist", ""))
		return false;
	read_log(perf, offset, names);
	for (char *rest = names, *name; (name = strsep(&rest, "\n"));)
		if (*name && !strchr(name, ' ') && !strstr(name, "dummy")) {
			log_debug("perf samples %s", name);
			vec_push(&perf->samplers, xstrdup(name));
		}
	return perf->samplers.count > 0;
}

static bool try_start(struct perf_process *perf, const struct cpu_options *options, pid_t target,
		      int output, size_t ring)
{
	int commands[2] = {-1, -1}, acks[2] = {-1, -1};

	*perf = (struct perf_process){.pid = -1, .log = memfd_create("perf-log", MFD_CLOEXEC)};
	if (perf->log >= 0 && !pipe2(commands, O_CLOEXEC) && !pipe2(acks, O_CLOEXEC))
		perf->pid = fork();
	if (!perf->pid)
		become_perf(options, target, ring, (int[]){output, perf->log},
			    (int[]){commands[0], acks[1]});
	if (perf->pid < 0) {
		dprintf(perf->log, "%m\n");
		perf->pid = 0;
	}
	cleanup_close(&commands[0]);
	cleanup_close(&acks[1]);
	perf->commands = commands[1];
	perf->acks = acks[0];
	return ask(perf, "enable", "") && learn_samplers(perf);
}

static void end(struct perf_process *perf, char log[static LOG_SIZE])
{
	if (perf->pid) {
		ask(perf, "stop", ""); // if it does not answer, it is ending already
		waitpid(TAKE(perf->pid, 0), &perf->wait_status, 0);
	}
	read_log(perf, 0, log);
	cleanup_close(&perf->commands);
	cleanup_close(&perf->acks);
	cleanup_close(&perf->log);
	vec_for_each (name, &perf->samplers)
		free(*name);
	vec_free(&perf->samplers);
}

// The start of what perf said, on one line and without its notes on our commands.
static const char *complaint(char *log)
{
	char *out = log;

	for (char *rest = log, *line; (line = strsep(&rest, "\n")) && out - log < 200;) {
		size_t size = strlen(line);

		if (!strchr(line, ' ') || !strncmp(line, "Event", 5) || *line == '[')
			continue;
		memmove(out, line, size);
		out += size;
		*out++ = ' ';
	}
	if (out == log)
		return "it gave no reason";
	out[-1] = '\0';
	return log;
}

static void report_refusal(char *log)
{
	long paranoid = kernel_setting(PARANOID, 0);

	if (strstr(log, "mapping pages"))
		log_error("perf may not lock memory for its buffers; raise `ulimit -l`, or run "
			  "`sudo sysctl kernel.perf_event_mlock_kb=65536`");
	else if (!strstr(log, PARANOID) && !strcasestr(log, "permi"))
		log_error("perf did not start: %s; check that `perf record true` works",
			  complaint(log));
	else if (paranoid > 2 && geteuid())
		log_error("perf is not permitted, since kernel." PARANOID
			  " is %ld; run `sudo sysctl "
			  "kernel." PARANOID "=2`, or run memtrack with sudo",
			  paranoid);
	else
		log_error("perf is not permitted; %sgive a container `--cap-add PERFMON`, or run "
			  "`sudo sysctl kernel." PARANOID "=%ld`",
			  geteuid() ? "run memtrack with sudo, " : "",
			  MAX(MIN(paranoid - 1, 2), -1));
}

bool perf_process_start(struct perf_process *perf, const struct cpu_options *options, pid_t target,
			int output)
{
	// Root may lack the right to lock memory, and other runs may have used up a user's share.
	const size_t rings[] = {ring_size(options, geteuid()), ring_size(options, true),
				SMALLEST_RING};
	long max_rate = kernel_setting(MAX_RATE, options->frequency);
	char log[LOG_SIZE];

	if (options->frequency > max_rate) {
		log_error("the kernel allows at most %ld samples a second; lower --freq, or run "
			  "`sudo sysctl kernel." MAX_RATE "=%u`",
			  max_rate, options->frequency);
		return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(rings); i++) {
		if (i && rings[i] == rings[i - 1])
			continue;
		if (ftruncate(output, 0) || lseek(output, 0, SEEK_SET)) {
			log_error("cannot empty perf's output: %m; choose another --perf-data");
			return false;
		}
		if (try_start(perf, options, target, output, rings[i])) {
			perf_process_sample(perf, false);
			return true;
		}
		end(perf, log);
		if (!strstr(log, "mapping pages") && !strstr(log, "mmap"))
			break;
	}
	report_refusal(log);
	return false;
}

void perf_process_sample(struct perf_process *perf, bool on)
{
	vec_for_each (name, &perf->samplers)
		ask(perf, on ? "enable" : "disable", *name);
}

// perf empties its rings between any two commands.
void perf_process_flush(struct perf_process *perf)
{
	if (ask(perf, "ping", ""))
		ask(perf, "ping", "");
}

bool perf_process_stop(struct perf_process *perf)
{
	char log[LOG_SIZE];

	end(perf, log);
	if (WIFSIGNALED(perf->wait_status))
		log_error("perf was ended by signal %d, so the profile stops there; record again",
			  WTERMSIG(perf->wait_status));
	else if (perf->wait_status)
		log_error("perf failed, so the profile stops there: %s", complaint(log));
	return !perf->wait_status;
}
