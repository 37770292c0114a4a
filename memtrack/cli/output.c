#include "cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "util/log.h"

static const char *volatile listed_drafts[4];

static void swap_listed_draft(const char *old, const char *new)
{
	for (size_t i = 0; i < ARRAY_SIZE(listed_drafts); i++) {
		if (listed_drafts[i] == old) {
			listed_drafts[i] = new;
			return;
		}
	}
}

static void remove_drafts_and_die(int number)
{
	for (size_t i = 0; i < ARRAY_SIZE(listed_drafts); i++)
		if (listed_drafts[i])
			unlink(listed_drafts[i]);
	signal(number, SIG_DFL);
	raise(number);
}

static void remove_drafts_on_signals(void)
{
	static const int fatal[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ};

	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		if (signal(fatal[i], remove_drafts_and_die) == SIG_IGN)
			signal(fatal[i], SIG_IGN);
}

static bool log_failure(const struct output *output)
{
	log_error("cannot write %s: %s; choose another place with -o", output->name,
		  strerror(errno));
	return false;
}

static FILE *open_draft(struct output *output, const char *path, const struct stat *old)
{
	mode_t mask = umask(0);

	umask(mask);
	output->target = old ? realpath(path, NULL) : xstrdup(path);
	if (!output->target || (old && access(path, W_OK)))
		return NULL;

	AUTO_FREE char *draft = xasprintf("%s.XXXXXX", output->target);
	int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return NULL;
	output->draft = TAKE_PTR(draft);
	swap_listed_draft(NULL, output->draft);
	remove_drafts_on_signals();
	fchmod(fd, old ? old->st_mode & 0777 : 0666 & ~mask);
	return fdopen(fd, "w");
}

bool output_open(struct output *output, const char *path)
{
	static char stdout_buffer[1 << 16];
	struct stat old;

	if (!path || !strcmp(path, "-")) {
		*output = (struct output){.file = stdout, .name = "the output"};
	} else {
		bool exists = !stat(path, &old);
		// /dev/stdout may lead to a file that the shell is appending to.
		bool in_place = exists && (!S_ISREG(old.st_mode) || !strncmp(path, "/dev/std", 8) ||
					   !strncmp(path, "/dev/fd/", 8));

		*output = (struct output){.name = path};
		output->file = in_place ? fopen(path, "ae")
					: open_draft(output, path, exists ? &old : NULL);
	}
	if (!output->file)
		return log_failure(output);
	if (output->file != stdout)
		output->buffer = xmalloc(sizeof(stdout_buffer));
	if (!isatty(fileno(output->file)))
		setvbuf(output->file, output->buffer ? output->buffer : stdout_buffer, _IOFBF,
			sizeof(stdout_buffer));
	return true;
}

bool output_commit(struct output *output)
{
	FILE *file = TAKE_PTR(output->file);
	bool failed = ferror(file);

	failed |= (file == stdout ? fflush(file) : fclose(file)) != 0;
	if (failed || (output->draft && rename(output->draft, output->target)))
		return log_failure(output);
	swap_listed_draft(output->draft, NULL);
	free(TAKE_PTR(output->draft));
	return true;
}

void output_discard(struct output *output)
{
	if (output->file && output->file != stdout)
		fclose(output->file);
	if (output->draft)
		unlink(output->draft);
	swap_listed_draft(output->draft, NULL);
	free(output->draft);
	free(output->target);
	free(output->buffer);
}

bool output_wants_color(const struct output *output)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(fileno(output->file)) && !(refusal && *refusal) &&
	       !(terminal && !strcmp(terminal, "dumb"));
}

bool output_would_replace(const char *path, const char *input)
{
	struct stat written, read;

	if (!path || stat(path, &written) || stat(input, &read) || !S_ISREG(read.st_mode) ||
	    written.st_dev != read.st_dev || written.st_ino != read.st_ino)
		return false;
	log_error("%s is the trace being read; choose another name with -o", path);
	return true;
}
