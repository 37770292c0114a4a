#include "record/heapscan/survey.h"

#include "record/heapscan/allocator_memory.h"

static int compare_blocks(const void *left, const void *right)
{
	const struct heap_block *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

static void list_blocks(struct survey *survey)
{
	block_list *blocks = &survey->blocks, *pools = &survey->pools;
	size_t kept = 0, inner_count = survey->heap->inner_blocks.count;

	block_table_list(&survey->heap->inner_blocks, pools);
	block_table_list(&survey->heap->blocks, blocks);
	vec_for_each (block, blocks)
		if (block + 1 < blocks->items + blocks->count &&
		    block[1].address - block->address < block->size)
			vec_push(pools, *block);
		else
			blocks->items[kept++] = *block;
	blocks->count = kept;
	if (pools->count > inner_count)
		qsort(pools->items, pools->count, sizeof(*pools->items), compare_blocks);
}

bool survey_take(struct survey *survey, struct heap *heap, pid_t tid, struct code_files *files,
		 struct survey_cache *cache)
{
	*survey = (struct survey){.cache = cache, .heap = heap, .blocks = cache->room};
	cache->room = (block_list){0};
	if (!memory_map_read(&survey->map, tid))
		return false;
	survey->space = space_new(files);
	space_refresh(survey->space, tid);
	traits_read(&survey->found, survey->space, &cache->traits);
	list_blocks(survey);
	vec_for_each (area, &survey->map.areas)
		if (!area->has_file && !area->is_brk && area->is_writable && area->resident)
			thread_stacks_find(&survey->stacks, &survey->map, area);
	allocator_memory_find(survey);
	return true;
}

void survey_free(struct survey *survey)
{
	memory_map_free(&survey->map);
	space_release(survey->space);
	traits_free(&survey->found);
	vec_free(&survey->cache->room);
	survey->cache->room = survey->blocks;
	survey->cache->room.count = 0;
	vec_free(&survey->pools);
	vec_free(&survey->stacks);
	vec_free(&survey->heaps);
	vec_free(&survey->allocator_only);
	vec_free(&survey->glibc_heaps);
	vec_free(&survey->glibc_bins);
	vec_free(&survey->jemalloc_bases);
}

void survey_cache_free(struct survey_cache *cache)
{
	traits_free_cache(&cache->traits);
	vec_free(&cache->room);
}
