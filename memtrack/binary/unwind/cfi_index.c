#include "binary/unwind/cfi.h"
#include "util/vec.h"

static int compare_starts(const void *left, const void *right)
{
	const struct cfi_index_entry *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

void cfi_index_build(struct cfi_table *table)
{
	VEC(struct cfi_index_entry) index = {0};
	struct cfi_entry entry;
	size_t offset = 0, entry_offset;

	// Entries for functions that the linker dropped start at 0.
	while (cfi_next(table, &offset, &entry_offset, &entry))
		if (entry.start && entry.end > entry.start)
			vec_push(&index, {entry.start, entry_offset});
	if (index.count)
		qsort(index.items, index.count, sizeof(*index.items), compare_starts);
	table->index = index.items;
	table->index_count = index.count;
}
