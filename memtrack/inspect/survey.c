#include "inspect/survey.h"

#include <string.h>

#define MIB (1ULL << 20)
#define REGION_SIZE (1ULL << REGION_BITS)
#define GLIBC_HEAP_SIZE (64 * MIB)
#define MIMALLOC_SEGMENT_SIZE (32 * MIB)
#define USUAL_STACK_SIZE (8 * MIB)

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

static void note_symbol(void *context, const struct elf_symbol *symbol)
{
	struct file_traits *traits = context;

	traits->has_glibc |=
		!strcmp(symbol->name, "malloc_info") || !strcmp(symbol->name, "__libc_setup_tls");
	traits->has_jemalloc |= ends_with(symbol->name, "sdallocx");
	traits->has_mimalloc |= !strcmp(symbol->name, "mi_malloc");
	traits->has_tcmalloc |= !strcmp(symbol->name, "tc_malloc") ||
				!strcmp(symbol->name, "TCMallocInternalMalloc");
	if (!strcmp(symbol->name, "exit")) {
		traits->exit_start = symbol->address;
		traits->exit_end = symbol->address + symbol->size;
	}
}

static struct file_traits *read_file_traits(const struct elf_file *file)
{
	struct file_traits *traits = xcalloc(1, sizeof(*traits));
	GElf_Phdr segment;

	elf_file_each_function(file, note_symbol, traits);
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) &&
		    strstr(elf_file_soname(file), "tcmalloc")) {
			traits->tcmalloc_data_start = segment.p_vaddr;
			traits->tcmalloc_data_end = segment.p_vaddr + segment.p_memsz;
		}
	return traits;
}

static void read_traits(struct survey *survey, struct map *cache)
{
	struct file_traits *found = &survey->found;

	vec_for_each (mapping, &survey->space->mappings) {
		struct map_slot *slot =
			mapping->file ? map_slot(cache, mapping->file->identity) : NULL;

		if (!slot)
			continue;
		if (!slot->pointer)
			slot->pointer = read_file_traits(module_file(mapping->file->module));

		const struct file_traits *traits = slot->pointer;

		found->has_glibc |= traits->has_glibc;
		found->has_jemalloc |= traits->has_jemalloc;
		found->has_mimalloc |= traits->has_mimalloc;
		found->has_tcmalloc |= traits->has_tcmalloc;
		if (traits->tcmalloc_data_end) {
			found->tcmalloc_data_start = traits->tcmalloc_data_start + mapping->bias;
			found->tcmalloc_data_end = traits->tcmalloc_data_end + mapping->bias;
		}
		if (traits->exit_end) {
			found->exit_start = traits->exit_start + mapping->bias;
			found->exit_end = traits->exit_end + mapping->bias;
		}
	}
}

// A block that holds others is the memory of a pool, and is treated as plain memory.
static void list_blocks(struct survey *survey)
{
	block_list *blocks = &survey->blocks;
	size_t kept = 0;

	block_table_list(&survey->heap->blocks, blocks);
	vec_for_each (block, blocks)
		if (block + 1 < blocks->items + blocks->count &&
		    block[1].address - block->address < block->size)
			block_table_forget_freed(&survey->heap->blocks, block->address,
						 block->size);
		else
			blocks->items[kept++] = *block;
	blocks->count = kept;
}

static void add_within(range_set *set, const struct area *area, uint64_t start, uint64_t end)
{
	range_set_add(set, MAX(start, area->start), MIN(end, area->end), 0);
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
		    words[2] <= GLIBC_HEAP_SIZE)
			add_within(&survey->heaps, area, at, at + GLIBC_HEAP_SIZE);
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
	const struct file_traits *found = &survey->found;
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
			if (is_apart && !heap->has_earlier_blocks && !heap->has_hidden_blocks)
				add_within(&survey->allocator_only, area, start, start + piece);
		}
	}
	vec_free(&regions);
}

// A guard is a small mapping that cannot be read or, from glibc 2.42, marked pages in the stack's
// own.
static bool is_guard(const struct survey *survey, const struct area *area, uint64_t address)
{
	if (address >= area->start)
		return memory_map_bits(&survey->map, address) & PAGE_GUARD;
	return area > survey->map.areas.items && address == area[-1].start &&
	       area[-1].end == area->start && !area[-1].is_readable && area->start - address <= MIB;
}

// glibc and musl put a thread's descriptor at the top of its stack, and in it the start and the
// size of the whole mapping. Returns that start, or 0.
static uint64_t find_stack_below(struct survey *survey, const struct area *area, uint64_t end)
{
	enum {
		SEARCHED = 32 << 10,
		STEP = 4096,
		MOST_BEFORE_FIELDS = 1792 // of the descriptor
	};
	uint64_t words[STEP / sizeof(uint64_t)];

	for (uint64_t at = end - STEP; end - at <= SEARCHED && at >= area->start; at -= STEP) {
		if (!memory_map_peek(&survey->map, at, words, sizeof(words)))
			continue;
		for (size_t i = 0; i + 1 < ARRAY_SIZE(words); i++)
			if (words[i] < at && words[i] + words[i + 1] == end &&
			    is_guard(survey, area, words[i])) {
				uint64_t top = at + i * sizeof(*words) - MOST_BEFORE_FIELDS;

				range_set_add(&survey->stacks, MAX(words[i], area->start), top,
					      (uint32_t)(end - top));
				return words[i];
			}
	}
	return 0;
}

// The kernel may have merged a stack with other stacks, or with the mapping above it.
static void find_stacks(struct survey *survey, const struct area *area)
{
	uint64_t end = area->end;

	while (end > area->start)
		end = find_stack_below(survey, area, end);
	if (!end && area->end - area->start > USUAL_STACK_SIZE)
		find_stack_below(survey, area, area->start + USUAL_STACK_SIZE);
}

static void classify_area(struct survey *survey, const struct area *area)
{
	const struct file_traits *found = &survey->found;

	if (area->is_brk) {
		add_within(&survey->heaps, area, area->start, area->end);
		return;
	}
	if (area->is_main_stack) {
		add_within(&survey->stacks, area, area->start, area->end);
		return;
	}
	find_stacks(survey, area);
	if (found->has_glibc)
		find_glibc_heaps(survey, area);
	else
		memory_map_each_page(&survey->map, area, find_musl_group,
				     &(struct group_search){survey, area, 0});
	if (found->has_jemalloc)
		find_jemalloc_bases(survey, area);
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
	read_traits(survey, &cache->traits);
	list_blocks(survey);
	vec_for_each (area, &survey->map.areas)
		if (!area->has_file && area->is_writable && area->resident)
			classify_area(survey, area);
	find_used_regions(survey);
	if (!survey->found.has_glibc)
		find_musl_leftovers(survey);
	return true;
}

void survey_free(struct survey *survey)
{
	memory_map_free(&survey->map);
	space_release(survey->space);
	vec_free(&survey->cache->room);
	survey->cache->room = survey->blocks;
	survey->cache->room.count = 0;
	vec_free(&survey->heaps);
	vec_free(&survey->allocator_only);
	vec_free(&survey->stacks);
}

void survey_cache_free(struct survey_cache *cache)
{
	map_for_each (slot, &cache->traits)
		free(slot->pointer);
	map_free(&cache->traits);
	vec_free(&cache->room);
}
