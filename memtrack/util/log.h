// One-line messages on stderr. Control characters in them are shown as '?', since they often
// hold users' paths and commands.
#pragma once

#include "util/base.h"

// The exit status for a failure that cannot be returned, such as running out of memory.
extern int log_failure_status;

// Says the cause and, after a semicolon, the fix.
void log_error(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_note(const char *format, ...) PRINTF_LIKE(1);
// Sends this thread's errors to a stream, without a prefix; NULL sends them to stderr again.
void log_errors_to(FILE *stream);
// Printed only when MEMTRACK_DEBUG is set.
void log_debug(const char *format, ...) PRINTF_LIKE(1);
bool log_debug_enabled(void);
