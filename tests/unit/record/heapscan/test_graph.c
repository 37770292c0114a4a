#include "record/heapscan/graph.h"
#include "unit.h"

enum {
	COUNT = 60
};

static unsigned int seed = 1;

static uint32_t below(uint32_t limit)
{
	return (uint32_t)rand_r(&seed) % limit;
}

// Empty, small and large blocks, touching each other and far apart.
static block_list scatter(void)
{
	static const uint32_t scales[] = {1, 100, 5000, 200000};
	block_list blocks = {0};

	for (uint64_t at = 1 << 20; blocks.count < COUNT; at += below(scales[below(4)])) {
		uint64_t size = below(scales[below(4)]);

		vec_push(&blocks, {at, size});
		at += size ?: 1;
	}
	return blocks;
}

static uint32_t find_slowly(const block_list *blocks, uint64_t address)
{
	for (uint32_t i = 0; i < blocks->count; i++)
		if (address - blocks->items[i].address < (blocks->items[i].size ?: 1))
			return i;
	return NO_BLOCK;
}

static void finds_the_block_around_an_address(MAYBE_UNUSED void **state)
{
	for (int round = 0; round < 200; round++) {
		block_list blocks = scatter();
		struct graph graph;

		graph_open(&graph, &blocks);
		vec_for_each (block, &blocks) {
			const uint64_t offsets[] = {-1ULL, 0, block->size / 2, block->size - 1,
						    block->size};

			for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
				assert_int_equal(graph_find(&graph, block->address + offsets[i]),
						 find_slowly(&blocks, block->address + offsets[i]));
		}
		graph_close(&graph);
		vec_free(&blocks);
	}
}

// Block COUNT stands for the roots.
static void check_fates(const struct graph *graph, bool leads[COUNT + 1][COUNT + 1])
{
	for (int via = 0; via < COUNT; via++)
		for (int from = 0; from <= COUNT; from++)
			for (int to = 0; to < COUNT; to++)
				leads[from][to] |= leads[from][via] && leads[via][to];
	for (int block = 0; block < COUNT; block++) {
		int direct_sources = 0, lost_sources = 0, sources_on_cycle = 0;

		assert_int_equal(graph->fates[block] == BLOCK_REACHABLE, leads[COUNT][block]);
		for (int from = 0; from < COUNT; from++)
			direct_sources += from != block && graph->fates[from] == BLOCK_LOST &&
					  leads[from][block];
		if (graph->fates[block] == BLOCK_REACHABLE)
			continue;
		assert_int_equal(graph->fates[block] == BLOCK_LOST_INDIRECTLY, direct_sources > 0);
		for (int from = 0; from < COUNT; from++) {
			lost_sources += from != block && leads[from][block];
			sources_on_cycle +=
				from != block && leads[from][block] && leads[block][from];
		}
		assert_int_equal(graph->is_in_cycle && graph->is_in_cycle[block],
				 lost_sources && lost_sources == sources_on_cycle);
	}
}

static void a_loss_is_indirect_when_a_direct_one_leads_to_it(MAYBE_UNUSED void **state)
{
	for (int round = 0; round < 200; round++) {
		bool leads[COUNT + 1][COUNT + 1] = {0};
		block_list blocks = scatter();
		struct graph graph;
		uint32_t root = below(COUNT);

		graph_open(&graph, &blocks);
		graph_add_root(&graph, root);
		leads[COUNT][root] = true;
		for (uint32_t from = 0; from < COUNT; from++)
			for (uint32_t pointers = below(3); pointers; pointers--) {
				uint32_t to = below(COUNT);

				graph_add_pointer(&graph, from, to);
				leads[from][to] = true;
			}
		graph_decide(&graph);
		check_fates(&graph, leads);
		graph_close(&graph);
		vec_free(&blocks);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(finds_the_block_around_an_address),
		cmocka_unit_test(a_loss_is_indirect_when_a_direct_one_leads_to_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
