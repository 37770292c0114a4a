#include "sources/uprobes/library_log.h"

#include <bpf/libbpf.h>
#include <string.h>

#include "util/base.h"

enum {
	SHOWN_LINES = 120 // Linux 7 follows the error with a long explanation
};

static char *kept;

static int keep_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	AUTO_FREE char *message = NULL;

	if (level != LIBBPF_WARN || vasprintf(&message, format, arguments) < 0)
		return 0;

	AUTO_FREE char *earlier = kept;

	kept = xasprintf("%s%s", earlier ?: "", message);
	return 0;
}

void library_log_start(void)
{
	free(TAKE_PTR(kept));
	libbpf_set_print(keep_warning);
}

void print_log_end(const char *log)
{
	const char *start = log + strlen(log);

	for (int lines = 0; start > log && (start[-1] != '\n' || lines++ < SHOWN_LINES);)
		start--;
	fputs(start, stderr);
}

void library_log_print_end(void)
{
	print_log_end(kept ?: "");
}
