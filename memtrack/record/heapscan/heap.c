#include "record/heapscan/heap.h"

#include "record/order.h"

struct heap *heap_new(void)
{
	struct heap *heap = xmalloc(sizeof(*heap));

	*heap = (struct heap){.users = 1, .generation = GENERATION_UNLISTED + 1};
	return heap;
}

static void copy_ranges(range_set *to, const range_set *from)
{
	vec_for_each (range, from)
		vec_push(to, *range);
}

struct heap *heap_fork(const struct heap *parent)
{
	struct heap *heap = heap_new();

	heap->is_forked = heap->has_earlier_blocks = true;
	if (!parent)
		return heap;
	copy_ranges(&heap->own, &parent->own);
	heap->has_hidden_blocks = parent->has_hidden_blocks;
	heap->has_custom_blocks = parent->has_custom_blocks;
	heap->has_python_pool = parent->has_python_pool;
	heap->gets_notes = parent->gets_notes;
	heap->keeps_requests = parent->keeps_requests;
	heap->keeps_large_slack = parent->keeps_large_slack;
	heap->has_inexact_extents = parent->has_inexact_extents;
	if (!parent->forks_under_way || parent->generation == UINT8_MAX)
		return heap;
	heap->has_earlier_blocks = parent->has_earlier_blocks;
	heap->has_unlisted_blocks = true;
	heap->has_threads = heap->had_threads_at_fork = parent->has_threads;
	heap->generation = parent->generation + 1;
	heap->blocks = block_table_copy(&parent->blocks_at_fork);
	heap->inner_blocks = block_table_copy(&parent->inner_blocks);
	copy_ranges(&heap->noted_mappings, &parent->noted_mappings);
	return heap;
}

void heap_release(struct heap *heap)
{
	if (!heap || --heap->users)
		return;
	block_table_free(&heap->blocks);
	block_table_free(&heap->inner_blocks);
	block_table_free(&heap->requests);
	block_table_free(&heap->blocks_at_fork);
	vec_free(&heap->mappings);
	vec_free(&heap->own);
	vec_free(&heap->noted_mappings);
	free(heap);
}

// Other threads go on while one forks, and nothing tells which of their calls the child has had.
static void add_block(struct heap *heap, struct heap_block block)
{
	block_table_add(&heap->blocks, block);
	block.generation = GENERATION_UNLISTED;
	if (heap->forks_under_way)
		block_table_add(&heap->blocks_at_fork, block);
}

static void free_block(struct heap *heap, uint64_t address)
{
	bool was_inner =
		heap->inner_blocks.count && block_table_remove(&heap->inner_blocks, address);

	if (heap->requests.count)
		block_table_remove(&heap->requests, address);
	if (block_table_free_block(&heap->blocks, address) || was_inner || !heap->gets_notes ||
	    heap->has_earlier_blocks)
		return;

	const struct address_range *mapping = range_set_find(&heap->noted_mappings, address);

	if (heap->has_python_pool && mapping && mapping->tag == MAPPED_BY_OTHERS)
		return;
	heap->unknown_frees++;
	heap->has_hidden_blocks = true;
}

static void extend_block(struct heap *heap, uint64_t address, uint64_t size)
{
	uint64_t requested = block_table_resize(&heap->blocks, address, size);

	if (heap->keeps_requests || (heap->keeps_large_slack && size - requested > MOST_SLACK))
		block_table_add(&heap->requests, (struct heap_block){address, requested});
	if (heap->forks_under_way)
		block_table_resize(&heap->blocks_at_fork, address, size);
}

static void apply_note(struct heap *heap, enum note_kind kind, uint64_t address, uint64_t size)
{
	switch (kind) {
	case NOTE_EXTENT:
		extend_block(heap, address, size);
		break;
	case NOTE_INEXACT_EXTENTS:
		heap->has_inexact_extents = true;
		break;
	case NOTE_UNLISTED:
		heap->has_unlisted_blocks = true;
		add_block(heap,
			  (struct heap_block){address, size, .generation = GENERATION_UNLISTED});
		break;
	case NOTE_INNER:
		block_table_add(&heap->inner_blocks, (struct heap_block){address, size});
		break;
	case NOTE_INNER_FREE:
		block_table_remove(&heap->inner_blocks, address);
		break;
	case NOTE_ALLOCATORS_MAPPING:
	case NOTE_OTHER_MAPPING:
		block_table_forget_history(&heap->blocks, address, size);
		range_set_add(&heap->noted_mappings, address, address + size,
			      kind == NOTE_OTHER_MAPPING ? MAPPED_BY_OTHERS : MAPPED_BY_ALLOCATOR);
		break;
	case NOTE_UNMAPPING:
		block_table_forget_history(&heap->blocks, address, size);
		range_set_remove(&heap->noted_mappings, address, address + size);
		break;
	case NOTE_FORK_BEGINS:
		if (!heap->forks_under_way++)
			heap->blocks_at_fork = block_table_copy(&heap->blocks);
		break;
	case NOTE_FORK_ENDS:
		if (heap->forks_under_way == 1)
			block_table_free(&heap->blocks_at_fork);
		heap->forks_under_way -= heap->forks_under_way != 0;
		break;
	default:
		break;
	}
}

void heap_apply(struct heap *heap, const struct trace_event *event, bool may_be_aligned)
{
	bool stays = event->type == TRACE_REALLOC && event->addr == event->old_addr;

	heap->has_threads |= event->type <= TRACE_REALLOC && event->tid != event->pid;
	switch (event->type) {
	case TRACE_REALLOC:
		free_block(heap, event->old_addr);
		__attribute__((fallthrough));
	case TRACE_ALLOC:
		add_block(heap, (struct heap_block){event->addr, event->size, event->stack,
						    heap->generation, may_be_aligned || stays});
		break;
	case TRACE_FREE:
		free_block(heap, event->addr);
		break;
	case TRACE_MMAP:
		range_set_add(&heap->mappings, event->addr, event->addr + event->size,
			      event->stack);
		break;
	case TRACE_MUNMAP:
		range_set_remove(&heap->mappings, event->addr, event->addr + event->size);
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
		heap->has_hidden_blocks = true;
		break;
	case EVENT_NOTE:
		apply_note(heap, event->fn, event->addr, event->size);
		break;
	default:
		break;
	}
}
