// Runs a command, and prints how many files were removed meanwhile.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct bpf_object *object = bpf_object__open("removals.bpf.o");
	unsigned long long removals = 0;
	int first = 0;

	if (argc < 2 || !object || bpf_object__load(object) ||
	    !bpf_program__attach(bpf_object__find_program_by_name(object, "on_unlink")))
		return 1;
	if (fork() == 0) {
		execvp(argv[1], argv + 1);
		_exit(127);
	}
	wait(NULL);
	if (bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object, ".bss"), &first, &removals))
		return 1;
	printf("%llu\n", removals);
	return 0;
}
