// Learns the process's exit status. Before Linux 6.15 the kernel forgets it as soon as the parent
// has waited, which may be before the recorder has looked.
#include <stdlib.h>
#include <unistd.h>

#include "preload/library/lifecycle.h"
#include "preload/library/loaded.h"
#include "preload/library/stubs.h"

// musl has none. There the status is noted on its way to exit, and announced after the handlers.
#pragma weak on_exit

static int noted_status = -1;
static int (*program_main)(int, char **, char **);

EXPORTED void _exit(int status)
{
	announce_exit(status);
	for (;;)
		SYSTEM(SYS_exit_group, status);
}

EXPORTED void _Exit(int status)
{
	_exit(status);
}

static void *next_exit(void)
{
	return NEXT_ADDRESS("exit");
}

void *before_exit(struct caller *caller)
{
	noted_status = (uint8_t)caller->arguments[0];
	return next_exit();
}

static int run_main(int count, char **arguments, char **environment)
{
	int status = program_main(count, arguments, environment);

	noted_status = (uint8_t)status;
	return status;
}

void *before_main(struct caller *caller)
{
	if (!on_exit) {
		program_main = (__typeof__(program_main))caller->arguments[0];
		caller->arguments[0] = (uintptr_t)run_main;
	}
	return NEXT_ADDRESS("__libc_start_main");
}

__attribute__((destructor)) static void announce_noted_status(void)
{
	if (!on_exit && noted_status >= 0)
		announce_exit(noted_status);
}

static void announce_given_status(int status, void *unused)
{
	(void)unused;
	announce_exit(status);
}

void exit_prepare(void)
{
	next_exit();
	if (on_exit)
		on_exit(announce_given_status, NULL);
}
