#include "record/heapscan/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "process/tracee.h"
#include "record/heapscan/constants.h"
#include "record/heapscan/kernel_roots.h"
#include "record/note.h"
#include "util/log.h"
#include "util/regular_file.h"

#define ADDRESS_MASK ((1ULL << 48) - 1)

enum {
	BUFFER_SIZE = 256 << 10,
	WORD = sizeof(uint64_t),
	CHUNK_ALIGNMENT = 2 * WORD,
	// A thread's table of its thread-local blocks is pointed to at its second entry.
	TLS_TABLE_OFFSET = 2 * WORD,
	MOST_FAULTED_BYTES = 256 << 10,
	LOOK_AHEAD = 32,   // words
	NEARBY = 64 << 10, // bytes
};

struct scan {
	const struct survey *survey;
	struct thread_roots threads;
	struct graph *graph;
	struct capture *capture; // or NULL
	const struct area *area;
	uint64_t start, size; // of the pages that are waiting to be read
	uint64_t *buffer;
	struct constants constants;
	int memory;          // /proc/PID/mem, which also reads pages that the program has protected
	uint32_t next_block; // the first that ends after the last word looked at
	size_t next_pool;
	uint64_t pools_end; // of those that start at or before that word
	bool is_gone, has_secret_pages;
};

static uint64_t least_glibc_chunk(const struct heap_block *block)
{
	return roundup(MAX(block->size, 3 * WORD) + WORD, CHUNK_ALIGNMENT);
}

// Whether the allocator has said how large the block is.
static bool has_exact_size(const struct survey *survey, const struct heap_block *block)
{
	const struct address_range *mapping =
		range_set_find(&survey->heap->noted_mappings, block->address);

	return (survey->heap->gets_notes && !survey->heap->has_inexact_extents) ||
	       (mapping && mapping->tag == MAPPED_BY_ALLOCATOR);
}

// Otherwise, the most that a known allocator would have given. glibc's chunks may be 16 bytes
// larger than needed, and the others have four sizes for each power of two. They add an
// alignment to the size, and shrink a block in place down to half.
static uint64_t usable_end(const struct survey *survey, const struct heap_block *block)
{
	uint64_t size = MAX(block->size, 3 * WORD);
	uint64_t step = MAX(CHUNK_ALIGNMENT, 1ULL << (61 - __builtin_clzll(size - 1)));

	if (has_exact_size(survey, block))
		return block->address + block->size;
	if (range_set_find(&survey->glibc_heaps, block->address))
		return block->address + least_glibc_chunk(block) + WORD;
	if (block->is_roomy)
		return block->address + 2 * (size + (block->address & -block->address));
	return block->address + roundup(block->size ?: 1, step);
}

// The chunk's header tells whether it has those 16 bytes. If not, they begin the next chunk, where
// a freed one has a link or an old pointer.
static bool is_in_next_glibc_chunk(const struct survey *survey, const struct heap_block *block,
				   uint64_t address)
{
	uint64_t header;

	return address + WORD >= block->address + least_glibc_chunk(block) &&
	       range_set_find(&survey->glibc_heaps, block->address) &&
	       memory_map_peek(&survey->map, block->address - WORD, &header, sizeof(header)) &&
	       header - header % CHUNK_ALIGNMENT == least_glibc_chunk(block);
}

// glibc points to a free chunk by its header, whose first word is the last of the block before it.
static bool may_be_chunk_header(const struct heap_block *block, uint64_t pointer)
{
	return pointer % CHUNK_ALIGNMENT == 0 && pointer != block->address &&
	       block->address + block->size - pointer <= WORD;
}

// A pointer to an empty array at a block's end points just past the block. But so may an
// allocator's pointer to the next block; only glibc's can be told apart.
static uint32_t find_block_before(const struct scan *scan, uint64_t pointer)
{
	uint32_t block = graph_find_end(scan->graph, pointer);

	if (block == NO_BLOCK)
		return NO_BLOCK;
	return pointer % WORD || range_set_find(&scan->survey->glibc_heaps, pointer) ||
			       (pointer % CHUNK_ALIGNMENT &&
				!block_table_was_freed(&scan->survey->heap->blocks, pointer))
		       ? block
		       : NO_BLOCK;
}

