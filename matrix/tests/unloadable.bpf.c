// One program never reaches the verifier, and the other, in the same object, is accepted.
// libbpf 1.1 does not know the second one's section, and Linux cannot attach it before 6.6.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

SEC("fentry/no_such_function")
int nowhere(void *context __attribute__((unused)))
{
	return 0;
}

SEC("uprobe.multi")
int modern(void *context __attribute__((unused)))
{
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
