#include "record/heapscan/kernel_roots.h"

#include <dirent.h>
#include <string.h>

#include "process/proc.h"

// Appends the hexadecimal number that follows each `label` and then `separator`.
static void add_numbers(address_list *roots, pid_t tid, const char *file, const char *label,
			char separator)
{
	AUTO_FREE char *text = proc_read(tid, file, NULL);

	for (char *at = text; at && (at = strstr(at, label)) && (at = strchr(at, separator));)
		vec_push(roots, strtoull(at + 1, &at, 16));
}

void kernel_roots_find(address_list *roots, pid_t tid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/fd", tid);
	DIR *folder = opendir(path);

	add_numbers(roots, tid, "timers", "signal:", '/');
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		AUTO_FREE char *link = xasprintf("%s/%s", path, entry->d_name);
		char target[32] = "";

		if (readlink(link, target, sizeof(target) - 1) < 0 ||
		    strcmp(target, "anon_inode:[eventpoll]") != 0)
			continue;

		AUTO_FREE char *details = xasprintf("fdinfo/%s", entry->d_name);

		add_numbers(roots, tid, details, "data:", ':');
	}
	if (folder)
		closedir(folder);
}
