// usage: host LIBPYTHON SCRIPT. Loads an interpreter, and starts it twice to run the script.
#include <dlfcn.h>
#include <stdio.h>

static __attribute__((noinline)) int run_script(void *python, const char *path)
{
	void (*initialize)(void) = dlsym(python, "Py_Initialize");
	int (*run)(FILE *, const char *, int, void *) = dlsym(python, "PyRun_SimpleFileExFlags");
	int (*finalize)(void) = dlsym(python, "Py_FinalizeEx");

	initialize();
	return run(fopen(path, "r"), path, 1, NULL) || finalize();
}

int main(int argc, char **argv)
{
	void *python = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
	int status = !python;

	for (int round = 0; round < 2 && !status; round++)
		status = run_script(python, argv[2]);
	return status;
}
