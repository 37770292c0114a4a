// Only its loader knows what to do with these.
#include "common.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
} table SEC(".maps");

const volatile int reads_packet = 0;

EMPTY_PROGRAM("fentry", no_target)
EMPTY_PROGRAM("kprobe/placeholder", renamed)
EMPTY_PROGRAM("kprobe/no_such_function", optional)
EMPTY_PROGRAM("our_own_name", untyped)
EMPTY_PROGRAM("perf_event", sampler)
EMPTY_PROGRAM("perf_event", needs_a_driver)

SEC("xdp")
int switched(struct xdp_md *packet)
{
	return reads_packet ? FIRST_BYTE(packet) : XDP_PASS;
}

SEC("xdp")
int large_value(struct xdp_md *packet __attribute__((unused)))
{
	int key = 0, *values = bpf_map_lookup_elem(&table, &key);

	return values ? values[15] : XDP_PASS;
}
