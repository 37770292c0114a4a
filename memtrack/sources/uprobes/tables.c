#include "sources/uprobes/tables.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#define THREADS_SIZE (MAX_THREADS * sizeof(struct thread_state))

static void *map_array(const struct bpf_object *object, const char *name, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
			    bpf_object__find_map_fd_by_name(object, name), 0);

	return memory == MAP_FAILED ? NULL : memory;
}

bool tables_open(struct tables *tables, const struct bpf_object *object)
{
	tables->thread_slots = bpf_object__find_map_fd_by_name(object, "thread_slots");
	tables->sites = bpf_object__find_map_fd_by_name(object, "sites");
	tables->stopped_calls = bpf_object__find_map_fd_by_name(object, "stopped_calls");
	tables->shared = map_array(object, "shared", sizeof(*tables->shared));
	tables->threads = map_array(object, "thread_states", THREADS_SIZE);
	return tables->shared && tables->threads;
}

void tables_close(struct tables *tables)
{
	if (tables->threads)
		munmap(tables->threads, THREADS_SIZE);
	if (tables->shared)
		munmap(tables->shared, sizeof(*tables->shared));
	vec_free(&tables->of_threads.free);
	vec_free(&tables->of_spaces.free);
}

static int take_slot(struct slots *slots)
{
	if (slots->free.count)
		return slots->free.items[--slots->free.count];
	if (slots->used < MAX_THREADS)
		return (int)slots->used++;
	errno = E2BIG;
	return -1;
}

// The hash map is only for threads whose hint is taken. It is slower, and while a task that changes
// one is preempted, the kernel skips trace events' programs on its CPU.
static struct thread_state *hinted_thread(const struct tables *tables, __u32 tid)
{
	return &tables->threads[tables->shared->slot_hints[tid % SLOT_HINTS]];
}

struct thread_state *tables_add_thread(struct tables *tables, struct thread_state initial)
{
	int slot = take_slot(&tables->of_threads);

	if (slot < 0)
		return NULL;

	uint32_t tid = TAKE(initial.tid, 0);
	struct thread_state *state = &tables->threads[slot];
	const struct thread_state *hinted = hinted_thread(tables, tid);
	bool has_hint = !hinted->tid || hinted->tid % SLOT_HINTS != tid % SLOT_HINTS;

	*state = initial;
	if (!has_hint && bpf_map_update_elem(tables->thread_slots, &tid, &slot, BPF_ANY)) {
		vec_push(&tables->of_threads.free, (uint16_t)slot);
		return NULL;
	}
	__atomic_store_n(&state->tid, tid, __ATOMIC_RELEASE);
	if (has_hint)
		tables->shared->slot_hints[tid % SLOT_HINTS] = (__u16)slot;
	return state;
}

void tables_remove_thread(struct tables *tables, struct thread_state *state)
{
	if (hinted_thread(tables, state->tid) != state)
		bpf_map_delete_elem(tables->thread_slots, &state->tid);
	state->tid = 0;
	vec_push(&tables->of_threads.free, (uint16_t)(state - tables->threads));
}

int tables_add_space(struct tables *tables)
{
	int slot = take_slot(&tables->of_spaces);

	if (slot >= 0)
		tables->shared->resident[slot] = (struct resident_counts){0};
	return slot;
}

void tables_remove_space(struct tables *tables, int slot)
{
	vec_push(&tables->of_spaces.free, (uint16_t)slot);
}

bool tables_find_stopped_call(const struct tables *tables, pid_t tid, struct stopped_call *call)
{
	return !bpf_map_lookup_elem(tables->stopped_calls, &tid, call);
}

int tables_add_site(struct tables *tables, __u64 key, const struct site *site)
{
	struct cached_site *cached = &tables->shared->cached_sites[site_cache_index(key)];

	// Another site's entry stays, since a thread may be reading it.
	if (!cached->key || cached->key == key) {
		cached->site = *site;
		__atomic_store_n(&cached->key, key, __ATOMIC_RELEASE);
		return 0;
	}
	return bpf_map_update_elem(tables->sites, &key, site, BPF_ANY);
}

void tables_remove_site(struct tables *tables, __u64 key)
{
	struct cached_site *cached = &tables->shared->cached_sites[site_cache_index(key)];

	if (cached->key == key)
		cached->key = 0;
	else
		bpf_map_delete_elem(tables->sites, &key);
}
