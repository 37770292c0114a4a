// The tables in which the BPF programs look up threads and probed addresses.
#pragma once

#include <bpf/libbpf.h>

#include "sources/uprobes/protocol.h"
#include "util/vec.h"

struct slots {
	VEC(uint16_t) free;
	uint32_t used;
};

struct tables {
	int thread_slots, sites, stopped_calls;
	struct shared_state *shared;
	struct thread_state *threads;
	struct slots of_threads, of_spaces;
};

// False, with errno set, if they cannot be mapped.
bool tables_open(struct tables *tables, const struct bpf_object *object);
void tables_close(struct tables *tables);

// From here on the thread's calls are recorded. NULL, with errno set, if there is no room for it:
// E2BIG means that MAX_THREADS are there already.
struct thread_state *tables_add_thread(struct tables *tables, struct thread_state initial);
void tables_remove_thread(struct tables *tables, struct thread_state *state);

// The `resident_slot` for the threads of a new address space; or -1, with errno set to E2BIG.
int tables_add_space(struct tables *tables);
void tables_remove_space(struct tables *tables, int slot);

// Only on arm64. False if nothing is known of the thread's last stop.
bool tables_find_stopped_call(const struct tables *tables, pid_t tid, struct stopped_call *call);

// 0 or a negative errno.
int tables_add_site(struct tables *tables, __u64 key, const struct site *site);
void tables_remove_site(struct tables *tables, __u64 key);
