#include "util/log.h"

#include <errno.h>
#include <stdarg.h>

int log_failure_status = 2;

static void log_line(const char *level, const char *format, va_list args)
{
	int saved_errno = errno;
	char text[4096];

	vsnprintf(text, sizeof(text), format, args);
	for (char *c = text; *c; c++)
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			*c = '?';
	fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, level, text);
	errno = saved_errno;
}

#define DEFINE_LOG(name, level, enabled)                                                           \
	void name(const char *format, ...)                                                         \
	{                                                                                          \
		va_list args;                                                                      \
		if (!(enabled))                                                                    \
			return;                                                                    \
		va_start(args, format);                                                            \
		log_line(level, format, args);                                                     \
		va_end(args);                                                                      \
	}

DEFINE_LOG(log_error, "error: ", true)
DEFINE_LOG(log_warning, "warning: ", true)
DEFINE_LOG(log_note, "", true)
DEFINE_LOG(log_debug, "debug: ", log_debug_enabled())

bool log_debug_enabled(void)
{
	return getenv("MEMTRACK_DEBUG") != NULL;
}
