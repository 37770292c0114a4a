// Parses the text of a process's maps or smaps file.
#pragma once

#include "process/proc.h"

struct proc_mapping {
	uint64_t start, end, offset, device, inode;
	const char *path; // "" for anonymous memory
	bool is_readable, is_writable, is_executable, is_shared;
};

// False if the line is not a mapping's.
bool maps_parse_line(char *line, struct proc_mapping *mapping);
// These two cut up the text, which may be NULL. The second skips what is not executable.
bool maps_next(char **text, struct proc_mapping *mapping);
bool maps_next_code(char **text, struct proc_mapping *mapping);

// For the mapping of a part of a file: where the file's first byte is mapped, or 0.
uint64_t maps_file_start(pid_t tid, const struct proc_mapping *part);
bool maps_is_in_c_library(pid_t tid, uint64_t address);
