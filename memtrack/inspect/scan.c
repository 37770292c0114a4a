#include "inspect/scan.h"

#include <errno.h>

#include "inspect/graph.h"
#include "tracee/tracee.h"
#include "util/log.h"

enum {
	BUFFER_SIZE = 256 << 10,
	WORD = sizeof(uint64_t),
	GLIBC_HEADER = 2 * WORD,
	GLIBC_BIN_WORDS = 2 * 128,
};

struct scan {
	const struct survey *survey;
	struct thread_roots threads;
	struct graph graph;
	const struct area *area;
	uint64_t start, size; // of the pages that are waiting to be read
	uint64_t *buffer;
	uint32_t next_block; // the first that ends after the last word looked at
	bool is_gone;
};

// An arena ends with its bins, of which the last are nearly always empty. Both words of an empty
// bin point to a header's length before it.
static bool is_in_glibc_arena(const struct scan *scan, uint64_t address)
{
	uint64_t words[GLIBC_BIN_WORDS + 4];
	size_t count =
		proc_read_memory(scan->survey->map.tid, address, words, sizeof(words)) / WORD;

	for (size_t i = 0; i + 1 < count; i++)
		if (words[i] == address + i * WORD - GLIBC_HEADER && words[i + 1] == words[i])
			return true;
	return false;
}

// glibc points to a free chunk by its header, whose first word is the last of the block before it.
static bool is_link_to_free_chunk(const struct scan *scan, uint64_t address, uint64_t pointer,
				  uint32_t target)
{
	const struct survey *survey = scan->survey;
	const struct block *block = &survey->blocks.items[target];
	const struct heap *heap = survey->heap;

	if (!survey->found.has_glibc || pointer % GLIBC_HEADER || pointer == block->address ||
	    block->address + block->size - pointer > WORD)
		return false;
	return (!heap->has_earlier_blocks && !heap->has_hidden_blocks &&
		range_set_find(&survey->heaps, address)) ||
	       is_in_glibc_arena(scan, address);
}

// tcmalloc keeps the first and last block of each batch of freed ones, even after handing it out.
static bool is_end_of_freed_batch(const struct scan *scan, uint64_t address, uint64_t pointer)
{
	const struct survey *survey = scan->survey;
	uint64_t other_end;

	return address >= survey->found.tcmalloc_data_start &&
	       address < survey->found.tcmalloc_data_end &&
	       block_table_was_freed(&survey->heap->blocks, pointer) &&
	       memory_map_peek(&survey->map, address ^ WORD, &other_end, sizeof(other_end)) &&
	       range_set_find(&survey->heaps, other_end);
}

static bool is_root(const struct scan *scan, uint64_t address)
{
	const struct survey *survey = scan->survey;
	const struct heap *heap = survey->heap;

	// Elsewhere, the memory of a freed block may have been unmapped, and be the program's by
	// now.
	if (!heap->has_hidden_blocks && block_table_was_freed(&heap->blocks, address) &&
	    range_set_find(&survey->heaps, address))
		return false;
	return range_set_find(&scan->threads.live, address) ||
	       !(range_set_find(&scan->threads.dead, address) ||
		 range_set_find(&heap->own, address) ||
		 range_set_find(&survey->allocator_only, address));
}

static void note_pointer(struct scan *scan, uint64_t address, uint64_t pointer, uint32_t target)
{
	const block_list *blocks = &scan->survey->blocks;

	while (scan->next_block < blocks->count &&
	       blocks->items[scan->next_block].address + blocks->items[scan->next_block].size <=
		       address)
		scan->next_block++;

	const struct block *source = blocks->items + scan->next_block;

	if (scan->next_block < blocks->count && source->address <= address) {
		if (address + WORD <= source->address + source->size)
			graph_add_pointer(&scan->graph, scan->next_block, target);
	} else if (scan->graph.fates[target] != BLOCK_REACHABLE && is_root(scan, address) &&
		   !is_link_to_free_chunk(scan, address, pointer, target) &&
		   !is_end_of_freed_batch(scan, address, pointer)) {
		log_debug("the word at %#lx holds the block at %#lx, of %lu bytes", address,
			  blocks->items[target].address, blocks->items[target].size);
		graph_add_root(&scan->graph, target);
	}
}

