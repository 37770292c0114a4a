// Only its loader knows what to do with these.
#include "common.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
} table SEC(".maps");

struct unsized {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, int);
	__type(value, long);
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, 8);
	__type(key, int);
	__array(values, struct unsized);
} of_unsized SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, 8);
	__type(key, int);
	__type(value, int);
} of_undefined SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
	__type(value, long); // as users of cilium/ebpf write it
} events SEC(".maps");

const volatile int reads_packet = 0;

static const volatile struct {
	int other;
	union {
		int is_safe;
	};
} mode = {0};

static __always_inline int inner_value(void *outer, int index)
{
	int key = 0;
	void *inner = bpf_map_lookup_elem(outer, &key);
	int *values = inner ? bpf_map_lookup_elem(inner, &key) : NULL;

	return values ? values[index] : 0;
}

SEC("xdp")
int inner_unsized(struct xdp_md *packet __attribute__((unused)))
{
	return inner_value(&of_unsized, 1);
}

SEC("xdp")
int inner_undefined(struct xdp_md *packet __attribute__((unused)))
{
	return inner_value(&of_undefined, 15);
}

SEC("xdp")
int anonymous_member(struct xdp_md *packet)
{
	return mode.is_safe ? XDP_PASS : FIRST_BYTE(packet);
}

SEC("xdp")
int typed_ring(struct xdp_md *packet __attribute__((unused)))
{
	return bpf_ringbuf_query(&events, 0) > 0;
}

SEC("our_own_name")
int sleeps(void *context __attribute__((unused)))
{
	char byte;

	return bpf_copy_from_user(&byte, 1, NULL) < 0;
}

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
