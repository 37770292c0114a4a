// Every way of starting a program ends in execve, system() and posix_spawn() included, so only its
// arguments are changed, and never `environ`. This may run in a child of vfork, on a small stack.
//
// execveat and fexecve are followed only through libc.
#include "sources/preload/library/exec.h"

#include <alloca.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sources/preload/library/announce.h"
#include "sources/preload/library/delivery.h"
#include "sources/preload/library/fatal_signals.h"
#include "sources/preload/library/hello.h"
#include "sources/preload/library/session.h"
#include "sources/preload/obstacle.h"

#define PRELOAD PRELOAD_VARIABLE "="
#define SOCKET SOCKET_VARIABLE "="

enum {
	MOST_STACK = 2048
};

struct call {
	int folder;
	const char *path; // "" if `folder` is the program itself
	char *const *arguments;
	uint64_t *environment; // the register that holds it
};

struct survey {
	size_t count;
	const char *preloads; // the variable's value, or ""
	bool has_library, has_socket;
};

static struct call read_call(struct caller *caller)
{
	enum hook_kind kind = caller->hook->kind;
	uint64_t *words = caller->registers + (kind == HOOK_SYSCALL);

	if (kind == HOOK_FEXECVE)
		return (struct call){(int)words[0], "", (char *const *)words[1], &words[2]};
	if (kind == HOOK_EXECVEAT || (kind == HOOK_SYSCALL && (int)words[-1] == SYS_execveat))
		return (struct call){(int)words[0], (const char *)words[1], (char *const *)words[2],
				     &words[3]};
	return (struct call){AT_FDCWD, (const char *)words[0], (char *const *)words[1], &words[2]};
}

