// Maps and externs that only some of the programs use, and maps that a loader would size.
#include "common.h"

struct {
	__uint(type, BPF_MAP_TYPE_STACK_TRACE);
	__uint(key_size, 4);
} stacks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_BLOOM_FILTER); // Linux 5.16
	__uint(max_entries, 8);
	__type(value, int);
} bloom SEC(".maps");

struct inner {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, int);
	__type(value, int);
} inner SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__array(values, struct inner);
} outer SEC(".maps") = {.values = {&inner}};

extern void bpf_rcu_read_lock(void) __ksym; // Linux 6.2
extern void bpf_rcu_read_unlock(void) __ksym;
extern int CONFIG_NO_SUCH_OPTION __kconfig;
static int calls;

SEC("perf_event")
int sized(void *context)
{
	long id = bpf_get_stackid(context, &stacks, 0);

	calls++;
	return bpf_ringbuf_output(&ring, &id, sizeof(id), 0) < 0;
}

static __noinline int peek(int value)
{
	return bpf_map_peek_elem(&bloom, &value) < 0;
}

static __noinline int peek_twice(int value)
{
	return peek(value) + peek(value + 1);
}

SEC("raw_tp/sys_enter")
int new_map(void *context __attribute__((unused)))
{
	return peek_twice(calls);
}

SEC("raw_tp/sys_enter")
int nested(void *context __attribute__((unused)))
{
	int key = 0;

	return !bpf_map_lookup_elem(&outer, &key);
}

SEC("fentry/vfs_read")
int new_kfunc(void *context __attribute__((unused)))
{
	bpf_rcu_read_lock();
	bpf_rcu_read_unlock();
	return 0;
}

SEC("raw_tp/sys_enter")
int unknown_option(void *context __attribute__((unused)))
{
	return CONFIG_NO_SUCH_OPTION;
}

EMPTY_PROGRAM("raw_tp/sys_enter", uses_nothing)
