#include "cli/output.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "util/log.h"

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
	int fd = mkstemp(draft);

	if (fd < 0)
		return NULL;
	output->draft = TAKE_PTR(draft);
	fchmod(fd, old ? old->st_mode & 0777 : 0666 & ~mask);
	return fdopen(fd, "w");
}

bool output_open(struct output *output, const char *path)
{
	static char buffer[1 << 16];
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
	if (!isatty(fileno(output->file)))
		setvbuf(output->file, buffer, _IOFBF, sizeof(buffer));
	return true;
}

bool output_commit(struct output *output)
{
	FILE *file = TAKE_PTR(output->file);
	bool failed = ferror(file);

	failed |= (file == stdout ? fflush(file) : fclose(file)) != 0;
	if (failed || (output->draft && rename(output->draft, output->target)))
		return log_failure(output);
	free(TAKE_PTR(output->draft));
	return true;
}

void output_discard(struct output *output)
{
	if (output->file && output->file != stdout)
		fclose(output->file);
	if (output->draft)
		unlink(output->draft);
	free(output->draft);
	free(output->target);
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
