#include "sources/preload/program.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "binary/symbols/go_functions.h"

static int open_program(const char *command)
{
	const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	AUTO_FREE char *folders = xstrdup(getenv("PATH") ?: "/bin:/usr/bin");

	if (strchr(command, '/'))
		return open(command, flags);
	for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
		AUTO_FREE char *path = xasprintf("%s/%s", *folder ? folder : ".", command);

		if (!access(path, X_OK))
			return open(path, flags);
	}
	return -1;
}

enum program_kind program_kind_of(const char *command)
{
	AUTO_CLOSE int fd = open_program(command);
	unsigned char identity[EI_NIDENT];
	struct stat status;
	GElf_Phdr interpreter;

	if (fd < 0 || fstat(fd, &status) ||
	    pread(fd, identity, sizeof(identity), 0) != sizeof(identity) ||
	    memcmp(identity, ELFMAG, SELFMAG) != 0)
		return PROGRAM_DYNAMIC;
	if (identity[EI_CLASS] != ELFCLASS64)
		return PROGRAM_FOREIGN;
	if (status.st_mode & (S_ISUID | S_ISGID))
		return PROGRAM_SETUID;

	struct elf_file *file = elf_file_open(TAKE_FD(fd));
	bool is_static = file && !elf_file_segment(file, PT_INTERP, &interpreter);
	bool is_go = file && go_is_in(file);

	elf_file_close(file);
	return is_static ? PROGRAM_STATIC : is_go ? PROGRAM_GO : PROGRAM_DYNAMIC;
}
