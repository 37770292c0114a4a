// Rejections whose reason is easily mistaken.
#include "common.h"

const volatile int is_new_kernel = 0;

SEC("xdp")
int helper_in_dead_code(struct xdp_md *packet)
{
	if (is_new_kernel)
		return bpf_xdp_get_buff_len(packet) > 0; // Linux 5.18
	return FIRST_BYTE(packet);
}

SEC("xdp")
int helper_in_live_code(struct xdp_md *packet)
{
	return bpf_xdp_get_buff_len(packet) > 1;
}

SEC("xdp")
int endless(struct xdp_md *packet)
{
	while (*(volatile __u32 *)&packet->rx_queue_index)
		;
	return XDP_PASS;
}

struct task_struct {
	int no_such_field;
} __attribute__((preserve_access_index));

SEC("tp_btf/task_newtask")
int missing_field(struct task_struct **arguments)
{
	return arguments[0]->no_such_field;
}

#define KEEP_WHOLE(array) __asm__ volatile("" : : "r"(array) : "memory")

static __noinline int fill_stack(int seed)
{
	volatile char bytes[320];

	bytes[0] = (char)seed;
	KEEP_WHOLE(bytes);
	return bytes[0];
}

SEC("xdp")
int deep_stack(struct xdp_md *packet)
{
	volatile char bytes[320];

	bytes[0] = (char)fill_stack((int)packet->rx_queue_index);
	KEEP_WHOLE(bytes);
	return bytes[0];
}

SEC("xdp")
int shallow_stack(struct xdp_md *packet)
{
	return fill_stack((int)packet->rx_queue_index);
}
