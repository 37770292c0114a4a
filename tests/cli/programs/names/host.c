// usage: host open|undumpable PLUGIN
//
// Calls a plugin that others cannot open by its name: one in a memory file, or one that is loaded
// after core dumps have been forbidden.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int copy = memfd_create("plugin", 0);
	char path[64];

	if (argc != 3 || sendfile(copy, open(argv[2], O_RDONLY), NULL, 1 << 30) <= 0)
		return 2;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", copy);
	if (strcmp(argv[1], "undumpable") == 0)
		prctl(PR_SET_DUMPABLE, 0);

	void *library = dlopen(strcmp(argv[1], "undumpable") ? path : argv[2], RTLD_NOW);
	void *(*exported)(void) = dlsym(library, "exported");

	return !exported();
}
