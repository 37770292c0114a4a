#include "preload/library/bindings.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "preload/library/loaded.h"

enum {
	PREFIXED = TRAIT_PREFIXED,
	SIGNATURE = TRAIT_SIGNATURE,
	THROWS = TRAIT_THROWS,
	NEW = TRAIT_NEW,
	DELETE = TRAIT_DELETE,
	FREES_ON_FAILURE = TRAIT_FREES_ON_FAILURE,
};

static const struct row {
	const char *symbol, *shape;
	uint8_t traits;
	const char *alias_of; // in place of the shape and traits
} rows[] = {
#define ENTRY_POINT(symbol, shape, traits) {symbol, shape, traits, NULL},
#include "allocators/entry_points.def"
#undef ENTRY_POINT
#define ALIAS(symbol, entry_point) {symbol, NULL, 0, entry_point},
#include "preload/library/aliases.def"
#undef ALIAS
};

enum {
	ROW_COUNT = ARRAY_SIZE(rows)
};

struct binding bindings[ROW_COUNT + SPARE_STUBS];
uint32_t code_generation = 1;

static uint32_t spares_used;
static uint32_t loads; // counts calls of dlopen, after which a missing function may have come
static struct {
	uint32_t generation, loads;
	struct definition definition;
} next_definitions[ROW_COUNT];

static int row_named(const char *symbol)
{
	for (int row = 0; row < ROW_COUNT; row++)
		if (!strcmp(rows[row].symbol, symbol))
			return row;
	return -1;
}

static uint32_t entry_point_of(uint32_t row)
{
	return rows[row].alias_of ? (uint32_t)row_named(rows[row].alias_of) : row;
}

// The table's shapes are known to be well formed, so first letters tell their words apart.
static void read_shape(struct binding *binding, const struct row *row)
{
	const char *at = row->shape;
	uint8_t arguments[ROLE_TOTAL] = {NO_ARGUMENT, NO_ARGUMENT, NO_ARGUMENT, NO_ARGUMENT};

	binding->kind = at[0] == 'a'   ? SHAPE_ALLOC
			: at[0] == 'f' ? SHAPE_FREE
			: at[0] == 's' ? SHAPE_STRING
			: at[2] == 's' ? SHAPE_RESIZE
				       : SHAPE_REALLOC;
	for (uint8_t position = 0; *at; at++) {
		if (*at != '(' && *at != ',')
			continue;
		for (int role = 0; role < ROLE_TOTAL; role++)
			if (at[1] == "scpo"[role])
				arguments[role] = position;
		position++;
	}
	for (int role = 0; role < ROLE_TOTAL; role++)
		binding->arguments[role] = arguments[role];
	binding->traits = row->traits;
}

// A symbol table that before_dlopen() has redirected leads to a spare stub.
static void *behind_stub(void *address)
{
	return is_our_code((uintptr_t)address)
		       ? bindings[((const char *)address - stubs) / STUB_SIZE].target
		       : address;
}

static struct definition next_definition(uint32_t row)
{
	__typeof__(*next_definitions) *known = &next_definitions[row];
	uint32_t generation = LOAD(code_generation), loads_now = LOAD(loads);

	if (LOAD(known->generation) == generation &&
	    (known->definition.address || known->loads == loads_now))
		return known->definition;

	struct definition definition = loaded_next(rows[row].symbol);

	definition.address = behind_stub(definition.address);
	known->definition = definition;
	known->loads = loads_now;
	STORE(known->generation, generation);
	return definition;
}

// As under the BPF engine, a function with several names goes by the first in the table.
static uint16_t first_row_with(const void *target, uint32_t row)
{
	for (uint32_t earlier = 0; target && earlier < row; earlier++)
		if (rows[earlier].shape[0] == rows[row].shape[0] &&
		    next_definition(earlier).address == target)
			return (uint16_t)earlier;
	return (uint16_t)row;
}

void binding_resolve(uint32_t stub)
{
	struct binding *binding = &bindings[stub];
	uint32_t generation = LOAD(code_generation);

	// What the program started with is never unloaded, and a spare's target is given.
	if (stub < ROW_COUNT && !(binding->target && binding->is_permanent)) {
		struct definition next = loaded_next(rows[stub].symbol);
		bool is_operator = rows[stub].symbol[0] == '_';

		read_shape(binding, &rows[entry_point_of(stub)]);
		binding->target = (allocator_fn *)behind_stub(next.address);
		binding->function = first_row_with(binding->target, entry_point_of(stub));
		binding->is_permanent = !LOAD(loads);
		// If the program replaces operator new, only the C API beneath it is in sight.
		binding->is_silent = (next.in_cpp_runtime && binding->kind == SHAPE_FREE) ||
				     (is_operator && loaded_first("_Znwm").precedes_us);
	}
	// A plugin may yet bring a missing allocator, but calls that free are not a plugin's first.
	if (binding->target || binding->kind == SHAPE_FREE)
		STORE(binding->generation, generation);
}

