// Keeps this library in the programs that a process starts, even with a cleared environment.
// Nothing here allocates: it may run in a child of vfork.
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/library/lifecycle.h"
#include "preload/library/loaded.h"

#define PRELOAD "LD_PRELOAD="

static const char *own_path;
static struct {
	__typeof__(execve) *execve, *execvpe;
	__typeof__(posix_spawn) *posix_spawn, *posix_spawnp;
} next;

void exec_prepare(void)
{
	if (own_path)
		return;
	next.execve = NEXT(execve);
	next.execvpe = NEXT(execvpe);
	next.posix_spawn = NEXT(posix_spawn);
	next.posix_spawnp = NEXT(posix_spawnp);
	own_path = loaded_own_path();
}

static bool has_name(const char *entry, const char *name)
{
	return !strncmp(entry, name, strlen(name));
}

struct survey {
	size_t count;
	const char *preloads; // the variable's value, or ""
	bool has_library, has_socket, needs_change;
};

static struct survey survey_environment(char *const *environment)
{
	struct survey survey = {.preloads = ""};

	exec_prepare();
	for (; environment && environment[survey.count]; survey.count++) {
		const char *entry = environment[survey.count];

		if (has_name(entry, PRELOAD))
			survey.preloads = entry + strlen(PRELOAD);
		survey.has_socket |= has_name(entry, SOCKET_VARIABLE "=");
	}
	survey.has_library = !strncmp(survey.preloads, own_path, strlen(own_path));
	// The filter is inherited, so the new program must not look for the recorder.
	if (is_sandboxed) {
		survey.needs_change = survey.has_library = true;
		return survey;
	}
	// After a chroot the library may be out of reach, and the loader would complain.
	survey.needs_change = (!survey.has_library || !survey.has_socket) &&
			      LOAD(session->state) != SESSION_OFF && session_variable() &&
			      !SYSTEM(SYS_faccessat, AT_FDCWD, own_path, R_OK);
	return survey;
}

static size_t room_needed(const struct survey *survey)
{
	return (survey->count + 3) * sizeof(char *) + sizeof(PRELOAD) + strlen(own_path) + 1 +
	       strlen(survey->preloads);
}

static char **add_ourselves(char *const *environment, const struct survey *survey, char **entries)
{
	size_t count = 0;

	for (size_t i = 0; i < survey->count; i++)
		if ((survey->has_library || !has_name(environment[i], PRELOAD)) &&
		    !(is_sandboxed && has_name(environment[i], SOCKET_VARIABLE "=")))
			entries[count++] = environment[i];
	if (!survey->has_socket && !is_sandboxed)
		entries[count++] = (char *)session_variable();
	if (!survey->has_library) {
		entries[count] = (char *)(entries + survey->count + 3);

		char *end = stpcpy(stpcpy(entries[count++], PRELOAD), own_path);

		stpcpy(stpcpy(end, *survey->preloads ? ":" : ""), survey->preloads);
	}
	entries[count] = NULL;
	return entries;
}

// A macro, since the result lives on its user's stack.
#define WITH_OURSELVES(environment)                                                                \
	({                                                                                         \
		struct survey survey_ = survey_environment(environment);                           \
		survey_.needs_change                                                               \
			? add_ourselves(environment, &survey_, alloca(room_needed(&survey_)))      \
			: (char **)(environment);                                                  \
	})

static int execute(bool search, const char *file, char *const *arguments, char *const *environment)
{
	char **changed = WITH_OURSELVES(environment);

	announce_exec(arguments);
	(search ? next.execvpe : next.execve)(file, arguments, changed);
	announce_failed_exec();
	return -1;
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
	return execute(false, path, argv, envp);
}

EXPORTED int execv(const char *path, char *const argv[])
{
	return execute(false, path, argv, environ);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
	return execute(true, file, argv, environ);
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const envp[])
{
	return execute(true, file, argv, envp);
}

EXPORTED int execveat(int fd, const char *path, char *const argv[], char *const envp[], int flags)
{
	char **changed = WITH_OURSELVES(envp);

	announce_exec(argv);
	errno = (int)-SYSTEM(SYS_execveat, fd, path, argv, changed, flags);
	announce_failed_exec();
	return -1;
}

EXPORTED int fexecve(int fd, char *const argv[], char *const envp[])
{
	return execveat(fd, "", argv, envp, AT_EMPTY_PATH);
}

static int execute_list(bool search, bool has_environment, const char *file, const char *first,
			va_list rest)
{
	size_t count = 1;
	va_list counted;

	va_copy(counted, rest);
	for (const char *word = first; word; word = va_arg(counted, const char *))
		count++;
	va_end(counted);

	const char *arguments[count];

	arguments[0] = first;
	for (size_t i = 1; i < count; i++)
		arguments[i] = va_arg(rest, const char *);
	return execute(search, file, (char *const *)arguments,
		       has_environment ? va_arg(rest, char *const *) : environ);
}

#define DEFINE_EXEC_LIST(name, file, search, has_environment)                                      \
	EXPORTED int name(const char *file, const char *arg, ...)                                  \
	{                                                                                          \
		va_list rest;                                                                      \
		va_start(rest, arg);                                                               \
		int result = execute_list(search, has_environment, file, arg, rest);               \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}

DEFINE_EXEC_LIST(execl, path, false, false)
DEFINE_EXEC_LIST(execlp, file, true, false)
DEFINE_EXEC_LIST(execle, path, false, true)

#define DEFINE_SPAWN(name, file)                                                                   \
	EXPORTED int name(pid_t *pid, const char *file,                                            \
			  const posix_spawn_file_actions_t *file_actions,                          \
			  const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])  \
	{                                                                                          \
		char **changed = WITH_OURSELVES(envp);                                             \
		uint64_t time_ns = clock_ordered_ns();                                             \
		pid_t own_slot, *child = pid ?: &own_slot;                                         \
		int error = next.name(child, file, file_actions, attrp, argv, changed);            \
		if (!error)                                                                        \
			announce_child(*child, argv, time_ns);                                     \
		return error;                                                                      \
	}

DEFINE_SPAWN(posix_spawn, path)
DEFINE_SPAWN(posix_spawnp, file)

// These start a shell without calling any of the above, and take its environment from `environ`.
#define WITH_ENVIRON_CHANGED(call)                                                                 \
	({                                                                                         \
		char **before_ = environ, **changed_ = WITH_OURSELVES(before_);                    \
		if (changed_ != before_)                                                           \
			environ = changed_;                                                        \
		__auto_type result_ = (call);                                                      \
		if (changed_ != before_ && environ == changed_)                                    \
			environ = before_;                                                         \
		result_;                                                                           \
	})

EXPORTED int system(const char *command)
{
	return WITH_ENVIRON_CHANGED(NEXT(system)(command));
}

EXPORTED FILE *popen(const char *command, const char *modes)
{
	return WITH_ENVIRON_CHANGED(NEXT(popen)(command, modes));
}
