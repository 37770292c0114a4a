#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/flags.h"
#include "sources/cpu/perf_install.h"
#include "util/log.h"

static const char help[] =
	"usage: memtrack setup [OPTION]...\n\n"
	"Lets the members of one group record through BPF without sudo, by putting file\n"
	"capabilities on this program, and offers to install perf for `memtrack cpu`.\n\n"
	"  --group GROUP   a name or number (default: memtrack)\n"
	"  --undo          take the capabilities off again\n"
	"  --no-perf       leave perf alone\n"
	"  --only-perf     only offer to install perf\n"
	"  -y, --yes       install perf without asking\n\n"
	"Examples:\n"
	"  sudo groupadd --system memtrack && sudo usermod -aG memtrack \"$USER\"\n"
	"  sudo memtrack setup\n"
	"  sudo memtrack setup --undo\n";

enum {
	NOBODY = 65534
};

#define READS_MEMORY "These can read the memory of the kernel and of every process."
#define NEARLY_ROOT                                                                                \
	"This kernel accepts nothing less, and CAP_SYS_ADMIN is nearly all of root's power."

// The fewest first. Some kernels allow perf-event uprobes only with CAP_SYS_ADMIN, and before 5.11
// maps count against the limit on locked memory, which CAP_SYS_RESOURCE lifts.
static const struct grant {
	const char *capabilities, *meaning;
} grants[] = {
	{"cap_bpf,cap_perfmon=ep", READS_MEMORY},
	{"cap_bpf,cap_perfmon,cap_sys_resource=ep", READS_MEMORY},
	{"cap_sys_admin=ep", NEARLY_ROOT},
	{"cap_sys_admin,cap_sys_resource=ep", NEARLY_ROOT},
};

static bool find_group(const char *name, gid_t *gid)
{
	char *end;

	*gid = (gid_t)strtoul(name, &end, 10);
	if (end != name && !*end)
		return true;
#ifdef MEMTRACK_STATIC
	AUTO_FCLOSE FILE *file = fopen("/etc/group", "re");
	const struct group *group = NULL;

	while (file && (group = fgetgrent(file)) && strcmp(group->gr_name, name) != 0) {
	}
#else
	const struct group *group = getgrnam(name);
#endif
	if (group)
		*gid = group->gr_gid;
	return group != NULL;
}

static bool set_capabilities(int program, const char *text)
{
	cap_t capabilities = text ? cap_from_text(text) : NULL;
	bool worked = (capabilities || !text) && !cap_set_fd(program, capabilities);

	cap_free(capabilities);
	return worked || (!text && errno == ENODATA);
}

// Only a real recording, by an ordinary member of the group, shows what is enough.
static bool member_can_record(int program, gid_t gid)
{
	char *arguments[] = {"memtrack", "record", "--engine=bpf", "-o/dev/null", "--",
			     "true",     NULL};
	int status = -1;
	pid_t child = fork();

	if (!child) {
		if (freopen("/dev/null", "w", stderr) && !chdir("/") && !setgroups(1, &gid) &&
		    !setgid(NOBODY) && !setuid(NOBODY))
			fexecve(program, arguments, (char *[]){"PATH=/usr/bin:/bin", NULL});
		_exit(EXIT_FAILURE);
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static bool undo(int program, const char *path)
{
	if (!set_capabilities(program, NULL) || fchown(program, 0, 0)) {
		log_error("cannot change %s: %m; run this with sudo, on a writable file system",
			  path);
		return false;
	}
	printf("%s has no capabilities now. Recording through BPF needs sudo.\n", path);
	return true;
}

static bool grant_to_group(int program, const char *path, const char *group)
{
	struct stat before;
	gid_t gid;

	if (!find_group(group, &gid) || !gid) {
		log_error("there is no group '%s', other than root's; make one with `sudo groupadd "
			  "--system memtrack`, or name one with --group",
			  group);
		return false;
	}
	// Whoever owns the file could change its group, and so who may use the capabilities.
	if (fstat(program, &before) || fchown(program, 0, gid) || fchmod(program, 0755)) {
		log_error("cannot change %s: %m; run this with sudo, on a writable file system",
			  path);
		return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(grants); i++) {
		if (!set_capabilities(program, grants[i].capabilities) ||
		    !member_can_record(program, gid))
			continue;
		printf("%s now has %s.\n%s\n"
		       "memtrack keeps them only for members of the group %s, and uses them only "
		       "on\n"
		       "processes that the member could debug anyway. A flaw in memtrack would "
		       "hand them to\n"
		       "the member, so add only people whom you would trust with root.\n"
		       "Replacing the file takes them off, and so does `sudo memtrack setup "
		       "--undo`.\n",
		       path, grants[i].capabilities, grants[i].meaning, group);
		return true;
	}
	if (!set_capabilities(program, NULL) || fchown(program, before.st_uid, before.st_gid) ||
	    fchmod(program, before.st_mode & 0777))
		log_warning("cannot put %s back as it was: %m; run `sudo memtrack setup --undo`",
			    path);
	log_error("no file capabilities let an ordinary user record here; check `sudo memtrack "
		  "doctor`, and that %s is not on a nosuid mount",
		  path);
	return false;
}

int setup_command(int argc, char **argv)
{
	const char *group = "memtrack";
	bool undoes = false, no_perf = false, only_perf = false, yes = false;
	const struct flag flags[] = {
		{"group", .text = &group},       {"undo", .is_set = &undoes},
		{"no-perf", .is_set = &no_perf}, {"only-perf", .is_set = &only_perf},
		{"yes", 'y', .is_set = &yes},    {0},
	};
	int status;

	if (!flags_parse(argc, argv, flags, (struct usage){help, 0}, &status))
		return status;
	if (only_perf)
		return perf_offer_install(yes) ? EXIT_SUCCESS : EXIT_BAD_INPUT;

	AUTO_FREE char *path = realpath("/proc/self/exe", NULL);
	AUTO_CLOSE int program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

	if (geteuid() || !path || program < 0) {
		log_error("only root can change capabilities; run `sudo memtrack setup`, or add "
			  "--only-perf");
		return EXIT_BAD_INPUT;
	}
	if (undoes)
		return undo(program, path) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
	if (!no_perf)
		perf_offer_install(yes);
	return grant_to_group(program, path, group) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}