static void read_waiting_pages(struct scan *scan)
{
	uint64_t page_size = (uint64_t)getpagesize();

	for (uint64_t at = scan->start, end = at + TAKE(scan->size, 0); at < end;) {
		size_t got = proc_read_memory(scan->survey->map.tid, at, scan->buffer, end - at);

		scan->is_gone |= !got && errno != EFAULT;
		for (size_t i = 0; i < got / WORD; i++) {
			uint32_t target = scan->buffer[i]
						  ? graph_find(&scan->graph, scan->buffer[i])
						  : NO_BLOCK;

			if (target != NO_BLOCK)
				note_pointer(scan, at + i * WORD, scan->buffer[i], target);
		}
		at += got ?: page_size;
	}
}

// A file's page that the process has not written holds no pointer.
static void take_page(void *context, uint64_t page, uint64_t bits)
{
	struct scan *scan = context;

	if ((bits & PAGE_OF_FILE) && !scan->area->is_shared)
		return;
	if (page != scan->start + scan->size || scan->size == BUFFER_SIZE) {
		read_waiting_pages(scan);
		scan->start = page;
	}
	scan->size += (uint64_t)getpagesize();
}

static bool may_hold_pointers(const struct survey *survey, const struct area *area)
{
	const struct address_range *own = range_set_find(&survey->heap->own, area->start);

	if (!area->is_readable || area->is_device || area->is_uprobes)
		return false;
	if (area->is_shared)
		return area->is_writable && (area->resident || area->uncounted) &&
		       !(own && own->end >= area->end);
	return (area->anonymous || area->uncounted) &&
	       !(area->has_file && area->is_executable && !area->is_writable);
}

static void read_memory(struct scan *scan)
{
	vec_for_each (value, &scan->threads.registers) {
		uint32_t target = graph_find(&scan->graph, *value);

		if (target != NO_BLOCK)
			graph_add_root(&scan->graph, target);
	}
	vec_for_each (area, &scan->survey->map.areas) {
		scan->area = area;
		if (may_hold_pointers(scan->survey, area))
			memory_map_each_page(&scan->survey->map, area, take_page, scan);
	}
	read_waiting_pages(scan);
}

// A kill takes every thread out of its stop, and the memory may then be gone.
static bool is_still_stopped(const struct stopped_threads *threads)
{
	return !threads->tids.count || tracee_state(threads->tids.items[0]).pc;
}

const char *scan_for_leaks(struct recording *recording, pid_t pid, const struct survey *survey,
			   const struct stopped_threads *threads)
{
	if (survey->blocks.count >= NO_BLOCK)
		return "it has over 4 billion live blocks";

	AUTO_FREE uint64_t *buffer = xmalloc(BUFFER_SIZE);
	struct scan scan = {.survey = survey, .buffer = buffer};
	bool is_whole = thread_roots_find(&scan.threads, survey, threads);
	uint64_t now_ns = monotonic_ns();

	graph_open(&scan.graph, &survey->blocks);
	if (is_whole)
		read_memory(&scan);
	is_whole = is_whole && !scan.is_gone && is_still_stopped(threads);
	graph_decide(&scan.graph);
	for (size_t i = 0; is_whole && i < survey->blocks.count; i++)
		if (scan.graph.fates[i] != BLOCK_REACHABLE)
			recording_event(recording, NULL,
					&(struct trace_event){
						TRACE_UNREACHABLE, (uint32_t)pid, (uint32_t)pid,
						.time_ns = now_ns,
						.unreachable = {survey->blocks.items[i].address,
								scan.graph.fates[i] ==
									BLOCK_LOST_INDIRECTLY}});
	graph_close(&scan.graph);
	thread_roots_free(&scan.threads);
	return is_whole ? NULL : "it was killed during the scan";
}