// A pointer may have a tag in the bits that addresses leave free.
static inline uint32_t find_target(const struct scan *scan, uint64_t *word)
{
	if (!graph_may_hold(scan->graph, *word) &&
	    !graph_may_hold(scan->graph, *word &= ADDRESS_MASK))
		return NO_BLOCK;

	uint32_t target = graph_find(scan->graph, *word);

	return target == NO_BLOCK ? find_block_before(scan, *word) : target;
}

// tcmalloc keeps the first and last block of each batch of freed ones, even after handing it out.
static bool is_end_of_freed_batch(const struct survey *survey, uint64_t address, uint64_t pointer)
{
	uint64_t other_end;

	return range_set_find(&survey->found.tcmalloc_data, address) &&
	       block_table_was_freed(&survey->heap->blocks, pointer) &&
	       memory_map_peek(&survey->map, address ^ WORD, &other_end, sizeof(other_end)) &&
	       range_set_find(&survey->heaps, other_end);
}

// Each thread caches parts of jemalloc's tree of extents: the round address at which a leaf's range
// starts, and then the leaf. Any block may lie across that address.
static bool is_key_of_extent_tree(const struct survey *survey, uint64_t address, uint64_t pointer)
{
	uint64_t leaf;

	return survey->jemalloc_bases.count && pointer % REGION_SIZE == 0 &&
	       memory_map_peek(&survey->map, address + WORD, &leaf, sizeof(leaf)) &&
	       range_set_find(&survey->jemalloc_bases, leaf);
}

static bool is_allocators_link(const struct survey *survey, uint64_t address, uint64_t pointer,
			       const struct heap_block *target)
{
	if (range_set_find(&survey->glibc_bins, address))
		return pointer != target->address;
	if (may_be_chunk_header(target, pointer) && heap_knows_all_blocks(survey->heap) &&
	    range_set_find(&survey->glibc_heaps, address))
		return true;
	return is_end_of_freed_batch(survey, address, pointer) ||
	       is_key_of_extent_tree(survey, address, pointer);
}

static bool is_in_pool(struct scan *scan, uint64_t address)
{
	const block_list *pools = &scan->survey->pools;

	for (const struct heap_block *pool;
	     scan->next_pool < pools->count &&
	     (pool = &pools->items[scan->next_pool])->address <= address;
	     scan->next_pool++)
		scan->pools_end = MAX(scan->pools_end, pool->address + pool->size);
	return address < scan->pools_end;
}

// Memory outside the allocator's may have been unmapped since, and be the program's by now. Notes
// tell of that. A pool of the user's may hand out blocks through functions that are not recorded.
static bool is_in_freed_block(const struct survey *survey, uint64_t address, bool is_pooled)
{
	const struct heap *heap = survey->heap;

	if (heap->has_hidden_blocks || !block_table_was_freed(&heap->blocks, address) || is_pooled)
		return false;
	return range_set_find(&survey->heaps, address) ||
	       (!heap->has_custom_blocks && range_set_find(&heap->noted_mappings, address));
}

static bool is_root(struct scan *scan, uint64_t address)
{
	const struct survey *survey = scan->survey;
	bool is_pooled = is_in_pool(scan, address);

	if (range_set_find(&scan->threads.live, address))
		return true;
	return !range_set_find(&scan->threads.dead, address) &&
	       !range_set_find(&survey->heap->own, address) &&
	       !is_in_freed_block(survey, address, is_pooled) &&
	       (is_pooled || !range_set_find(&survey->allocator_only, address));
}

