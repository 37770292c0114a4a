#include "sources/preload/library/hooks.h"

#include <fcntl.h>
#include <string.h>

#include "sources/preload/library/delivery.h"

enum {
	MAX_ATTEMPTS = 64
};

// These outlast a fork, as the patches do. The loader's lock keeps writers apart.
static struct installed_block blocks[MAX_BLOCKS];
static uint32_t block_count;
static bool needs_retry;

static const struct hook_block *block_at(uint32_t index)
{
	return (const struct hook_block *)LOAD(blocks[index].address);
}

// Writing through /proc leaves the mappings as they are, and needs none that is both writable and
// executable. Without /proc, the pages stay executable meanwhile, since other threads may run
// there.
static long write_code(long memory, uintptr_t address, const void *bytes, size_t size)
{
	uintptr_t page = address & -(uintptr_t)settings.page_size;
	size_t length = address + size - page;

	if (memory >= 0 && SYSTEM(SYS_pwrite64, memory, bytes, size, address) == (long)size)
		return 0;

	long error = SYSTEM(SYS_mprotect, page, length, PROT_READ | PROT_WRITE | PROT_EXEC);

	if (error)
		return error;
	memcpy((void *)address, bytes, size);
#ifdef __aarch64__
	for (uintptr_t word = address; word < address + size; word += 4)
		__asm__ volatile("dc cvau, %0; dsb ish; ic ivau, %0; dsb ish; isb" ::"r"(word)
				 : "memory");
#endif
	return SYSTEM(SYS_mprotect, page, length, PROT_READ | PROT_EXEC);
}

static bool holds(const struct hook *hook, const uint8_t *bytes)
{
	return is_readable(hook->patched_address & ~7UL) &&
	       !memcmp((const void *)hook->patched_address, bytes, hook->patch_size);
}

