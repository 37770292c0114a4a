// Each of these faults makes libbpf refuse a whole object. Only its own program is to blame.
#include "common.h"

extern int variable_elsewhere;
extern void function_elsewhere(int);
extern _Bool CONFIG_VETH __kconfig __weak; // it is "m"
extern int CONFIG_HZ __kconfig;
extern const char runqueues __ksym; // it is a struct
int misplaced SEC("our_own_data") = 1;

struct locked {
	struct bpf_spin_lock lock;
	int count;
};

// The kernel takes a lock only if it accepts the object's BTF.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, int);
	__type(value, struct locked);
} counts SEC(".maps");

#define RETURNING(name, value)                                                                     \
	SEC("tc") int name(void *context __attribute__((unused)))                                  \
	{                                                                                          \
		return value;                                                                      \
	}

RETURNING(lacks_a_variable, variable_elsewhere)
RETURNING(lacks_a_function, (function_elsewhere(1), 0))
RETURNING(mistyped_option, CONFIG_VETH)
RETURNING(mistyped_symbol, (int)(long)&runqueues)
RETURNING(misplaced_data, misplaced)

SEC("tc")
int innocent(void *context __attribute__((unused)))
{
	int key = 0;
	struct locked *value = bpf_map_lookup_elem(&counts, &key);

	if (value) {
		bpf_spin_lock(&value->lock);
		value->count += CONFIG_HZ;
		bpf_spin_unlock(&value->lock);
	}
	return 0;
}