// The block whose bytes include the word, or NO_BLOCK. `is_certain` is false if the word lies
// beyond the size that was asked for, where the allocator may have left room.
static uint32_t find_source(struct scan *scan, uint64_t address, bool *is_certain)
{
	const block_list *blocks = &scan->survey->blocks;

	while (scan->next_block < blocks->count &&
	       blocks->items[scan->next_block].address + blocks->items[scan->next_block].size <
		       address + WORD &&
	       blocks->items[scan->next_block].address <= address)
		scan->next_block++;
	*is_certain = scan->next_block < blocks->count &&
		      blocks->items[scan->next_block].address <= address;
	if (*is_certain)
		return scan->next_block;
	return scan->next_block &&
			       address + WORD <= usable_end(scan->survey,
							    &blocks->items[scan->next_block - 1])
		       ? scan->next_block - 1
		       : NO_BLOCK;
}

static void add_link(struct scan *scan, uint32_t source, uint64_t address, uint32_t target,
		     uint64_t pointer)
{
	if (scan->capture)
		capture_pointer(scan->capture, source, address, target, pointer);
	else if (source == NO_BLOCK)
		graph_add_root(scan->graph, target);
	else
		graph_add_pointer(scan->graph, source, target);
}

static void note_pointer(struct scan *scan, uint64_t address, uint64_t pointer, uint32_t target)
{
	const struct heap_block *block = &scan->survey->blocks.items[target];
	bool is_in_block;
	uint32_t source = find_source(scan, address, &is_in_block);

	// A stack may be a block, and has its thread's own variables in it.
	if (is_in_block && source != NO_BLOCK) {
		if ((!scan->threads.dead.count || !range_set_find(&scan->threads.dead, address)) &&
		    !is_key_of_extent_tree(scan->survey, address, pointer))
			add_link(scan, source, address, target, pointer);
		return;
	}
	if (scan->graph->fates[target] == BLOCK_REACHABLE ||
	    is_allocators_link(scan->survey, address, pointer, block))
		return;
	if (source != NO_BLOCK &&
	    !is_in_next_glibc_chunk(scan->survey, &scan->survey->blocks.items[source], address))
		add_link(scan, source, address, target, pointer);
	if (is_root(scan, address)) {
		log_debug("the word at %#lx points %lu bytes into the block at %#lx, of %lu bytes",
			  address, pointer - block->address, block->address, block->size);
		add_link(scan, NO_BLOCK, address, target, pointer);
	} else if (pointer == block->address + TLS_TABLE_OFFSET &&
		   range_set_find(&scan->threads.spare, address)) {
		if (scan->capture)
			add_link(scan, NO_BLOCK, address, target, pointer);
		else
			graph_add_spare(scan->graph, target);
	}
}

// Where blocks touch, a pointer to the end of one is also a pointer to the next. Nothing tells the
// two apart in general. But glibc's FILE starts with a known number, and then has eight pointers
// into its buffer or to its end.
static bool is_end_of_stream_buffer(const struct scan *scan, size_t index, size_t count,
				    uint32_t target)
{
	enum {
		BUFFER_POINTERS = 8,
		BUFFER_START = 7,
		STREAM_MAGIC = 0xfbad
	};
	const struct heap_block *block = &scan->survey->blocks.items[target];
	const uint64_t *word = scan->buffer + index, *end = scan->buffer + count;

	if (*word != block->address || !target || block[-1].address + block[-1].size != *word)
		return false;
	for (const uint64_t *flags = word - 1;
	     flags >= scan->buffer && flags >= word - BUFFER_POINTERS; flags--)
		if (*flags >> 16 == STREAM_MAGIC && flags + BUFFER_START < end)
			return flags[BUFFER_START] == block[-1].address;
	return false;
}

static bool is_in_own_thread_state(const struct scan *scan, size_t index)
{
	for (size_t back = 1; back < OWN_THREAD_STATE_SIZE / WORD && back <= index; back++)
		if (scan->buffer[index - back] == OWN_THREAD_STATE_MARK)
			return true;
	return false;
}

static size_t read_pages(struct scan *scan, uint64_t start, uint64_t size)
{
	pid_t tid = scan->survey->map.tid;

	if (scan->area->is_readable) {
		size_t got = proc_read_memory(tid, start, scan->buffer, size);

		scan->is_gone |= !got && errno != EFAULT;
		return got;
	}
	if (scan->memory < 0) {
		AUTO_FREE char *path = xasprintf("/proc/%d/mem", tid);

		scan->memory = open(path, O_RDONLY | O_CLOEXEC);
	}

	ssize_t got = pread(scan->memory, scan->buffer, size, (off_t)start);

	return got < 0 ? 0 : (size_t)got;
}

