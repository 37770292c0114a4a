#include <bpf/bpf.h>
#include <errno.h>

#include "sources/uprobes/tables.h"
#include "unit.h"

// More threads than the default pid_max lets a test start, so the kernel's map is stood in for.
enum {
	DOCUMENTED_LIMIT = 32768
};

static size_t keys_in_kernel;

int bpf_map_update_elem(MAYBE_UNUSED int fd, MAYBE_UNUSED const void *key,
			MAYBE_UNUSED const void *value, MAYBE_UNUSED __u64 flags)
{
	keys_in_kernel++;
	return 0;
}

int bpf_map_delete_elem(MAYBE_UNUSED int fd, MAYBE_UNUSED const void *key)
{
	keys_in_kernel--;
	return 0;
}

static struct thread_state *add(struct tables *tables, __u32 tid)
{
	return tables_add_thread(tables, (struct thread_state){.tid = tid});
}

static void a_thread_past_the_limit_is_refused_until_one_ends(MAYBE_UNUSED void **state)
{
	AUTO_FREE struct shared_state *shared = xcalloc(1, sizeof(*shared));
	AUTO_FREE struct thread_state *threads = xcalloc(MAX_THREADS, sizeof(*threads));
	struct tables tables = {.shared = shared, .threads = threads};

	for (__u32 tid = 1; tid <= DOCUMENTED_LIMIT; tid++)
		assert_non_null(add(&tables, tid));
	assert_null(add(&tables, 100000));
	assert_int_equal(errno, E2BIG);
	assert_int_equal(keys_in_kernel, DOCUMENTED_LIMIT - SLOT_HINTS);

	tables_remove_thread(&tables, &threads[7]);
	assert_ptr_equal(add(&tables, 100001), &threads[7]);
	assert_null(add(&tables, 100002));
	for (__u32 slot = 0; slot < DOCUMENTED_LIMIT; slot++)
		assert_int_equal(threads[slot].tid, slot == 7 ? 100001 : slot + 1);
	vec_free(&tables.of_threads.free);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_thread_past_the_limit_is_refused_until_one_ends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
