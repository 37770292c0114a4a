#include "record/heapscan/capture.h"

#include <string.h>

enum {
	WORD = sizeof(uint64_t)
};

static int compare_thread_data(const void *left, const void *right)
{
	const struct thread_data *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

void capture_begin(struct capture *capture, const struct thread_roots *threads)
{
	struct snapshot *snapshot = capture->snapshot;
	const size_t count = capture->survey->blocks.count;

	snapshot->types = xcalloc(count + 1, sizeof(*snapshot->types));
	vec_reserve(&snapshot->first_pointers, count + 1);
	snapshot->lost_name = capture_name(capture, "[lost]");
	snapshot->garbage_name = capture_name(capture, "[Python's collector]");
	snapshot->coroutine_name = capture_name(capture, "coroutine");
	snapshot->pools_name = capture_name(capture, "[pools]");
	snapshot->rest_name = capture_name(capture, "[smaller holders]");
	module_data_find(&capture->modules, capture->survey->space, &capture->cache->files);
	vec_for_each (module, &capture->modules) {
		// A program that embeds Python may have a copy of a type, which is the one in use.
		if (module->file->module_type && !capture->python)
			capture->python = module;
		vec_for_each (thread, &threads->threads) {
			uint64_t start =
				module_data_of_thread(module, thread->tid, thread->pointer);

			if (start)
				vec_push(
					&capture->thread_data,
					{start, start + module->file->thread_data.p_memsz, module});
		}
	}
	snapshot->has_python = capture->python;
	if (capture->python)
		snapshot->has_one_owner = xcalloc(count + 1, sizeof(bool));
	if (capture->thread_data.count)
		qsort(capture->thread_data.items, capture->thread_data.count,
		      sizeof(struct thread_data), compare_thread_data);
}

// An array of objects starts with a vtable too, but is none of them.
static uint32_t type_of_block(struct capture *capture, uint32_t index, const uint64_t *words,
			      size_t available)
{
	const struct heap_block *block = &capture->survey->blocks.items[index];
	const size_t count = MIN(block->size / WORD, TYPED_WORDS);
	uint32_t type = count ? class_of_vtable(capture, *words) : 0;

	if (type)
		return stack_site_in(&capture->snapshot->sites, block->stack).container ? 0 : type;
	if (!capture->python)
		return 0;

	uint64_t head[TYPED_WORDS] = {0};

	memcpy(head, words, MIN(count, available) * WORD);
	if (available < count)
		memory_map_peek(&capture->survey->map, block->address + available * WORD,
				head + available, (count - available) * WORD);
	return python_type_of_block(capture, index, head);
}

void capture_words(struct capture *capture, uint64_t start, const uint64_t *words, size_t count)
{
	const block_list *blocks = &capture->survey->blocks;

	capture->bytes_read += count * WORD;
	for (; capture->next_block < blocks->count; capture->next_block++) {
		uint64_t address = blocks->items[capture->next_block].address;
		size_t index = (address - start) / WORD;

		if (address >= start + count * WORD)
			break;
		if (address >= start && address % WORD == 0)
			capture->snapshot->types[capture->next_block] = type_of_block(
				capture, capture->next_block, words + index, count - index);
	}
	if (!capture->python)
		return;

	// This finds those from before an attach too.
	const uint64_t module_type = capture->python->file->module_type + capture->python->bias;

	for (size_t i = 0; i < count; i++)
		if (words[i] == module_type)
			vec_push(&capture->python_modules, start + i * WORD - WORD);
}

static struct pointer pointer_to(const struct capture *capture, uint32_t target, uint64_t pointer,
				 uint64_t address, uint64_t offset)
{
	return (struct pointer){
		target,
		(uint32_t)MIN(pointer - capture->survey->blocks.items[target].address, UINT32_MAX),
		(uint32_t)MIN(offset / WORD, LAST_POINTER_WORD),
		address < capture->markers_end ? POINTER_STALE : POINTER_STRONG};
}

void capture_add_root_pointer(struct capture *capture, uint32_t root, uint64_t address,
			      uint32_t target, uint64_t pointer)
{
	vec_push(&capture->snapshot->root_pointers,
		 {address, root, pointer_to(capture, target, pointer, address, 0)});
}

// The thread-local variables of a library that was loaded late lie in a block.
static bool is_thread_data(const struct capture *capture, uint64_t address)
{
	size_t started = vec_count_up_to(&capture->thread_data, start, address);

	return started && address < capture->thread_data.items[started - 1].end;
}

void capture_pointer(struct capture *capture, uint32_t source, uint64_t address, uint32_t target,
		     uint64_t pointer)
{
	if (source == NO_BLOCK || is_thread_data(capture, address)) {
		capture_add_root_pointer(capture, 0, address, target, pointer);
		return;
	}

	const uint64_t offset = address - capture->survey->blocks.items[source].address;
	struct pointer found = pointer_to(capture, target, pointer, address, offset);

	// Where the allocator has not said how large a block is, this may be its link in the next.
	if (offset + WORD > capture->survey->blocks.items[source].size)
		found.strength = MAX(found.strength, POINTER_WEAK);
	if (python_object_word(capture->snapshot->types[source]) != NOT_PYTHON) {
		enum pointer_strength strength = python_weigh(capture, source, offset);

		found.strength = MAX(found.strength, strength);
	}
	if (found.strength != POINTER_IGNORED)
		snapshot_add_pointer(capture->snapshot, source, found);
}

void capture_container(struct capture *capture, uint64_t address, uint32_t target,
		       struct word_in_view view)
{
	if (address >= capture->markers_end)
		capture->markers_end = address + WORD +
				       WORD * containers_recognise(capture->snapshot,
								   capture->graph, target, view);
}

uint32_t capture_root(struct capture *capture, struct root root)
{
	struct map_slot *slot = map_slot(&capture->root_of_name, root.name);

	if (!slot->value) {
		vec_push(&capture->snapshot->roots, root);
		slot->value = capture->snapshot->roots.count;
	}
	return (uint32_t)slot->value - 1;
}

bool capture_read_name(const struct capture *capture, uint64_t address, char *name, size_t size)
{
	const struct area *area = memory_map_area_at(&capture->survey->map, address);

	size = area ? MIN(size, area->end - address) : 0;
	if (!size || !capture_read(capture, address, name, size) || !*name)
		return false;
	for (size_t i = 0; i < size; i++)
		if ((unsigned char)name[i] < ' ')
			return !name[i];
	return false;
}

void capture_end(struct capture *capture, const struct thread_roots *threads)
{
	roots_name(capture, threads);
	python_add_roots(capture);
	vec_free(&capture->modules);
	vec_free(&capture->thread_data);
	vec_free(&capture->python_modules);
	vec_free(&capture->python_coroutines);
	map_free(&capture->root_of_name);
	map_free(&capture->types);
	map_free(&capture->python_types);
}

void capture_cache_free(struct capture_cache *cache)
{
	string_table_free(&cache->names);
	module_data_free_cache(&cache->files);
	map_free(&cache->field_names);
	map_free(&cache->frame_names);
}