static inline bool leads_far(const struct scan *scan, uint64_t word, uint64_t address)
{
	return graph_may_hold(scan->graph, word) && word - address + NEARBY > 2ULL * NEARBY;
}

// A hash table's pointers lead all over the heap, and finding them would mostly wait for memory.
static inline void look_ahead(const struct scan *scan, const uint64_t *word, uint64_t address)
{
	if (leads_far(scan, word[2L * LOOK_AHEAD], address))
		graph_expect_later(scan->graph, word[2L * LOOK_AHEAD]);
	if (leads_far(scan, word[LOOK_AHEAD], address))
		graph_expect_soon(scan->graph, word[LOOK_AHEAD]);
}

static void search_words(struct scan *scan, uint64_t start, size_t count)
{
	bool has_own_state = false;

	if (scan->capture)
		capture_words(scan->capture, start, scan->buffer, count);
	for (size_t i = 0; i < count; i++) {
		if (i + 2L * LOOK_AHEAD < count)
			look_ahead(scan, scan->buffer + i, start + i * WORD);

		uint64_t pointer = scan->buffer[i];
		uint32_t target = find_target(scan, &pointer);

		has_own_state |= scan->buffer[i] == OWN_THREAD_STATE_MARK;
		if (target == NO_BLOCK || (has_own_state && is_in_own_thread_state(scan, i)) ||
		    is_end_of_stream_buffer(scan, i, count, target) ||
		    (pointer <= UINT32_MAX &&
		     constants_include(&scan->constants, scan->survey->map.tid, scan->area,
				       start + i * WORD, scan->buffer[i])))
			continue;
		note_pointer(scan, start + i * WORD, pointer, target);
		if (scan->capture && pointer == scan->survey->blocks.items[target].address)
			capture_container(
				scan->capture, start + i * WORD, target,
				(struct word_in_view){scan->buffer + i, i, count - i - 1});
	}
}

static void read_waiting_pages(struct scan *scan)
{
	uint64_t page_size = (uint64_t)getpagesize();

	for (uint64_t at = scan->start, end = at + TAKE(scan->size, 0); at < end;) {
		size_t got = read_pages(scan, at, end - at);

		scan->has_secret_pages |= !got && scan->area->is_secret;
		search_words(scan, at, got / WORD);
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

static bool is_programs_shared_memory(const struct survey *survey, const struct area *area)
{
	const struct address_range *own = range_set_find(&survey->heap->own, area->start);

	return area->is_shared && area->may_be_written && !area->is_device && !area->is_memtracks &&
	       !(own && own->end >= area->end);
}

static bool may_hold_pointers(const struct survey *survey, const struct area *area)
{
	if (area->is_shared)
		return is_programs_shared_memory(survey, area) &&
		       (area->resident || area->uncounted);
	return !area->is_device && !area->is_uprobes && (area->anonymous || area->uncounted) &&
	       !(area->has_file && area->is_executable && !area->is_writable);
}

// `place` stands for their address.
static void add_roots(struct scan *scan, uint64_t *words, size_t count, uint64_t place)
{
	for (uint64_t *word = words; word < words + count; word++) {
		uint32_t target = find_target(scan, word);

		if (target == NO_BLOCK || scan->graph->fates[target] == BLOCK_REACHABLE)
			continue;
		log_debug("%s points into the block at %#lx",
			  place == IN_SHARED_MEMORY
				  ? "shared memory"
				  : "a register, or a word that the kernel keeps,",
			  scan->survey->blocks.items[target].address);
		add_link(scan, NO_BLOCK, place, target, *word);
	}
}

// Through its file, whose holes can be skipped. Only root may open that.
static bool read_shared_file(struct scan *scan, const struct area *area)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/map_files/%lx-%lx", scan->survey->map.tid,
					 area->start, area->end);
	AUTO_CLOSE int file = regular_file_open(AT_FDCWD, path, 0);
	const off_t end = (off_t)(area->offset + area->end - area->start);
	ssize_t got = 1;

	for (off_t at = (off_t)area->offset;
	     file >= 0 && got > 0 && (at = lseek(file, at, SEEK_DATA)) >= 0 && at < end;
	     at += got) {
		got = pread(file, scan->buffer, MIN(BUFFER_SIZE, (size_t)(end - at)), at);
		add_roots(scan, scan->buffer, (size_t)MAX(got, 0) / WORD, IN_SHARED_MEMORY);
	}
	return file >= 0;
}

