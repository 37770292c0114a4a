#include "binary/allocators/function_body.h"

#include "util/map.h"

enum {
	MAX_INSTRUCTIONS = 100000
};

struct reader {
	struct function_body *body;
	const struct code_image *image;
	struct map functions;
};

static void read_function(struct reader *reader, uint64_t address, int jumps)
{
	const struct code_image *image = reader->image;
	struct function_body *body = reader->body;
	size_t first = body->instructions.count;
	uint64_t start, end;
	struct instruction instruction;

	if (!address || !image->function_bounds(image->context, address, &start, &end)) {
		body->complete = false;
		return;
	}
	if (map_slot(&reader->functions, start + 1)->value++)
		return;
	for (address = start; address < end; address = instruction.next) {
		if (body->instructions.count == MAX_INSTRUCTIONS ||
		    !code_decode(&image->code, address, &instruction)) {
			body->complete = false;
			break;
		}
		body->complete &= instruction.flow != FLOW_INDIRECT_JUMP;
		vec_push(&body->instructions, instruction);
	}
	for (size_t i = first, last = body->instructions.count; i < last; i++) {
		struct instruction *jump = &body->instructions.items[i];

		if ((jump->flow != FLOW_JUMP && jump->flow != FLOW_BRANCH) ||
		    (jump->target >= start && jump->target < end))
			continue;

		uint64_t slot = code_plt_slot(&image->code, jump->target);

		if (slot)
			jump->target = image->slot_target(image->context, slot);
		if (jumps)
			read_function(reader, jump->target, jumps - 1);
		else
			body->complete = false;
	}
}

static int compare_addresses(const void *left, const void *right)
{
	const struct instruction *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

void function_body_read(struct function_body *body, const struct code_image *image,
			uint64_t function, int jumps)
{
	struct reader reader = {body, image, {0}};

	*body = (struct function_body){.complete = true};
	read_function(&reader, function, jumps);
	map_free(&reader.functions);
	if (body->instructions.count)
		qsort(body->instructions.items, body->instructions.count,
		      sizeof(struct instruction), compare_addresses);
}

const struct instruction *function_body_at(const struct function_body *body, uint64_t address)
{
	struct instruction key = {.address = address};

	if (!body->instructions.count)
		return NULL;
	return bsearch(&key, body->instructions.items, body->instructions.count, sizeof(key),
		       compare_addresses);
}

void provenance_start(struct provenance *provenance)
{
	for (int i = 0; i < REGISTER_COUNT; i++)
		provenance->origin[i] = (uint8_t)i;
}

void provenance_apply(struct provenance *provenance, const struct instruction *instruction)
{
	if (instruction->copy_to != NO_REGISTER) {
		provenance->origin[instruction->copy_to] =
			provenance->origin[instruction->copy_from];
		return;
	}
	for (int i = 0; i < REGISTER_COUNT; i++)
		if (instruction->written & (1U << i))
			provenance->origin[i] = NO_REGISTER;
}
