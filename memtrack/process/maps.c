#include "process/maps.h"

#include <string.h>

// START-END PERMISSIONS OFFSET DEVICE INODE PATH
bool maps_parse_line(char *line, struct proc_mapping *mapping)
{
	*mapping = (struct proc_mapping){strtoull(line, &line, 16)};
	if (*line != '-')
		return false;
	mapping->end = strtoull(line + 1, &line, 16);
	if (strnlen(line, 6) < 6)
		return false;
	mapping->is_readable = line[1] == 'r';
	mapping->is_writable = line[2] == 'w';
	mapping->is_executable = line[3] == 'x';
	mapping->is_shared = line[4] == 's';
	mapping->offset = strtoull(line + 5, &line, 16);
	mapping->device = strtoull(line, &line, 16) << 32;
	mapping->device |= strtoull(line + (*line != '\0'), &line, 16);
	mapping->inode = strtoull(line, &line, 10);
	mapping->path = line + strspn(line, " ");
	return true;
}

bool maps_next(char **text, struct proc_mapping *mapping)
{
	char *line = strsep(text, "\n");

	return line && maps_parse_line(line, mapping);
}

bool maps_next_code(char **text, struct proc_mapping *mapping)
{
	while (maps_next(text, mapping))
		if (mapping->is_executable)
			return true;
	return false;
}

uint64_t maps_file_start(pid_t tid, const struct proc_mapping *part)
{
	AUTO_FREE char *maps = proc_read(tid, "maps", NULL);
	struct proc_mapping mapping;
	uint64_t found = 0;

	for (char *rest = maps; maps_next(&rest, &mapping) && mapping.start <= part->start;)
		if (mapping.inode == part->inode && !mapping.offset)
			found = mapping.start;
	return found;
}

bool maps_is_in_c_library(pid_t tid, uint64_t address)
{
	AUTO_FREE char *maps = proc_read(tid, "maps", NULL);
	struct proc_mapping mapping;

	for (char *rest = maps; maps_next_code(&rest, &mapping);)
		if (address >= mapping.start && address < mapping.end)
			return strstr(mapping.path, "/libc.so") ||
			       strstr(mapping.path, "/libc-2.") ||
			       strstr(mapping.path, "/ld-musl-");
	return false;
}
