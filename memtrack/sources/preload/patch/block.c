#include "sources/preload/patch/trampolines.h"

enum {
	LONGEST_TRAMPOLINE = 384
};

uint64_t hook_block_reach(enum architecture architecture)
{
	// Less than a jump's, as moved instructions also refer to the module's data and functions.
	return architecture == ARCH_X86_64 ? 1 << 30 : 120 << 20;
}

size_t hook_block_size_limit(const struct patch_plan *plan)
{
	return sizeof(struct hook_block) +
	       plan->sites.count * (sizeof(struct hook) + LONGEST_TRAMPOLINE);
}

static struct hook describe(const struct patch_site *site, const struct code *code, uint64_t bias)
{
	struct hook hook = {
		.usable_size = site->usable_size ? site->usable_size + bias : 0,
		.kind = site->kind,
		.has_shortcut = site->has_shortcut,
		.delays_frees = site->delays_frees,
		.patch_size = site->patch_size,
		.is_permanent = site->follows_short || site->kind == HOOK_FIND_OBJECT ||
				site->kind == HOOK_EACH_OBJECT,
		.relay_address = site->relay ? site->relay + bias : 0,
		.entry = site->address + bias,
		.patched_address = site->address + site->patch_offset + bias,
	};

	memcpy(hook.replaced, code->bytes + (site->address + site->patch_offset - code->address),
	       site->patch_size);
	for (int i = 0; i < MAX_HOOK_RANGES && site->ranges[i].size; i++) {
		hook.ranges[i].start = site->ranges[i].start + bias;
		hook.ranges[i].size = site->ranges[i].size;
	}
	if (site->kind == HOOK_ALLOCATOR) {
		const struct entry_point *entry_point = entry_point_at(site->entry_point);

		hook.function = site->entry_point;
		hook.traits = (uint16_t)entry_point->traits;
		hook.shape_kind = entry_point->shape.kind;
		memcpy(hook.arguments, entry_point->shape.arguments, sizeof(hook.arguments));
	}
	return hook;
}

struct hook_block *hook_block_make(const struct patch_plan *plan, const struct block_place *place,
				   struct code (*code_at)(const void *module, uint64_t address),
				   const void *module)
{
	AUTO_FREE struct hook_block *block = xcalloc(1, hook_block_size_limit(plan));
	struct assembler assembler = {block, place};

	*block = (struct hook_block){
		.magic = HOOK_BLOCK_MAGIC,
		.control_slot = place->layout.control_slot,
		.enter = place->layout.enter,
		.filter = place->layout.filter,
		.thread_table = place->layout.thread_table,
		.key = place->key,
		.address = place->address,
		.size = (uint32_t)(sizeof(*block) + plan->sites.count * sizeof(struct hook)),
	};
	vec_for_each (site, &plan->sites) {
		struct hook *hook = &block->hooks[block->hook_count++];

		assembler.code = code_at(module, site->address);
		*hook = describe(site, &assembler.code, place->bias);
		hook->trampoline = assembler_here(&assembler);
		if (assembler.code.architecture == ARCH_X86_64)
			x86_64_write_trampoline(&assembler, site, hook);
		else
			arm64_write_trampoline(&assembler, site, hook);
		block->size = roundup(block->size, 8);
	}
	return assembler.is_out_of_reach ? NULL : TAKE_PTR(block);
}
