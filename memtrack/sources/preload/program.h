// Whether a command's loader will load the library.
#pragma once

enum program_kind {
	PROGRAM_DYNAMIC, // or a script, or not found
	PROGRAM_STATIC,
	PROGRAM_SETUID,
	PROGRAM_GO,      // it ends, and starts other programs, without calling libc
	PROGRAM_FOREIGN, // not a 64-bit program
};

// Looks along PATH, as the command's start does.
enum program_kind program_kind_of(const char *command);
