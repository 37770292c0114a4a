// usage: floor [--copy-stack] COMMAND...
//
// Runs COMMAND under three empty probes, on entering and leaving glibc's malloc and on entering
// free, each on an instruction that the kernel emulates. With --copy-stack, each malloc of the main
// thread also copies the live stack to a ring, which is read and thrown away.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "floor.skel.h"
#include "sources/uprobes/features.h"
#include "sources/uprobes/links.h"
#include "sources/uprobes/placement/plan.h"
#include "util/log.h"

static void __attribute__((noreturn)) fail(const char *what)
{
	log_error("%s: %s", what, strerror(errno));
	exit(log_failure_status);
}

// The workloads use the same libc as this program. `offsets` is malloc's and then free's.
static const char *place_probes(uint64_t offsets[2])
{
	const char *const symbols[] = {"malloc", "free"};
	struct probe_plan plan = {0};
	Dl_info libc;

	if (!dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &libc))
		fail("cannot find glibc");
	struct elf_file *file = elf_file_open(open(libc.dli_fname, O_RDONLY | O_CLOEXEC));
	if (!file)
		fail(libc.dli_fname);
	struct module *module = module_new(file, &(struct viewpoint){-1}, libc.dli_fname,
					   &(struct debug_search){0});

	probe_plan_make(&plan, module, STYLE_FEW_PROBES);
	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		vec_for_each (probe, &plan.probes)
			if (probe->purpose == PROBE_ENTRY_POINT &&
			    probe->entry_point == entry_point_find(symbols[i]))
				offsets[i] = probe->offset;
		if (!offsets[i])
			fail(symbols[i]);
	}
	probe_plan_free(&plan);
	module_free(module);
	return libc.dli_fname;
}

static pid_t start_stopped(char **command)
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execvp(command[0], command);
		fail(command[0]);
	}
	if (pid < 0 || waitpid(pid, &status, 0) != pid || !WIFSTOPPED(status))
		exit(log_failure_status);
	ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_EXITKILL);
	return pid;
}

// The stack pointer at exec, which is the 28th field of /proc/PID/stat.
static uint64_t stack_top_of(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/stat", pid);
	AUTO_FCLOSE FILE *file = fopen(path, "re");
	char line[1024];
	const char *at = file && fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;

	for (int field = 2; at && field < 28; field++)
		at = strchr(at + 1, ' ');
	if (!at)
		fail(path);
	return strtoull(at, NULL, 10);
}

static int discard(void *context MAYBE_UNUSED, void *record MAYBE_UNUSED, size_t size MAYBE_UNUSED)
{
	return 0;
}

static int drain_until_exit(const struct floor *programs, pid_t pid)
{
	struct ring_buffer *ring =
		ring_buffer__new(bpf_map__fd(programs->maps.ring), discard, NULL, NULL);
	int status = 0;

	if (!ring)
		fail("cannot map the ring");
	while (waitpid(pid, &status, WNOHANG) == 0) {
		ring_buffer__consume(ring);
		usleep(500);
	}
	ring_buffer__free(ring);
	// A few drops only make the floor lower, which is no favour to what is compared with it.
	if (programs->bss->dropped * 20 >= programs->bss->copied) {
		log_error("%llu stacks were copied and %llu dropped; use a quieter machine",
			  programs->bss->copied, programs->bss->dropped);
		exit(log_failure_status);
	}
	return status;
}

// Closing a link is slow, and no part of a probe's cost, so a child holds them past our exit.
static void leave_links_to_child(void)
{
	int ends[2];
	char byte;

	if (pipe(ends) == 0 && fork() == 0) {
		close(ends[1]);
		close(STDOUT_FILENO);
		close(STDERR_FILENO);
		bool ended = read(ends[0], &byte, 1) == 0;

		usleep(10000);
		_exit(!ended);
	}
}

int main(int argc, char **argv)
{
	bool copies = argc > 1 && strcmp(argv[1], "--copy-stack") == 0;
	bool multi = features_choose_multi(0);
	uint64_t offsets[2] = {0};
	fd_list links = {0};
	int status;

	if (argc < 2 + copies) {
		log_error("usage: floor [--copy-stack] COMMAND...");
		return 2;
	}
	const char *libc = place_probes(offsets);
	struct floor *programs = floor__open();
	if (!programs)
		fail("cannot open the probes");
	struct bpf_program *on_entry = programs->progs.do_nothing;
	struct bpf_program *on_return = copies ? programs->progs.copy_stack : on_entry;

	if (multi) {
		bpf_program__set_expected_attach_type(on_entry, ATTACH_UPROBE_MULTI);
		bpf_program__set_expected_attach_type(on_return, ATTACH_UPROBE_MULTI);
	}
	if (floor__load(programs))
		fail("cannot load the probes");

	pid_t pid = start_stopped(argv + 1 + copies);
	const struct link_request requests[] = {
		{bpf_program__fd(on_entry), libc, offsets, 2, .pid = pid},
		{bpf_program__fd(on_return), libc, offsets, 1, .on_return = true, .pid = pid},
	};
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		if ((errno = -links_attach(&requests[i], multi, &links)))
			fail("cannot attach the probes");
	programs->bss->stack_top = stack_top_of(pid);
	ptrace(PTRACE_DETACH, pid, 0, 0);

	if (copies)
		status = drain_until_exit(programs, pid);
	else
		waitpid(pid, &status, 0);
	leave_links_to_child();
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