// Shared memory keeps its contents when the kernel takes its pages out of a process, as it does at
// a fork. Reading them through the process would also create those that nobody has touched. Where
// they stay unread, they may hold whatever was allocated before the fork.
static void read_absent_shared_pages(struct scan *scan)
{
	const struct survey *survey = scan->survey;
	bool has_unread = false;

	vec_for_each (area, &survey->map.areas) {
		uint64_t absent = area->end - area->start - area->resident;

		if (!is_programs_shared_memory(survey, area) || !absent ||
		    (!scan->capture && graph_all_reachable(scan->graph)) ||
		    read_shared_file(scan, area))
			continue;
		scan->area = area;
		has_unread |= absent > MOST_FAULTED_BYTES;
		for (uint64_t page = area->start; absent <= MOST_FAULTED_BYTES && page < area->end;
		     page += (uint64_t)getpagesize())
			add_roots(scan, scan->buffer,
				  read_pages(scan, page, (uint64_t)getpagesize()) / WORD,
				  IN_SHARED_MEMORY);
	}
	for (uint32_t block = 0; has_unread && !scan->capture && block < survey->blocks.count;
	     block++)
		if (survey->blocks.items[block].generation != survey->heap->generation)
			graph_add_root(scan->graph, block);
}

static void read_memory(struct scan *scan)
{
	address_list *registers = &scan->threads.registers;

	kernel_roots_find(registers, scan->survey->map.tid);
	vec_for_each (thread, &scan->threads.threads) {
		uint64_t *words = registers->items + thread->first_register;

		add_roots(scan, words, thread->register_count, thread->sp);
		memset(words, 0, thread->register_count * WORD);
	}
	add_roots(scan, registers->items, registers->count, IN_KERNEL);
	vec_for_each (area, &scan->survey->map.areas) {
		scan->area = area;
		if (may_hold_pointers(scan->survey, area))
			memory_map_each_page(&scan->survey->map, area, take_page, scan);
		read_waiting_pages(scan);
	}
	if (scan->capture)
		scan->capture->markers_end = 0;
	read_absent_shared_pages(scan);
}

// A kill takes every thread out of its stop, and the memory may then be gone.
static bool is_still_stopped(const struct stopped_threads *threads)
{
	return !threads->tids.count || tracee_state(threads->tids.items[0]).pc;
}

const char *scan_memory(struct graph *graph, const struct survey *survey,
			const struct stopped_threads *threads, struct capture *capture)
{
	AUTO_FREE uint64_t *buffer = xmalloc(BUFFER_SIZE);
	struct scan scan = {.survey = survey,
			    .graph = graph,
			    .capture = capture,
			    .buffer = buffer,
			    .memory = -1};
	bool is_whole = thread_roots_find(&scan.threads, survey, threads);

	if (is_whole && capture)
		capture_begin(capture, &scan.threads);
	if (is_whole)
		read_memory(&scan);
	if (is_whole && capture)
		capture_end(capture, &scan.threads);
	thread_roots_free(&scan.threads);
	cleanup_close(&scan.memory);
	constants_close(&scan.constants);
	if (scan.has_secret_pages && !capture && !graph_all_reachable(graph))
		return "it has memory that no other process can read (memfd_secret), and that may "
		       "hold pointers";
	return is_whole && !scan.is_gone && is_still_stopped(threads)
		       ? NULL
		       : "it was killed during the scan";
}
