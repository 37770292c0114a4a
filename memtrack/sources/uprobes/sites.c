#include "sources/uprobes/sites.h"

// The word of struct pt_regs that holds a DWARF register.
static uint8_t register_word(uint8_t number)
{
	static const uint8_t x86[16] = {10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0};

	const enum architecture native = ARCH_NATIVE;

	if (number == NO_REGISTER)
		return NO_INDEX;
	return native == ARCH_X86_64 ? x86[number % 16] : number;
}

static bool x86_condition_holds(int condition, unsigned int flags)
{
	bool carry = flags & 1, parity = flags & 2, zero = flags & 4;
	bool sign = flags & 8, overflow = flags & 16;
	const bool holds[] = {
		overflow,
		carry,
		zero,
		carry || zero,
		sign,
		parity,
		sign != overflow,
		zero || sign != overflow,
	};

	// Each odd condition code negates the one before it.
	return holds[condition / 2] != (condition % 2);
}

uint32_t site_exit_condition(const struct exit_placement *exit)
{
	uint32_t table = 0;

	for (unsigned int flags = 0; flags < 32; flags++)
		if (exit->when == EXIT_ALWAYS ||
		    x86_condition_holds(exit->condition, flags) == (exit->when == EXIT_IF_TAKEN))
			table |= 1U << flags;
	return table;
}

static uint8_t argument_word(const struct probe *probe, uint8_t position)
{
	return position == NO_ARGUMENT ? NO_INDEX : register_word(probe->entry.registers[position]);
}

static void describe_entry_point(const struct probe *probe, struct site *site)
{
	static const uint8_t kinds[] = {
		[SHAPE_ALLOC] = SITE_ALLOC,     [SHAPE_REALLOC] = SITE_REALLOC,
		[SHAPE_RESIZE] = SITE_RESIZE,   [SHAPE_STRING] = SITE_STRING,
		[SHAPE_FREE] = SITE_FREE,       [SHAPE_CLEAR] = SITE_HEAP,
		[SHAPE_MERGE] = SITE_HEAP,      [SHAPE_SELECT] = SITE_HEAP,
		[SHAPE_CREATE] = SITE_HEAP,     [SHAPE_PART] = SITE_HEAP,
		[SHAPE_CONTROL] = SITE_CONTROL,
	};
	const struct entry_point *entry_point = entry_point_at(probe->entry_point);
	const uint8_t *arguments = entry_point->shape.arguments;

	site->kind = kinds[entry_point->shape.kind];
	site->function = probe->entry_point;
	site->entry_distance = probe->entry_distance;
	site->entry_pushed_bytes = probe->entry_pushed_bytes;
	site->flags |= (probe->result == RESULT_OWN_EXITS ? SITE_BY_EXITS | SITE_OWN_EXITS : 0) |
		       (entry_point->traits & TRAIT_ARENA_FLAGS ? SITE_ARENA_FLAGS : 0) |
		       (probe->forwards ? SITE_FORWARDS : 0) |
		       (entry_point->traits & TRAIT_CALLS_HANDLER ? SITE_CALLS_HANDLER : 0) |
		       (entry_point->traits & TRAIT_FREES_ON_FAILURE ? SITE_FREES_ON_FAILURE : 0);
	site->size_register = argument_word(probe, arguments[ROLE_SIZE]);
	site->count_register = argument_word(probe, arguments[ROLE_COUNT]);
	site->pointer_register = argument_word(probe, arguments[ROLE_PTR]);
	site->heap_register = argument_word(probe, arguments[ROLE_HEAP]);
	site->out_register =
		argument_word(probe, arguments[site->kind == SITE_STRING ? ROLE_BUFFER : ROLE_OUT]);
}

struct site site_for_probe(const struct probe *probe)
{
	static const uint8_t kinds[] = {
		[PROBE_HOUSEKEEPING] = SITE_FREE, // of nothing: it only hides the calls inside
		[PROBE_LOADER] = SITE_LOADER,     [PROBE_EXCEPTION] = SITE_EXCEPTION,
		[PROBE_PTRACE] = SITE_PTRACE,     [PROBE_EXEC] = SITE_EXEC,
	};
	struct site site = {
		.kind = kinds[probe->purpose],
		.flags = probe->result == RESULT_RETURN_PROBE ? SITE_RETURN_PROBE
			 : probe->result == RESULT_EXITS      ? SITE_BY_EXITS
							      : 0,
		.size_register = NO_INDEX,
		.count_register = NO_INDEX,
		.pointer_register = NO_INDEX,
		.out_register = NO_INDEX,
		.heap_register = NO_INDEX,
	};

	if (probe->purpose == PROBE_ENTRY_POINT) {
		describe_entry_point(probe, &site);
	} else if (probe->purpose == PROBE_PTRACE || probe->purpose == PROBE_EXEC) {
		// Their records carry ptrace's request and pid, and execve's path.
		site.size_register = argument_word(probe, 0);
		site.pointer_register =
			argument_word(probe, probe->purpose == PROBE_PTRACE ? 1 : 0);
	}
	if (probe->is_exit) {
		site.exit_condition = site_exit_condition(&probe->exit);
		site.exit_frame_offset = probe->exit.frame_offset;
		site.result_register = register_word(probe->exit.result_register);
	}
	return site;
}
