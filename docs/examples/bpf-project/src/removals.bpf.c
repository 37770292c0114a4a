// Counts the calls that remove a file.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

__u64 removals;

SEC("tracepoint/syscalls/sys_enter_unlinkat")
int on_unlink(void *context)
{
	__sync_fetch_and_add(&removals, 1);
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