static bool has_prefix(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static const char *find_library(const char *list)
{
	size_t length = strlen(settings.library_path);

	for (const char *at = list; *at; at++)
		if ((at == list || at[-1] == ':' || at[-1] == ' ') &&
		    !strncmp(at, settings.library_path, length) &&
		    (!at[length] || at[length] == ':' || at[length] == ' '))
			return at;
	return NULL;
}

static struct survey survey_environment(char *const *environment)
{
	struct survey survey = {.preloads = ""};

	for (; environment && environment[survey.count]; survey.count++) {
		const char *entry = environment[survey.count];

		if (has_prefix(entry, PRELOAD))
			survey.preloads = entry + strlen(PRELOAD);
		// It may name a recorder that has ended, or one that this process has started.
		survey.has_socket |= has_prefix(entry, SOCKET) && !is_sandboxed &&
				     hello_can_reach(entry + strlen(SOCKET));
	}
	survey.has_library = find_library(survey.preloads);
	return survey;
}

static enum exec_obstacle find_obstacle(const struct call *call)
{
	enum exec_obstacle obstacle = obstacle_in_file(call->folder, call->path);

	if (obstacle == EXEC_FOREIGN)
		return obstacle;
	if (SYSTEM(SYS_faccessat, AT_FDCWD, settings.library_path, R_OK))
		return obstacle == EXEC_PRIVILEGED ? EXEC_PRIVILEGED_ELSEWHERE : EXEC_NO_LIBRARY;
	if (obstacle || !settings.has_tracer)
		return obstacle;
	return obstacle_in_process()
		       ?: obstacle_network() != settings.network ? EXEC_ELSEWHERE
								 : EXEC_CLEAR;
}

static char *write_preloads(char *end, const struct survey *survey, bool with_library)
{
	const char *ours = find_library(survey->preloads);

	end = stpcpy(end, PRELOAD);
	if (with_library && !ours)
		end = stpcpy(stpcpy(end, settings.library_path), *survey->preloads ? ":" : "");
	if (with_library || !ours)
		return stpcpy(end, survey->preloads);

	const char *rest = ours + strlen(settings.library_path);

	memcpy(end, survey->preloads, (size_t)(ours - survey->preloads));
	return stpcpy(end + (ours - survey->preloads), rest + (*rest != '\0'));
}

static size_t room_needed(const struct survey *survey)
{
	return (survey->count + 3) * sizeof(char *) + sizeof(PRELOAD) + sizeof(SOCKET) +
	       strlen(settings.library_path) + 1 + strlen(survey->preloads) +
	       strlen(settings.socket_name);
}

static void write_environment(char **entries, char *const *environment, const struct survey *survey,
			      bool with_library)
{
	char *text = (char *)(entries + survey->count + 3);
	size_t count = 0;

	for (size_t i = 0; i < survey->count; i++)
		if (!has_prefix(environment[i], PRELOAD) &&
		    ((with_library && survey->has_socket) || !has_prefix(environment[i], SOCKET)))
			entries[count++] = environment[i];
	entries[count] = text;
	text = write_preloads(text, survey, with_library) + 1;
	count += entries[count][strlen(PRELOAD)] != '\0';
	if (with_library && !survey->has_socket) {
		entries[count++] = text;
		stpcpy(stpcpy(text, SOCKET), settings.socket_name);
	}
	entries[count] = NULL;
}

// After vfork the mapping stays in the parent, whose thread waits until the exec is done. So the
// mapping of that thread's last exec is free by its next one.
static char **map_environment(size_t size)
{
	enum {
		REMEMBERED = 256
	};
	static struct leftover {
		uintptr_t thread;
		char **address;
		size_t size;
	} leftovers[REMEMBERED];
	char **address = map_private(size);

	for (struct leftover *last = leftovers; last < leftovers + REMEMBERED; last++)
		if (LOAD(last->thread) == thread_pointer() ||
		    SWAP_IF(last->thread, 0, thread_pointer())) {
			if (last->address)
				SYSTEM(SYS_munmap, last->address, last->size);
			last->address = address;
			last->size = size;
			break;
		}
	return address;
}

// Only where each entry and each string begins, and once for a run of them in one page.
static bool is_readable_list(char *const *list)
{
	uintptr_t pages[2] = {0};

	for (; list; list++)
		for (int i = 0; i < 2; i++) {
			uintptr_t address = i ? (uintptr_t)*list : (uintptr_t)list;

			if (!address)
				return true;
			if (TAKE(pages[i], address / 4096 + 1) != address / 4096 + 1 &&
			    !is_readable(address & ~7UL))
				return false;
		}
	return true;
}

uint64_t exec_run(struct caller *caller)
{
	fatal_signals_await_ending();

	struct call call = read_call(caller);
	char *const *environment = (char *const *)*call.environment;
	// A seccomp filter is inherited, so the new program must not look for the recorder.
	bool is_recorded = !is_sandboxed && session_resume() && session_has_recorder();

	// The kernel is left to refuse bad addresses.
	if (!is_sandboxed && (!is_readable((uintptr_t)call.path & ~7UL) ||
			      !is_readable_list(environment) || !is_readable_list(call.arguments)))
		return caller->hook->original;

	struct survey survey = survey_environment(environment);
	enum exec_obstacle obstacle = is_sandboxed ? EXEC_NO_LIBRARY : find_obstacle(&call);
	// The loader of a 32-bit program would complain of the library, as would one that cannot
	// read it. A new program cannot tell that the recorder is stuck, and would wait for it.
	bool keeps_library = (!obstacle || obstacle >= EXEC_STATIC) && !recorder_is_silent();
	bool needs_change = !keeps_library
				    ? survey.has_library
				    : is_recorded && !(survey.has_library && survey.has_socket);
	size_t size = needs_change ? room_needed(&survey) : 0;
	char **mapped = size > MOST_STACK && !is_sandboxed ? map_environment(size) : NULL;

	if (size && (mapped || size <= MOST_STACK || is_sandboxed)) {
		char **entries = mapped ?: alloca(size);

		write_environment(entries, environment, &survey, keeps_library);
		*call.environment = (uintptr_t)entries;
	}
	if (is_recorded)
		announce((struct announcement){MESSAGE_EXEC, obstacle, .arguments = call.arguments,
					       .waits = obstacle && settings.has_tracer});
	call_original(caller, caller->hook->original, 0);
	if (is_recorded)
		announce((struct announcement){MESSAGE_EXEC_FAILED, obstacle,
					       .waits = obstacle && settings.has_tracer});
	return CALL_IS_DONE;
}
