#include "sources/preload/python_codes.h"

#include <string.h>

#include "binary/python/text.h"
enum {
	LARGEST_PART = 16 << 20
};

struct python_code {
	VEC(uint8_t) parts[PYTHON_CODE_PARTS];
	uint8_t widths[PYTHON_CODE_PARTS];
	uint32_t first_line;
	bool is_old;
	line_table lines; // decoded when it is first needed
};

static struct python_code *code_with_id(struct python_codes *codes, uint64_t id)
{
	struct map_slot *slot = map_slot(&codes->by_id, id);

	slot->pointer = slot->pointer ?: xcalloc(1, sizeof(struct python_code));
	((struct python_code *)slot->pointer)->is_old = false;
	return slot->pointer;
}

// Each thread describes a code object for itself, so most pieces are known already.
void python_codes_add(struct python_codes *codes, const struct python_piece *piece)
{
	if (!piece->id || piece->part >= PYTHON_CODE_PARTS || !piece->size)
		return;

	struct python_code *code = code_with_id(codes, piece->id);
	__typeof__(*code->parts) *part = &code->parts[piece->part];

	if (piece->offset != part->count || part->count > LARGEST_PART)
		return;
	vec_reserve(part, part->count + piece->size);
	memcpy(part->items + part->count, piece->bytes, piece->size);
	part->count += piece->size;
	code->widths[piece->part] = piece->width;
	code->first_line = piece->first_line;
}

// NULL if it was not described.
static char *text_of(const struct python_code *code, enum python_code_part part)
{
	return python_text(code->parts[part].items, code->parts[part].count, code->widths[part]);
}

static struct code_point *point_at(struct python_codes *codes, struct stacks *stacks, uint64_t id,
				   uint32_t position)
{
	struct python_code *code = code_with_id(codes, id);

	if (!code->lines.count)
		lines_decode(&code->lines, codes->line_format, code->parts[PYTHON_CODE_LINES].items,
			     code->parts[PYTHON_CODE_LINES].count, code->first_line);

	uint32_t line = position == PYTHON_NO_POSITION ? 0 : lines_find(&code->lines, position) ?: code->first_line;
	struct map_slot *slot =
		map_slot(&codes->points, id | (uint64_t)line << PYTHON_CODE_ID_BITS);

	if (!slot->pointer) {
		AUTO_FREE char *name = text_of(code, PYTHON_CODE_NAME);
		AUTO_FREE char *file = text_of(code, PYTHON_CODE_FILE);

		// From 3.13, a frame that checks what __init__ returns lies under it. Tracebacks
		// hide it.
		if (name && file && !strcmp(name, "__init__") && !strcmp(file, "__init__"))
			return NULL;

		struct code_point *point = xcalloc(1, sizeof(*point));

		point->location = stacks_add_location(
			stacks, &(struct trace_location){"[python]", 0,
							 &(struct trace_frame){name, file, line}, 1,
							 TRACE_FRAME_INTERPRETED});
		slot->pointer = point;
	}
	return slot->pointer;
}

struct code_point *python_codes_point(struct python_codes *codes, struct stacks *stacks,
				      uint64_t frame)
{
	uint64_t id = frame & ((1ULL << PYTHON_CODE_ID_BITS) - 1);
	uint32_t position = frame >> PYTHON_CODE_ID_BITS & PYTHON_NO_POSITION;
	struct code_point *point = map_pointer(&codes->by_frame, frame);

	if (!point && id)
		map_slot(&codes->by_frame, frame)->pointer = point =
			point_at(codes, stacks, id, position);
	return point;
}

static void free_code(struct python_code *code)
{
	for (int part = 0; part < PYTHON_CODE_PARTS; part++)
		vec_free(&code->parts[part]);
	vec_free(&code->lines);
	free(code);
}

void python_codes_forget_old(struct python_codes *codes)
{
	struct map all = TAKE(codes->by_id, (struct map){0});

	map_for_each (slot, &all) {
		struct python_code *code = slot->pointer;

		if (TAKE(code->is_old, true))
			free_code(code);
		else
			map_slot(&codes->by_id, slot->key)->pointer = code;
	}
	map_free(&all);
	map_free(&codes->by_frame);
	code_points_free(&codes->points);
}

void python_codes_free(struct python_codes *codes)
{
	map_for_each (slot, &codes->by_id)
		free_code(slot->pointer);
	map_free(&codes->by_id);
	map_free(&codes->by_frame);
	code_points_free(&codes->points);
}
