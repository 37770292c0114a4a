#include "harness/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <glob.h>
#include <stdarg.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define TAIL_BYTES 2000

void *forever(void *block)
{
	static VEC(void *) kept;

	vec_push(&kept, block);
	return block;
}

char *text(const char *format, ...)
{
	va_list args, again;

	va_start(args, format);
	va_copy(again, args);
	size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
	char *result = forever(xmalloc(size));
	vsnprintf(result, size, format, again);
	va_end(again);
	va_end(args);
	return result;
}

char *text_replace(const char *subject, const char *from, const char *to)
{
	const char *done = "";

	for (const char *found; (found = strstr(subject, from)); subject = found + strlen(from))
		done = text("%s%.*s%s", done, (int)(found - subject), subject, to);
	return text("%s%s", done, subject);
}

const char *text_after(const char *subject, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(subject, prefix, length) == 0 ? subject + length : NULL;
}

bool text_matches(const char *glob, const char *subject)
{
	return fnmatch(glob, subject, 0) == 0;
}

bool text_lists(const char *list, const char *word)
{
	while (*list) {
		size_t length = strcspn(list, " |\n");

		if (length && strncmp(list, word, length) == 0 && !word[length])
			return true;
		list += length + (list[length] != '\0');
	}
	return false;
}

// Takes the suffixes K, M and G, as powers of 1024.
bool text_to_number(const char *subject, uint64_t *number)
{
	static const char units[] = "KMG";
	char *end;

	if (!isdigit((unsigned char)*subject))
		return false;
	errno = 0;
	*number = strtoull(subject, &end, 10);
	const char *unit = *end ? strchr(units, *end) : NULL;
	if (unit) {
		*number <<= 10 * (unit - units + 1);
		end++;
	}
	return !*end && !errno;
}

void words_add(struct words *words, const char *word)
{
	vec_reserve(words, words->count + 2);
	words->items[words->count++] = word;
	words->items[words->count] = NULL;
}

void words_add_all(struct words *words, const struct words *more)
{
	vec_for_each (word, more)
		words_add(words, *word);
}

struct words *words_split(const char *subject)
{
	struct words *words = NEW(struct words);
	char *rest = text("%s", subject);

	for (char *word; (word = strsep(&rest, " \t\n"));)
		if (*word)
			words_add(words, word);
	return words;
}

struct words *words_of(const char *const *list)
{
	struct words *words = NEW(struct words);

	while (*list)
		words_add(words, *list++);
	return words;
}

static bool needs_quotes(const char *word)
{
	for (const char *c = word; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("/_-+=:.,@%", *c))
			return true;
	return !*word;
}

char *words_quoted(const struct words *words)
{
	char *line = text("%s", "");

	vec_for_each (word, words) {
		const char *shown = *word;

		if (needs_quotes(shown))
			shown = text("'%s'", text_replace(shown, "'", "'\\''"));
		line = text("%s%s%s", line, *line ? " " : "", shown);
	}
	return line;
}

const char *path_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

char *path_folder(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? text("%.*s", MAX((int)(slash - path), 1), path) : text(".");
}

char *path_absolute(const char *path)
{
	char *resolved = realpath(path, NULL);

	if (resolved)
		return forever(resolved);
	if (*path == '/')
		return text("%s", path);
	return text("%s/%s", (char *)forever(get_current_dir_name()), path);
}

bool path_exists(const char *path)
{
	return access(path, F_OK) == 0;
}

struct words *path_glob(const char *pattern)
{
	struct words *paths = NEW(struct words);
	glob_t found;

	if (glob(pattern, 0, NULL, &found) != 0)
		return paths;
	for (size_t i = 0; i < found.gl_pathc; i++)
		words_add(paths, text("%s", found.gl_pathv[i]));
	globfree(&found);
	return paths;
}

bool folder_make(const char *path)
{
	char *partial = text("%s/", path);

	for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (!path_exists(partial) && mkdir(partial, 0755) != 0 && errno != EEXIST)
			return false;
		*slash = '/';
	}
	return true;
}

static int remove_entry(const char *path, MAYBE_UNUSED const struct stat *status,
			MAYBE_UNUSED int type, MAYBE_UNUSED struct FTW *position)
{
	remove(path);
	return 0;
}

void folder_remove(const char *path)
{
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

char *file_read(const char *path)
{
	AUTO_FCLOSE FILE *file = fopen(path, "re");
	char *contents = NULL;
	size_t capacity = 0;

	if (!file)
		return NULL;
	if (getdelim(&contents, &capacity, '\0', file) >= 0)
		return forever(contents);
	free(contents);
	return ferror(file) ? NULL : text("%s", "");
}

bool file_write(const char *path, const char *contents)
{
	FILE *file = fopen(path, "we");

	if (!file)
		return false;
	bool written = fputs(contents, file) >= 0;
	return fclose(file) == 0 && written;
}

bool file_copy(const char *from, const char *to)
{
	AUTO_CLOSE int in = open(from, O_RDONLY | O_CLOEXEC);
	struct stat status;
	ssize_t copied;

	if (in < 0 || fstat(in, &status) != 0 || !folder_make(path_folder(to)))
		return false;
	if (same(path_absolute(from), path_absolute(to)))
		return true;
	AUTO_CLOSE int out =
		open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, (status.st_mode & 0755) | 0600);
	if (out < 0)
		return false;
	while ((copied = sendfile(out, in, NULL, 1 << 30)) > 0)
		;
	return copied == 0;
}

bool file_copy_once(const char *from, const char *to)
{
	const char *partial = text("%s.%d", to, getpid());

	if (path_exists(to))
		return true;
	bool copied = file_copy(from, partial) && (link(partial, to) == 0 || errno == EEXIST);
	unlink(partial);
	return copied;
}

const char *file_tail(const char *path)
{
	const char *contents = file_read(path);

	if (!contents)
		return "";
	size_t length = strlen(contents);
	return length > TAIL_BYTES ? contents + length - TAIL_BYTES : contents;
}
