// A program that every verifier must reject: it reads through a pointer that may be null.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, int);
	__type(value, int);
} values SEC(".maps");

SEC("uprobe")
int unchecked_lookup(void *context __attribute__((unused)))
{
	int key = 0;
	int *value = bpf_map_lookup_elem(&values, &key);

	return *value;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