static long install(long memory, const struct hook_block *block, bool patches_functions)
{
	const struct hook *end = block->hooks + block->hook_count;

	for (const struct hook *hook = block->hooks; patches_functions && hook < end; hook++)
		if (!holds(hook, hook->replaced))
			return -ETXTBSY;

	long address = SYSTEM(SYS_mmap, block->address, block->size, PROT_READ | PROT_EXEC,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
	long error = is_failure(address) ? address
		     : (uint64_t)address != block->address
			     ? -EEXIST
			     : write_code(memory, block->address, block, block->size);

	if (error && !is_failure(address))
		SYSTEM(SYS_munmap, address, block->size);
	// From the last: a short function's patch leads into that of the function after it.
	for (const struct hook *hook = end; !error && patches_functions && hook-- > block->hooks;)
		error = write_code(memory, hook->patched_address, hook->patch, hook->patch_size);
	return error;
}

static void remember(struct installed_block block)
{
	uint32_t index = 0;

	while (index < block_count && blocks[index].key)
		index++;
	if (index == MAX_BLOCKS)
		return;
	blocks[index].key = block.key;
	blocks[index].size = block.size;
	blocks[index].error = block.error;
	STORE(blocks[index].address, block.address);
	STORE(block_count, MAX(block_count, index + 1));
}

static bool is_remembered(uint64_t key)
{
	for (uint32_t i = 0; i < block_count; i++)
		if (blocks[i].key == key)
			return true;
	return false;
}

static void publish(void)
{
	memcpy(session->area->blocks, blocks, block_count * sizeof(*blocks));
	STORE(session->area->block_count, block_count);
}

void hooks_install_plan(bool patches_functions)
{
	struct shared_area *area = session->area;
	size_t size = TAKE(area->plan_size, 0);
	long memory =
		size ? SYSTEM(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC) : -1;

	needs_retry = area->plan_has_more;
	for (size_t at = 0; at < size;) {
		const struct hook_block *block = (const struct hook_block *)(area->plan + at);

		at += block->size;
		// A recorder makes its first plan before it has seen what earlier ones left.
		if (is_remembered(block->key))
			continue;

		long error = install(memory, block, patches_functions);

		// Another thread has mapped something where the block was to go.
		if (error == -EEXIST)
			needs_retry = true;
		else
			remember((struct installed_block){block->key, error ? 0 : block->address,
							  block->size, (int32_t)-error});
	}
	if (memory >= 0)
		SYSTEM(SYS_close, memory);
	publish();
}

static bool is_in_use(const struct hook_block *block)
{
	for (uint32_t i = 0; i < block->hook_count; i++)
		if (holds(&block->hooks[i], block->hooks[i].patch))
			return true;
	return false;
}

// hooks_cover() may be reading a block in another thread, so a sampled process keeps them mapped.
static void forget_unloaded(void)
{
	for (uint32_t i = 0; i < block_count; i++) {
		const struct hook_block *block = block_at(i);

		if (!block || is_in_use(block))
			continue;
		STORE(blocks[i].address, 0);
		blocks[i].key = 0;
		if (!settings.sample_bytes && !is_readable(block->hooks[0].patched_address & ~7UL))
			SYSTEM(SYS_munmap, block, block->size);
	}
	publish();
}

static void install_from_own_stack(void *unused)
{
	(void)unused;
	hooks_install_plan(true);
}

void hooks_catch_up(struct ring *ring)
{
	forget_unloaded();
	needs_retry = true;
	for (int attempt = 0; needs_retry && attempt < MAX_ATTEMPTS; attempt++) {
		if (!message_say(ring, MESSAGE_LOADED, 0, true)) {
			// Code may have gone unnoticed.
			__atomic_fetch_add(&session->area->unloads, 1, __ATOMIC_SEQ_CST);
			break;
		}
		if (!session->area->plan_size)
			return;
		call_on_own_stack(install_from_own_stack, NULL, ring_stack_top(ring));
	}
	message_say(ring, MESSAGE_INSTALLED, 0, false);
}

void hooks_finish_start(struct ring *ring)
{
	if (needs_retry)
		hooks_catch_up(ring);
	else
		message_say(ring, MESSAGE_INSTALLED, 0, false);
}

bool hooks_include(enum hook_kind kind)
{
	for (uint32_t i = 0; i < LOAD(block_count); i++)
		for (uint32_t h = 0; block_at(i) && h < block_at(i)->hook_count; h++)
			if (block_at(i)->hooks[h].kind == kind)
				return true;
	return false;
}

bool hooks_cover(uintptr_t address)
{
	for (uint32_t i = 0; i < LOAD(block_count); i++) {
		const struct hook_block *block = block_at(i);

		for (uint32_t h = 0; block && h < block->hook_count; h++)
			for (int r = 0; r < MAX_HOOK_RANGES && block->hooks[h].ranges[r].size; r++)
				if (address - block->hooks[h].ranges[r].start <
				    block->hooks[h].ranges[r].size)
					return true;
	}
	return false;
}

static uint64_t origin_of(const struct hook *hook, uint64_t pc)
{
	uint64_t origin = hook->entry;

	for (size_t at = 0; pc >= hook->original && at < sizeof(hook->moved_to); at++)
		if (hook->moved_to[at] && pc >= hook->original + hook->moved_to[at])
			origin = hook->entry + at;
	return origin;
}

void hooks_leave_trampoline(uint64_t *pc, uint64_t *sp)
{
	for (uint32_t i = 0; i < LOAD(block_count); i++) {
		const struct hook_block *block = block_at(i);

		if (!block || *pc - block->address >= block->size)
			continue;

		const struct hook *hook = block->hooks + block->hook_count - 1;

		while (hook > block->hooks && *pc < hook->trampoline)
			hook--;
		for (size_t p = 0; p < ARRAY_SIZE(hook->pushed_at); p++)
			*sp += hook->pushed_at[p] && *pc == hook->trampoline + hook->pushed_at[p]
				       ? 8
				       : 0;
		*pc = origin_of(hook, *pc);
		return;
	}
}
