// Counts the reads that go through the page cache.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

__u64 reads;

SEC("kprobe/filemap_read")
int on_read(void *context)
{
	__sync_fetch_and_add(&reads, 1);
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
