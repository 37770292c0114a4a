// bpf_loop came with Linux 5.17.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

long total;

static long add(__u32 index, void *context __attribute__((unused)))
{
	total += index;
	return 0;
}

SEC("raw_tp/sys_enter")
int add_up(void *context __attribute__((unused)))
{
	bpf_loop(100, add, NULL, 0);
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
