#include <dwarf.h>

#include "binary/unwind/cfi.h"

enum {
	HEADER_TABLE_ENCODING = DW_EH_PE_datarel | DW_EH_PE_sdata4
};

static uint64_t read_encoded(struct cfi_cursor *cursor, uint8_t encoding)
{
	uint64_t base =
		(encoding & 0x70) == DW_EH_PE_pcrel ? cursor->span->address + cursor->at : 0;

	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return base + cfi_unsigned(cursor, 8);
	case DW_EH_PE_udata4:
		return base + cfi_unsigned(cursor, 4);
	case DW_EH_PE_sdata4:
		return base + (uint64_t)(int32_t)cfi_unsigned(cursor, 4);
	case DW_EH_PE_udata2:
		return base + cfi_unsigned(cursor, 2);
	case DW_EH_PE_sdata2:
		return base + (uint64_t)(int16_t)cfi_unsigned(cursor, 2);
	case DW_EH_PE_uleb128:
		return base + cfi_uleb(cursor);
	case DW_EH_PE_sleb128:
		return base + cfi_sleb(cursor);
	default:
		cursor->failed = true;
		return 0;
	}
}

// A length-prefixed record: a function's entry, or the common part that entries refer to.
struct record {
	struct cfi_cursor body;
	bool is_common;
	size_t common_offset;
};

static bool open_record(const struct cfi_table *table, size_t offset, struct record *record)
{
	struct cfi_cursor cursor = {&table->frames, offset, table->frames.size, false};
	uint64_t length = cfi_unsigned(&cursor, 4);
	bool wide = length == UINT32_MAX;

	if (wide)
		length = cfi_unsigned(&cursor, 8);
	if (cursor.failed || !length || length > cursor.end - cursor.at)
		return false;
	cursor.end = cursor.at + length;

	size_t id_offset = cursor.at;
	uint64_t id = cfi_unsigned(&cursor, wide && table->is_debug_frame ? 8 : 4);

	record->body = cursor;
	record->is_common = table->is_debug_frame ? id == (wide ? UINT64_MAX : UINT32_MAX) : !id;
	record->common_offset = table->is_debug_frame ? id : id_offset - id;
	return !cursor.failed;
}

struct augmentation {
	bool has_data;
	uint8_t address_encoding;
};

static void read_augmentation_data(struct cfi_cursor *letters, struct cfi_cursor *body,
				   struct augmentation *augmentation)
{
	uint64_t size = cfi_uleb(body);
	struct cfi_cursor data = *body;

	cfi_skip(body, size);
	for (uint8_t letter; (letter = cfi_byte(letters));) {
		if (letter == 'R')
			augmentation->address_encoding = cfi_byte(&data);
		else if (letter == 'P')
			read_encoded(&data, cfi_byte(&data));
		else if (letter == 'L')
			cfi_byte(&data);
	}
}

static bool read_common(const struct cfi_table *table, size_t offset, struct cfi_entry *entry,
			struct augmentation *augmentation)
{
	struct record record;

	if (!open_record(table, offset, &record) || !record.is_common)
		return false;

	struct cfi_cursor *body = &record.body;
	uint8_t version = cfi_byte(body);
	struct cfi_cursor letters = *body;

	while (cfi_byte(body)) {
	}
	if (version >= 4)
		cfi_skip(body, 2); // the sizes of addresses and segments
	entry->code_alignment = cfi_uleb(body);
	entry->data_alignment = cfi_sleb(body);
	entry->return_register = version == 1 ? cfi_byte(body) : cfi_uleb(body);
	*augmentation = (struct augmentation){.has_data = cfi_byte(&letters) == 'z'};
	if (augmentation->has_data)
		read_augmentation_data(&letters, body, augmentation);
	entry->common_program = *body;
	return !body->failed;
}

static bool read_entry(const struct cfi_table *table, struct record *record,
		       struct cfi_entry *entry)
{
	struct augmentation augmentation;
	struct cfi_cursor *body = &record->body;

	if (record->is_common || !read_common(table, record->common_offset, entry, &augmentation))
		return false;
	entry->start = read_encoded(body, augmentation.address_encoding);
	entry->end = entry->start + read_encoded(body, augmentation.address_encoding & 0x0f);
	if (augmentation.has_data)
		cfi_skip(body, cfi_uleb(body));
	entry->program = *body;
	return !body->failed;
}

bool cfi_next(const struct cfi_table *table, size_t *offset, size_t *entry_offset,
	      struct cfi_entry *entry)
{
	struct record record;

	while (open_record(table, *offset, &record)) {
		*entry_offset = *offset;
		*offset = record.body.end;
		if (read_entry(table, &record, entry))
			return true;
	}
	return false;
}

// Leaves the cursor at the header's sorted pairs of function start and entry address.
static uint64_t open_header(struct cfi_cursor *cursor, size_t *count)
{
	uint8_t version = cfi_byte(cursor), frames_encoding = cfi_byte(cursor);
	uint8_t count_encoding = cfi_byte(cursor), table_encoding = cfi_byte(cursor);
	uint64_t frames_address = read_encoded(cursor, frames_encoding);

	*count = read_encoded(cursor, count_encoding);
	if (cursor->failed || version != 1 || table_encoding != HEADER_TABLE_ENCODING ||
	    *count > (cursor->end - cursor->at) / 8) {
		*count = 0;
		return 0;
	}
	return frames_address;
}

uint64_t cfi_header_frames_address(const struct span *header)
{
	struct cfi_cursor cursor = {header, 0, header->size, false};
	size_t count;

	return open_header(&cursor, &count);
}

static struct cfi_index_entry index_entry(const struct cfi_table *table, struct cfi_cursor pairs,
					  size_t position)
{
	if (table->index)
		return table->index[position];
	pairs.at += position * 8;

	uint64_t start = table->header.address + read_encoded(&pairs, DW_EH_PE_sdata4);
	uint64_t address = table->header.address + read_encoded(&pairs, DW_EH_PE_sdata4);

	return (struct cfi_index_entry){start, address - table->frames.address};
}

bool cfi_find(const struct cfi_table *table, uint64_t address, struct cfi_entry *entry)
{
	struct cfi_cursor pairs = {&table->header, 0, table->header.size, false};
	size_t low = 0, high = table->index_count;
	struct record record;

	if (!table->index)
		open_header(&pairs, &high);
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (index_entry(table, pairs, middle).start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low && open_record(table, index_entry(table, pairs, low - 1).offset, &record) &&
	       read_entry(table, &record, entry) && address >= entry->start && address < entry->end;
}
