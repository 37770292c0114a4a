#include "trace/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "util/regular_file.h"

static const char prefix[] = "watch-";

bool trace_is_folder(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISDIR(status.st_mode);
}

struct trace_file_name trace_file_name(uint64_t number)
{
	struct trace_file_name name;

	snprintf(name.text, sizeof(name.text), "%s%08" PRIu64 ".trace", prefix, number);
	return name;
}

uint64_t trace_file_number(const char *name)
{
	uint64_t number = strncmp(name, prefix, strlen(prefix))
				  ? 0
				  : strtoull(name + strlen(prefix), NULL, 10);

	return strcmp(name, trace_file_name(number).text) ? 0 : number;
}

static int compare_numbers(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

trace_file_numbers trace_folder_list(int folder)
{
	trace_file_numbers numbers = {0};
	struct dirent **entries = NULL;

	for (int count = scandirat(folder, ".", &entries, NULL, NULL); count > 0;) {
		AUTO_FREE struct dirent *entry = entries[--count];

		if (trace_file_number(entry->d_name))
			vec_push(&numbers, trace_file_number(entry->d_name));
	}
	free(entries);
	if (numbers.count)
		qsort(numbers.items, numbers.count, sizeof(*numbers.items), compare_numbers);
	return numbers;
}

struct trace_reader *trace_folder_open_file(int folder, uint64_t number)
{
	int fd = regular_file_open(folder, trace_file_name(number).text, 0);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "rb");
	struct trace_reader *reader = file ? trace_reader_new(file, NULL) : NULL;

	if (!reader || trace_reader_info(reader)->file_number == number)
		return reader;
	trace_reader_free(reader);
	return NULL;
}
