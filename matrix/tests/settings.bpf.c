// The verifier's work depends on one global variable, and its verdict on another.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

const volatile struct {
	int unused;
	unsigned short rounds[2];
} limits = {0, {1, 1}};
const volatile int reads_null;

SEC("raw_tp/sys_enter")
int repeat(void *context __attribute__((unused)))
{
	for (int i = 0; i < limits.rounds[1]; i++)
		bpf_get_prandom_u32();
	if (reads_null)
		return *(volatile int *)bpf_ktime_get_ns();
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
