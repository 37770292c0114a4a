// Programs that are tied to each other: by tail calls, a struct_ops, and freplace.
#include "common.h"

SEC("xdp")
int good_tail(struct xdp_md *packet __attribute__((unused)))
{
	return XDP_PASS;
}

SEC("xdp")
int bad_tail(struct xdp_md *packet)
{
	return FIRST_BYTE(packet);
}

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__uint(key_size, 4);
	__array(values, int(struct xdp_md *));
} tails SEC(".maps") = {.values = {good_tail, bad_tail}};

EMPTY_PROGRAM("kprobe/second_stage", only_called)

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__array(values, int(void *));
} stages SEC(".maps") = {.values = {only_called}};

SEC("tc")
int calls_another_type(void *context)
{
	bpf_tail_call(context, &stages, 0);
	return 0;
}

__noinline int replaceable(struct xdp_md *packet)
{
	volatile int action = XDP_PASS;

	return packet ? action : XDP_DROP;
}

SEC("xdp")
int caller(struct xdp_md *packet)
{
	bpf_tail_call(packet, &tails, 0);
	return replaceable(packet);
}

SEC("freplace/replaceable")
int replacement(struct xdp_md *packet __attribute__((unused)))
{
	return XDP_DROP;
}

SEC("freplace/replaceable")
int bad_replacement(struct xdp_md *packet)
{
	return FIRST_BYTE(packet);
}

EMPTY_PROGRAM("freplace/nowhere", orphan)
EMPTY_PROGRAM("struct_ops/good_member", good_member)

SEC("struct_ops/bad_member")
int bad_member(void *context __attribute__((unused)))
{
	return *(volatile int *)bpf_ktime_get_ns();
}

struct tcp_congestion_ops {
	int (*ssthresh)(void *), (*undo_cwnd)(void *);
	char name[16];
};

SEC(".struct_ops")
struct tcp_congestion_ops congestion = {good_member, bad_member, "test"};
