// The least that any tracker on uprobes must do; see floor.c.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#ifdef __TARGET_ARCH_arm64
#define STACK_POINTER_WORD 31
#else
#define STACK_POINTER_WORD 19
#endif

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 32 << 20);
} ring SEC(".maps");

__u64 stack_top, copied, dropped;

SEC("uprobe")
int do_nothing(void *registers)
{
	return 0;
}

// Space is reserved in fixed sizes, so that the bytes go straight to the ring.
static __always_inline void copy(const void *from, __u64 size, const __u64 room)
{
	void *record = bpf_ringbuf_reserve(&ring, room, 0);

	if (!record) {
		dropped++;
		return;
	}
	copied += bpf_probe_read_user(record, size, from) == 0;
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

SEC("uretprobe")
int copy_stack(const __u64 *registers)
{
	const void *from = (void *)registers[STACK_POINTER_WORD];
	__u64 size = stack_top - (__u64)from;

	if (size <= 1024)
		copy(from, size, 1024);
	else if (size <= 4096)
		copy(from, size, 4096);
	else if (size <= 36864)
		copy(from, size, 36864);
	else
		dropped++;
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
