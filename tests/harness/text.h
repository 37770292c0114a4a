// Strings, word lists and files. Each test runs in a short process of its own, so whatever is made
// here lives until exit and is never freed by the caller.
#pragma once

#include <string.h>

#include "util/vec.h"

// Keeps a heap block until exit, and returns it.
void *forever(void *block);
#define NEW(type) ((type *)forever(xcalloc(1, sizeof(type))))

char *text(const char *format, ...) PRINTF_LIKE(1);
char *text_replace(const char *subject, const char *from, const char *to);
// Returns what follows the prefix, or NULL when the subject does not start with it.
const char *text_after(const char *subject, const char *prefix);
bool text_matches(const char *glob, const char *subject);
// Whether a list such as "a b" or "a|b" holds the word.
bool text_lists(const char *list, const char *word);
bool text_to_number(const char *subject, uint64_t *number);

static inline bool same(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

// Always ends with NULL, so that `items` can be an argv.
struct words {
	const char **items;
	size_t count, capacity;
};

struct words *words_split(const char *subject);
void words_add(struct words *words, const char *word);
void words_add_all(struct words *words, const struct words *more);
#define WORDS(...) words_of((const char *[]){__VA_ARGS__, NULL})
struct words *words_of(const char *const *list);
// Joins the words so that a shell reads them back unchanged.
char *words_quoted(const struct words *words);

const char *path_name(const char *path);
char *path_folder(const char *path);
char *path_absolute(const char *path);
bool path_exists(const char *path);
struct words *path_glob(const char *pattern);
bool folder_make(const char *path);
void folder_remove(const char *path);
// Returns NULL, with errno set, when the file cannot be read.
char *file_read(const char *path);
bool file_write(const char *path, const char *contents);
bool file_copy(const char *from, const char *to);
// Leaves an existing copy alone. Safe when several processes make the same one.
bool file_copy_once(const char *from, const char *to);
// The end of a log, for a failure's details.
const char *file_tail(const char *path);
