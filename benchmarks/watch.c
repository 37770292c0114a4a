// usage: watch RESULT.json PREFIX COMMAND...
//
// Runs COMMAND and measures what hyperfine cannot: the peak memory of a tool's own processes
// (those whose program's name starts with PREFIX) apart from the program that it records, and how
// long processes go on after COMMAND has returned.
#include "util/base.h"
#include "util/log.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
	SAMPLE_INTERVAL_US = 2000,
};

static FILE *open_proc(long pid, const char *name)
{
	AUTO_FREE char *path = xasprintf("/proc/%ld/%s", pid, name);

	return fopen(path, "re");
}

static bool read_field(const char *line, const char *name, uint64_t *value)
{
	if (strncmp(line, name, strlen(name)) != 0)
		return false;
	*value = strtoull(line + strlen(name), NULL, 10);
	return true;
}

static void glob_proc(long pid, const char *pattern, glob_t *found)
{
	AUTO_FREE char *path = xasprintf("/proc/%ld/%s", pid, pattern);

	glob(path, GLOB_NOSORT, NULL, found);
}

// What the kernel holds for a process's BPF maps. Before Linux 6.4, memlock leaves a ring out.
static uint64_t map_bytes(long pid)
{
	CLEANUP(globfree) glob_t files = {0};
	uint64_t total = 0;
	char line[256];

	glob_proc(pid, "fdinfo/*", &files);
	for (size_t i = 0; i < files.gl_pathc; i++) {
		AUTO_FCLOSE FILE *file = fopen(files.gl_pathv[i], "re");
		uint64_t type = 0, entries = 0, locked = 0;

		while (file && fgets(line, sizeof(line), file)) {
			read_field(line, "map_type:", &type);
			read_field(line, "max_entries:", &entries);
			read_field(line, "memlock:", &locked);
		}
		if (type)
			total += type == BPF_MAP_TYPE_RINGBUF ? MAX(entries, locked) : locked;
	}
	return total;
}

// Peak resident memory, less the mappings of BPF maps: a ring is mapped twice, so RSS doubles it.
static uint64_t resident_bytes(long pid)
{
	AUTO_FCLOSE FILE *status = open_proc(pid, "status");
	AUTO_FCLOSE FILE *smaps = open_proc(pid, "smaps");
	uint64_t peak_kib = 0, now_kib = 0, mapped_kib = 0, kib;
	bool in_map = false;
	char line[512];

	while (smaps && fgets(line, sizeof(line), smaps)) {
		if (strstr(line, "anon_inode:bpf-map")) {
			in_map = true;
		} else if (read_field(line, "Rss:", &kib)) {
			mapped_kib += in_map ? kib : 0;
			in_map = false;
		}
	}
	while (status && fgets(line, sizeof(line), status)) {
		read_field(line, "VmHWM:", &peak_kib);
		read_field(line, "VmRSS:", &now_kib);
	}
	// The peak may date from while a ring was mapped, so it only holds while one still is.
	if (!mapped_kib)
		peak_kib = now_kib;
	return (peak_kib - MIN(peak_kib, mapped_kib)) * 1024;
}

static bool runs_program(long pid, const char *prefix)
{
	AUTO_FREE char *link = xasprintf("/proc/%ld/exe", pid);
	char path[PATH_MAX] = "";

	return readlink(link, path, sizeof(path) - 1) > 0 &&
	       strncmp(basename(path), prefix, strlen(prefix)) == 0;
}

struct usage {
	uint64_t resident, maps;
};

static void add_descendants(long pid, const char *prefix, struct usage *usage)
{
	CLEANUP(globfree) glob_t lists = {0};

	glob_proc(pid, "task/*/children", &lists);
	for (size_t i = 0; i < lists.gl_pathc; i++) {
		AUTO_FCLOSE FILE *file = fopen(lists.gl_pathv[i], "re");
		char word[32];

		while (file && fscanf(file, "%31s", word) == 1) {
			long child = strtol(word, NULL, 10);

			if (runs_program(child, prefix)) {
				uint64_t maps = map_bytes(child);

				usage->resident += resident_bytes(child);
				// A forked helper holds the same maps.
				usage->maps = MAX(usage->maps, maps);
			}
			add_descendants(child, prefix, usage);
		}
	}
}

int main(int argc, char **argv)
{
	if (argc < 4) {
		log_error("usage: watch RESULT.json PREFIX COMMAND...");
		return 2;
	}
	const char *prefix = argv[2];
	uint64_t ended = 0, peak = 0;
	struct rusage used = {0};
	int result = 1;

	prctl(PR_SET_CHILD_SUBREAPER, 1);
	pid_t command = fork();
	if (command == 0) {
		execvp(argv[3], argv + 3);
		log_error("cannot run %s: %s", argv[3], strerror(errno));
		_exit(127);
	}
	for (;;) {
		struct rusage last;
		int status;
		pid_t pid = wait4(-1, &status, *prefix && !ended ? WNOHANG : 0, &last);

		if (pid < 0)
			break;
		if (pid == command) {
			ended = monotonic_ns();
			used = last;
			result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
		} else if (pid == 0) {
			struct usage usage = {0};

			add_descendants(getpid(), prefix, &usage);
			peak = MAX(peak, usage.resident + usage.maps);
			usleep(SAMPLE_INTERVAL_US);
		}
	}

	uint64_t settled = monotonic_ns();
	AUTO_FCLOSE FILE *out = fopen(argv[1], "we");
	if (!out) {
		log_error("cannot write %s: %s", argv[1], strerror(errno));
		return 2;
	}
	fprintf(out,
		"{\"ended_us\":%" PRIu64 ",\"settled_us\":%" PRIu64 ",\"tool_bytes\":%" PRIu64
		",\"max_rss_bytes\":%ld}\n",
		ended / 1000, settled / 1000, peak, used.ru_maxrss * 1024);
	return result;
}
