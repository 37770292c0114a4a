#include "record/heapscan/allocator_memory.h"

#define MIB (1ULL << 20)
#define GLIBC_HEAP_SIZE (64 * MIB)
#define MIMALLOC_SEGMENT_SIZE (32 * MIB)

static void add_within(range_set *set, const struct area *area, uint64_t start, uint64_t end)
{
	range_set_add(set, MAX(start, area->start), MIN(end, area->end), 0);
}

// An arena ends with its bins. Both words of an empty bin point 16 bytes before it, and the last is
// always empty. The arena's other links come just before the bins.
static void find_glibc_bins(struct survey *survey, uint64_t start, uint64_t end)
{
	enum {
		LINK_WORDS = 12 + 254,
		FEWEST_EMPTY = 4
	};
	AUTO_FREE uint64_t *words = xmalloc(end - start);
	size_t count =
		proc_read_memory(survey->map.tid, start, words, end - start) / sizeof(*words);
	size_t empty = 0, bins_end = 0;

	for (size_t i = 0; i + 1 < count && (empty < FEWEST_EMPTY || i - bins_end < LINK_WORDS);
	     i++)
		if (words[i] == start + (i - 2) * sizeof(*words) && words[i + 1] == words[i]) {
			empty = i - bins_end < LINK_WORDS ? empty + 1 : 1;
			bins_end = ++i + 1;
		}
	if (empty >= FEWEST_EMPTY)
		range_set_add(&survey->glibc_bins,
			      start + excess_over(bins_end, LINK_WORDS) * sizeof(*words),
			      start + bins_end * sizeof(*words), 0);
}

// Each heap of a thread's arena is aligned, and starts with the arena's address, that of the heap
// before it, and its size.
static void find_glibc_heaps(struct survey *survey, const struct area *area)
{
	uint64_t words[3];

	for (uint64_t at = area->start; at % GLIBC_HEAP_SIZE == 0 && at < area->end;
	     at += GLIBC_HEAP_SIZE)
		if (memory_map_peek(&survey->map, at, words, sizeof(words)) && words[0] &&
		    words[0] % GLIBC_HEAP_SIZE < 256 && words[1] % GLIBC_HEAP_SIZE == 0 &&
		    words[2] <= GLIBC_HEAP_SIZE) {
			add_within(&survey->glibc_heaps, area, at, at + GLIBC_HEAP_SIZE);
			// The first heap of an arena starts with that arena.
			if (words[0] - at < GLIBC_HEAP_SIZE)
				find_glibc_bins(survey, at, at + 4096);
		}
}

// jemalloc keeps the address of each extent in its base blocks. Such a block is aligned, and starts
// with its size, the next one, and a description of its own unused end.
static void find_jemalloc_bases(struct survey *survey, const struct area *area)
{
	uint64_t words[4];

	for (uint64_t at = roundup(area->start, REGION_SIZE); at < area->end; at += REGION_SIZE)
		if (memory_map_peek(&survey->map, at, words, sizeof(words)) && words[0] &&
		    words[0] % REGION_SIZE == 0 && words[0] <= area->end - at &&
		    words[1] % REGION_SIZE == 0 && words[3] - at <= words[0]) {
			add_within(&survey->heaps, area, at, at + words[0]);
			add_within(&survey->allocator_only, area, at, at + words[0]);
			add_within(&survey->jemalloc_bases, area, at, at + words[0]);
		}
}

struct group_search {
	struct survey *survey;
	const struct area *area;
	uint64_t searched;
};

// A group of musl's starts with the address of its record, which points back and has its length.
static void find_musl_group(void *context, uint64_t page, MAYBE_UNUSED uint64_t bits)
{
	enum {
		GROUP_WORD = 2,
		LENGTH_WORD = 4,
		LENGTH_UNIT = 4096
	};
	struct group_search *search = context;
	struct survey *survey = search->survey;
	uint64_t record, words[LENGTH_WORD + 1];

	if (page < search->searched ||
	    !memory_map_peek(&survey->map, page, &record, sizeof(record)) ||
	    !memory_map_peek(&survey->map, record, words, sizeof(words)) ||
	    words[GROUP_WORD] != page)
		return;
	search->searched = page + words[LENGTH_WORD] / LENGTH_UNIT * LENGTH_UNIT;
	add_within(&survey->heaps, search->area, page, search->searched);
}