void bindings_prepare(void)
{
	for (uint32_t row = 0; rows[row].symbol[0] != '_'; row++)
		binding_resolve(row);
}

uint64_t binding_imitate(const struct binding *binding, const uint64_t *arguments, uint64_t size)
{
	uint8_t position = binding->arguments[ROLE_PTR];
	void *block = position == NO_ARGUMENT ? NULL : (void *)arguments[position];

	if (binding->kind == SHAPE_FREE)
		NEXT(free)(block);
	else if (binding->kind == SHAPE_REALLOC)
		return (uintptr_t)NEXT(realloc)(block, size);
	else if (binding->kind == SHAPE_ALLOC && binding->arguments[ROLE_OUT] == NO_ARGUMENT)
		return (uintptr_t)NEXT(calloc)(1, size);
	return binding->arguments[ROLE_OUT] == NO_ARGUMENT ? 0 : ENOMEM;
}

// A stub that records calls of `target`; or `target` itself, if no stub is left.
static void *spare_stub(int row, void *target)
{
	if (!target || is_our_code((uintptr_t)target))
		return target;

	uint32_t stub = ROW_COUNT;

	row = (int)entry_point_of((uint32_t)row);

	while (stub < ROW_COUNT + MIN(LOAD(spares_used), SPARE_STUBS) &&
	       (bindings[stub].target != (allocator_fn *)target ||
		strcmp(rows[bindings[stub].function].shape, rows[row].shape) != 0))
		stub++;
	if (stub == ROW_COUNT + MIN(LOAD(spares_used), SPARE_STUBS) || !bindings[stub].target) {
		if (LOAD(spares_used) >= SPARE_STUBS)
			return target;
		stub = ROW_COUNT + __atomic_fetch_add(&spares_used, 1, __ATOMIC_SEQ_CST);
		if (stub >= ARRAY_SIZE(bindings))
			return target;
		read_shape(&bindings[stub], &rows[row]);
		bindings[stub].function = first_row_with(target, (uint32_t)row);
		STORE(bindings[stub].target, (allocator_fn *)target);
	}
	return (void *)(stubs + (size_t)stub * STUB_SIZE);
}

static bool redirect_definition(const struct definition *definition, void *row)
{
	uintptr_t page_size = getauxval(AT_PAGESZ);
	uintptr_t page = (uintptr_t)&definition->symbol->st_value & -page_size;

	if (definition->precedes_us || definition->in_cpp_runtime ||
	    is_our_code((uintptr_t)definition->address) ||
	    ELF64_ST_TYPE(definition->symbol->st_info) != STT_FUNC ||
	    SYSTEM(SYS_mprotect, page, page_size, definition->protection | PROT_WRITE))
		return false;
	definition->symbol->st_value =
		(uintptr_t)spare_stub(*(int *)row, definition->address) - definition->bias;
	SYSTEM(SYS_mprotect, page, page_size, definition->protection);
	return false;
}

// A library loaded with RTLD_DEEPBIND looks in its own dependencies first, and so would pass this
// one by. Their symbol tables are made to lead to stubs, which call the same functions as before.
void *before_dlopen(struct caller *caller)
{
	__atomic_fetch_add(&loads, 1, __ATOMIC_SEQ_CST);
	for (int row = 0; row < ROW_COUNT && (caller->arguments[1] & RTLD_DEEPBIND); row++)
		loaded_each_definition(rows[row].symbol, redirect_definition, &row);
	return NEXT(dlopen);
}

static void *recorded_dlsym(void *handle, const char *symbol)
{
	return spare_stub(row_named(symbol), NEXT(dlsym)(handle, symbol));
}

// A program that takes an allocator's functions from its handle gets stubs for them.
void *before_dlsym(struct caller *caller)
{
	void *handle = (void *)caller->arguments[0];
	bool is_handle = handle != RTLD_DEFAULT && handle != RTLD_NEXT;

	return is_handle && row_named((const char *)caller->arguments[1]) >= 0 ? recorded_dlsym
									       : NEXT(dlsym);
}
