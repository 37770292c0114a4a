#include "binary/allocators/inner_calls.h"

#include <string.h>

#include "binary/allocators/entry_points.h"
#include "binary/allocators/symbols.h"

struct search {
	const struct map *entry_points;
	struct code code;
	VEC(struct call { uint64_t address, target; }) calls; // by address
	outside_calls *found;
};

// Where a direct call or jump would lead if its distance began at this offset, or 0. Decoding a
// whole program would take seconds, so only functions with such a match are decoded.
static uint64_t target_at(const struct code *code, size_t offset)
{
	int32_t word;

	memcpy(&word, code->bytes + offset, sizeof(word));
	if (code->architecture == ARCH_ARM64)
		return (word & 0x7c000000) == 0x14000000
			       ? code->address + offset +
					 (uint64_t)((int32_t)((uint32_t)word << 6) >> 4)
			       : 0;

	uint8_t opcode = code->bytes[offset - 1];

	if (opcode == 0xeb || opcode >> 4 == 7)
		return code->address + offset + 1 + (uint64_t)(int8_t)word;
	return (opcode & 0xfe) == 0xe8 || (code->bytes[offset - 2] == 0x0f && opcode >> 4 == 8)
		       ? code->address + offset + sizeof(word) + (uint64_t)word
		       : 0;
}

static void find_calls(struct search *search, const struct map *targets)
{
	const struct code *code = &search->code;
	size_t step = code->architecture == ARCH_ARM64 ? 4 : 1;

	for (size_t offset = 4; offset + 4 <= code->size; offset += step) {
		uint64_t target = target_at(code, offset);

		if (target && map_find(targets, target))
			vec_push(&search->calls, {code->address + offset, target});
	}
}

static bool is_allocators_own(const char *name)
{
	static const char *const starts[] = {"mi_", "_mi_", "_Z13fallback_impl", "_ZL9handleOOM"};
	AUTO_FREE char *without_clone = xasprintf("%.*s", (int)strcspn(name, "."), name);

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		if (!strncmp(name, starts[i], strlen(starts[i])))
			return true;
	return strstr(name, ".cold") && entry_point_find(without_clone) >= 0;
}

static bool really_calls(const struct code *code, uint64_t function, const struct call *call)
{
	struct instruction instruction = {.next = function};

	while (instruction.next <= call->address)
		if (!code_skim(code, instruction.next, &instruction))
			return true; // nothing speaks against it
	return instruction.target == call->target;
}

static void note_caller(void *context, const struct elf_symbol *symbol)
{
	struct search *search = context;
	size_t before = vec_count_up_to(&search->calls, address, symbol->address - 1);

	for (size_t i = before; i < search->calls.count; i++) {
		struct call *call = &search->calls.items[i];

		if (call->address - symbol->address >= symbol->size)
			break;
		// A function may have several names, and be in two tables.
		if (call->target && !map_find(search->entry_points, symbol->address) &&
		    !is_allocators_own(symbol->name) &&
		    really_calls(&search->code, symbol->address, call))
			vec_push(search->found, {call->target, symbol->address, symbol->name});
		call->target = 0;
	}
}

void find_outside_calls(struct module *module, const struct map *inner_functions,
			const struct map *entry_points, outside_calls *calls)
{
	struct search search = {entry_points, .found = calls};

	map_for_each (slot, inner_functions)
		search.code = elf_file_code_at(module_file(module), slot->key);
	find_calls(&search, inner_functions);
	if (search.calls.count)
		each_allocator_candidate(module, note_caller, &search);
	vec_free(&search.calls);
}