// musl's loader gives its malloc the unused ends of each file's data pages.
static void find_musl_leftovers(struct survey *survey)
{
	uint64_t page_size = (uint64_t)getpagesize();
	GElf_Phdr segment;

	vec_for_each (mapping, &survey->space->mappings)
		for (int i = 0; mapping->file &&
				gelf_getphdr(module_file(mapping->file->module)->elf, i, &segment);
		     i++) {
			uint64_t start = segment.p_vaddr + mapping->bias,
				 end = start + segment.p_memsz;

			if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W))
				continue;
			range_set_add(&survey->heaps, start & -page_size, start, 0);
			range_set_add(&survey->heaps, end, roundup(end, page_size), 0);
		}
}

// jemalloc and mimalloc map with MAP_NORESERVE, which keeps their memory apart from most other
// mappings, and in large aligned pieces. tcmalloc never unmaps.
static void find_used_regions(struct survey *survey)
{
	const struct traits *found = &survey->found;
	const struct heap *heap = survey->heap;
	uint64_t piece = found->has_mimalloc ? MIMALLOC_SEGMENT_SIZE : REGION_SIZE;
	address_list regions = {0};
	size_t next = 0;

	block_table_regions(&heap->blocks, &regions);
	vec_for_each (area, &survey->map.areas) {
		bool is_apart = area->is_unreserved && (found->has_jemalloc || found->has_mimalloc);

		while (next < regions.count && regions.items[next] + REGION_SIZE <= area->start)
			next++;
		if (area->has_file || !(is_apart || found->has_tcmalloc))
			continue;
		for (size_t i = next; i < regions.count && regions.items[i] < area->end; i++) {
			uint64_t start = regions.items[i] & -piece;

			add_within(&survey->heaps, area, start, start + piece);
			if (is_apart)
				add_within(&survey->allocator_only, area, start, start + piece);
		}
	}
	vec_free(&regions);
}

// A mapping that an allocator makes as it starts up, or inside its operator new, is known by the
// blocks in it. Python's arenas also hold objects from before its pool was watched.
static void apply_notes(struct survey *survey)
{
	const struct traits *found = &survey->found;

	vec_for_each (mapping, &survey->heap->noted_mappings) {
		uint64_t start = mapping->start, end = mapping->end;

		if (mapping->tag == MAPPED_BY_OTHERS &&
		    !block_table_has_history(&survey->heap->blocks, start, end - start)) {
			range_set_remove(&survey->heaps, start, end);
			range_set_remove(&survey->glibc_heaps, start, end);
			range_set_remove(&survey->allocator_only, start, end);
			continue;
		}
		if (mapping->tag == MAPPED_BY_OTHERS && survey->heap->has_custom_blocks)
			continue;
		range_set_add(&survey->heaps, start, end, 0);
		// musl takes blocks for itself without calling malloc.
		if (mapping->tag == MAPPED_BY_ALLOCATOR
			    ? found->has_glibc
			    : (found->has_jemalloc || found->has_mimalloc) &&
				      !survey->heap->has_python_pool)
			range_set_add(&survey->allocator_only, start, end, 0);
	}
}

static bool may_be_heap(const struct area *area)
{
	return !area->has_file && !area->is_main_stack && area->is_writable && area->resident;
}

static void recognise_area(struct survey *survey, const struct area *area)
{
	const struct traits *found = &survey->found;

	if (area->is_brk)
		add_within(found->has_glibc && !found->has_tcmalloc ? &survey->glibc_heaps
								    : &survey->heaps,
			   area, area->start, area->end);
	else if (found->has_glibc)
		find_glibc_heaps(survey, area);
	else
		memory_map_each_page(&survey->map, area, find_musl_group,
				     &(struct group_search){survey, area, 0});
}

void allocator_memory_find(struct survey *survey)
{
	vec_for_each (area, &survey->map.areas)
		if (may_be_heap(area))
			recognise_area(survey, area);
	vec_for_each (range, &survey->glibc_heaps)
		range_set_add(&survey->heaps, range->start, range->end, 0);
	vec_for_each (data, &survey->found.glibc_data)
		find_glibc_bins(survey, roundup(data->start, 8), roundup(data->end, 8));
	find_used_regions(survey);
	if (!survey->found.has_glibc)
		find_musl_leftovers(survey);
	apply_notes(survey);
	if (!heap_knows_all_blocks(survey->heap))
		survey->allocator_only.count = 0;
	vec_for_each (area, &survey->map.areas)
		if (survey->found.has_jemalloc && may_be_heap(area))
			find_jemalloc_bases(survey, area);
}
