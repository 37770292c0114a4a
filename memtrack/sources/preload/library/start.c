// The ways into the library: from the loader as the program starts, or from the recorder.
#include <string.h>

#include "sources/preload/library/fatal_signals.h"
#include "sources/preload/library/hooks.h"
#include "sources/preload/library/python.h"

#define LIBRARY_ENDING "/" LIBRARY_FILE

#pragma weak environ
// Only glibc has this, and only glibc passes arguments to constructors.
extern const char *gnu_get_libc_version(void) __attribute__((weak));

// The variable is changed in place: some runtimes find the auxiliary vector by the list's length.
static void drop_from_preloads(char *list)
{
	size_t ending = strlen(LIBRARY_ENDING);

	for (char *start = list, *end = list;; end++) {
		if (*end && *end != ':' && *end != ' ')
			continue;
		if ((size_t)(end - start) >= ending &&
		    !strncmp(end - ending, LIBRARY_ENDING, ending)) {
			for (end += *end != '\0'; *end; *end++ = '\0')
				*start++ = *end;
			while (start < end)
				*start++ = '\0';
			return;
		}
		if (!*end)
			return;
		start = end + 1;
	}
}

static void start_preloaded(char **environment)
{
	static bool has_run;
	const char *name = NULL;
	char *preloads = NULL;

	if (!environment || TAKE(has_run, true))
		return;
	for (; *environment; environment++)
		if (!strncmp(*environment, SOCKET_VARIABLE "=", sizeof(SOCKET_VARIABLE)))
			name = *environment + sizeof(SOCKET_VARIABLE);
		else if (!strncmp(*environment, PRELOAD_VARIABLE "=", sizeof(PRELOAD_VARIABLE)))
			preloads = *environment + sizeof(PRELOAD_VARIABLE);

	int error = name ? session_start_preloaded(name) : -ENOENT;

	// The recording has ended. A descendant that could not load the library would complain.
	if (error == -ENETUNREACH && preloads)
		drop_from_preloads(preloads);
	if (error)
		return;

	struct thread *thread = own_thread();
	struct lane lane = lane_take(thread);

	if (lane.ring)
		hooks_finish_start(lane.ring);
	lane_give_back(thread, lane);
	if (session->state == SESSION_ON && hooks_include(HOOK_SIGACTION))
		fatal_signals_watch();
}

// The library is linked so that this runs before all other constructors, libc's included.
__attribute__((constructor)) static void construct(int count, char **arguments, char **environment)
{
	(void)count;
	(void)arguments;
	start_preloaded(gnu_get_libc_version ? environment : environ);
}

// Only one library can go first, and before glibc 2.34 that is libpthread. But each library calls
// this function, if it exists, before its own constructors.
EXPORTED void before_any_constructor(void) __asm__("__gmon_start__");

void before_any_constructor(void)
{
	start_preloaded(environ);
}

// The file's entry point.
long injected_entry(enum injected_request request, uint64_t argument);

long injected_entry(enum injected_request request, uint64_t argument)
{
	if (request == INJECTED_PREPARE)
		return session_prepare_injected(argument);
	if (request == INJECTED_MAP_BLOCKS) {
		hooks_install_plan(false);
		return 0;
	}
	// A program that makes only small objects might never call malloc.
	if (python_if_ready())
		python_wrap_pool(python_if_ready());
	STORE(session->state, SESSION_ON);
	if (hooks_include(HOOK_SIGACTION))
		fatal_signals_watch();
	return 0;
}
