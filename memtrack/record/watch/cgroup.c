#include "record/watch/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "record/memory_group.h"
#include "util/log.h"

// Where names are looked up: version 2, and then the usual places on a machine with version 1.
static const char *const hierarchies[] = {CGROUPS, CGROUPS "/unified", CGROUPS "/systemd",
					  CGROUPS "/memory"};

static bool is_cgroup(const char *folder)
{
	AUTO_FREE char *list = xasprintf("%s/cgroup.procs", folder);
	struct statfs status;

	return !statfs(list, &status) &&
	       (status.f_type == CGROUP2_SUPER_MAGIC || status.f_type == CGROUP_SUPER_MAGIC);
}

// A container sees its own cgroup as the root. One cgroup that is mounted elsewhere is no root.
static bool is_root(const char *folder)
{
	AUTO_FREE char *parent = xasprintf("%s/..", folder);
	AUTO_FREE char *type = xasprintf("%s/cgroup.type", folder);

	return !is_cgroup(parent) && (!strcmp(folder, CGROUPS) || access(type, F_OK));
}

static char *refuse_root(const char *name)
{
	log_error(
		"%s is the root cgroup, which has every process; name one service's cgroup or unit",
		name);
	return NULL;
}

char *cgroup_find(const char *typed)
{
	const char *name = strncmp(typed, "0::", 3) ? typed : typed + 3;
	AUTO_FREE char *folder = realpath(name, NULL);

	if (folder && !strcmp(folder, CGROUPS))
		return refuse_root(typed);
	for (size_t i = 0; i < ARRAY_SIZE(hierarchies) && !(folder && is_cgroup(folder)); i++) {
		AUTO_FREE char *path = xasprintf("%s/%s", hierarchies[i], name);

		free(TAKE(folder, realpath(path, NULL)));
	}
	if (!folder || !is_cgroup(folder)) {
		log_error("there is no cgroup %s; name a folder under " CGROUPS
			  ", as `cat /proc/PID/cgroup` shows it",
			  typed);
		return NULL;
	}
	return is_root(folder) ? refuse_root(typed) : TAKE_PTR(folder);
}

// Its output after a newline, or NULL with errno set. The caller frees it.
static char *ask_systemd(const char *unit, int *status)
{
	char *argv[] = {"systemctl", "show",       "--property=Id,LoadState,ControlGroup,Slice",
			"--",        (char *)unit, NULL};
	posix_spawn_file_actions_t actions;
	char text[8192] = "\n";
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	signal(SIGCHLD, SIG_DFL); // if it came ignored, there would be nothing to wait for
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);

	int error = posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	for (ssize_t got = 1, size = 1; got > 0; size += MAX(got, 0))
		got = read(ends[0], text + size, sizeof(text) - 1 - (size_t)size);
	close(ends[0]);
	if (!error)
		waitpid(pid, status, 0);
	errno = error;
	return error ? NULL : xstrdup(text);
}

static char *property(const char *answer, const char *name)
{
	AUTO_FREE char *label = xasprintf("\n%s=", name);
	const char *at = strstr(answer, label);

	at = at ? at + strlen(label) : "";
	return xasprintf("%.*s", (int)strcspn(at, "\n"), at);
}

// The slice a-b.slice lies in a.slice.
static char *future_cgroup(const char *slice, const char *unit)
{
	char *path = xstrdup("");

	for (const char *at = slice; *at && strcmp(slice, "-.slice") != 0; at++)
		if (*at == '-' || !strcmp(at, ".slice"))
			free(TAKE(path,
				  xasprintf("%s/%.*s.slice", path, (int)(at - slice), slice)));
	free(TAKE(path, xasprintf("%s/%s", path, unit)));
	return path;
}

static char *folder_of_loaded_unit(const char *name, const char *answer)
{
	AUTO_FREE char *id = property(answer, "Id"), *slice = property(answer, "Slice");
	AUTO_FREE char *path = property(answer, "ControlGroup");

	if (!strcmp(path, "/") || !strcmp(id, "-.slice"))
		return refuse_root(name);
	if (!*path && !*slice) {
		log_error("the unit %s has no processes of its own; name a service, a scope or a "
			  "slice",
			  id);
		return NULL;
	}
	if (!*path)
		free(TAKE(path, future_cgroup(slice, id)));
	for (size_t i = 0; i < ARRAY_SIZE(hierarchies); i++)
		if (is_cgroup(hierarchies[i]))
			return xasprintf("%s%s", hierarchies[i], path);
	log_error("no cgroups are mounted at " CGROUPS "; mount them, or use --pid");
	return NULL;
}

char *cgroup_of_unit(const char *name)
{
	if (name[strcspn(name, "*?[")]) {
		log_error("--unit is '%s'; name one unit, or a slice that holds several", name);
		return NULL;
	}

	// systemctl would take a number for a job.
	AUTO_FREE char *unit = xasprintf("%s%s", name, strchr(name, '.') ? "" : ".service");
	int status = 0;
	AUTO_FREE char *answer = ask_systemd(unit, &status);
	AUTO_FREE char *state = property(answer ?: "", "LoadState");

	if (!answer)
		log_error("cannot run systemctl to find the unit %s: %m; without systemd, use "
			  "--cgroup or --pid",
			  name);
	else if (status)
		log_error(
			"systemctl cannot find the unit %s (%.*s); check its name, or use --cgroup",
			name, (int)strcspn(answer + 1, "\n"), answer + 1);
	else if (strcmp(state, "loaded") != 0)
		log_error("there is no unit %s (systemd says: %s); `systemctl list-units --all` "
			  "names them",
			  name, state);
	else
		return folder_of_loaded_unit(name, answer);
	return NULL;
}

void cgroup_list(const char *folder, tid_list *pids)
{
	VEC(char *) folders = {0};

	pids->count = 0;
	vec_push(&folders, xstrdup(folder));
	while (folders.count) {
		AUTO_FREE char *path = folders.items[--folders.count];
		AUTO_FREE char *list_path = xasprintf("%s/cgroup.procs", path);
		AUTO_FCLOSE FILE *list = fopen(list_path, "re");
		struct stat status;
		// Only a folder with others in it has more than two links.
		DIR *entries = !stat(path, &status) && status.st_nlink > 2 ? opendir(path) : NULL;

		// A process of a pid namespace that memtrack cannot see is listed as 0.
		for (char line[32]; list && fgets(line, sizeof(line), list);)
			if (strtol(line, NULL, 10) > 0)
				vec_push(pids, (pid_t)strtol(line, NULL, 10));
		for (const struct dirent *entry; entries && (entry = readdir(entries));)
			if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
			    strcmp(entry->d_name, "..") != 0)
				vec_push(&folders, xasprintf("%s/%s", path, entry->d_name));
		if (entries)
			closedir(entries);
	}
	vec_free(&folders);
}
