#include "util/log.h"

#include <errno.h>
#include <stdarg.h>

int log_failure_status = 2;
static _Thread_local FILE *error_stream;

static void log_line(const char *level, FILE *stream, const char *format, va_list args)
{
	int saved_errno = errno;
	char text[4096];

	vsnprintf(text, sizeof(text), format, args);
	for (char *c = text; *c; c++)
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			*c = '?';
	if (stream)
		fprintf(stream, "%s\n", text);
	else
		fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, level, text);
	errno = saved_errno;
}

#define DEFINE_LOG(name, level, stream, enabled)                                                   \
	void name(const char *format, ...)                                                         \
	{                                                                                          \
		va_list args;                                                                      \
		if (!(enabled))                                                                    \
			return;                                                                    \
		va_start(args, format);                                                            \
		log_line(level, stream, format, args);                                             \
		va_end(args);                                                                      \
	}

DEFINE_LOG(log_error, "error: ", error_stream, true)
DEFINE_LOG(log_warning, "warning: ", NULL, true)
DEFINE_LOG(log_note, "", NULL, true)
DEFINE_LOG(log_debug, "debug: ", NULL, log_debug_enabled())

void log_errors_to(FILE *stream)
{
	error_stream = stream;
}

bool log_debug_enabled(void)
{
	return getenv("MEMTRACK_DEBUG") != NULL;
}
