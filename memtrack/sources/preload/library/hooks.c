#include "sources/preload/library/hooks.h"

#include <fcntl.h>
#include <string.h>

#include "sources/preload/library/delivery.h"
#include "sources/preload/patch/writing.h"

enum {
	MAX_ATTEMPTS = 64
};

// These outlast a fork, as the patches do. The loader's lock keeps writers apart.
static struct installed_block blocks[MAX_BLOCKS];
static uint32_t block_count;
static bool needs_retry, needs_help, has_failure, has_missed_load;
static uint32_t readers; // of the blocks, outside the loader's lock

static const struct hook_block *block_at(uint32_t index)
{
	return (const struct hook_block *)LOAD(blocks[index].address);
}

// Writing through /proc leaves the mappings as they are, and needs none that is both writable and
// executable. Without /proc, the pages stay executable meanwhile, since other threads may run
// there.
static bool write_code(int memory, uint64_t address, const void *bytes, size_t size)
{
	uintptr_t page = address & -(uintptr_t)settings.page_size;
	size_t length = address + size - page;

	if (memory >= 0 && SYSTEM(SYS_pwrite64, memory, bytes, size, address) == (long)size)
		return true;
	if (SYSTEM(SYS_mprotect, page, length, PROT_READ | PROT_WRITE | PROT_EXEC))
		return false;
	if (size == sizeof(uint64_t))
		__builtin_memcpy((void *)address, bytes, sizeof(uint64_t));
	else
		memcpy((void *)address, bytes, size);
#ifdef __aarch64__
	for (uintptr_t word = address; word < address + size; word += 4)
		__asm__ volatile("dc cvau, %0; dsb ish; ic ivau, %0; dsb ish; isb" ::"r"(word)
				 : "memory");
#endif
	return !SYSTEM(SYS_mprotect, page, length, PROT_READ | PROT_EXEC);
}

static bool read_code(MAYBE_UNUSED int memory, uint64_t address, void *bytes, size_t size)
{
	return is_readable(address & ~7UL) && memcpy(bytes, (const void *)address, size);
}

static long install(int memory, const struct hook_block *block, bool writes_code)
{
	const struct code_access code = {memory, read_code, write_code};

	for (uint32_t i = 0; writes_code && i < block->hook_count; i++)
		if (!patch_holds(&code, &block->hooks[i], block->hooks[i].replaced))
			return -ETXTBSY;

	long address = SYSTEM(SYS_mmap, block->address, block->size, PROT_READ | PROT_EXEC,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);

	if (is_failure(address))
		return address;
	if ((uint64_t)address != block->address) {
		SYSTEM(SYS_munmap, address, block->size);
		return -EEXIST;
	}
	// A process can forbid itself to write its code, which does not bind the recorder.
	needs_help |= writes_code && !(write_code(memory, block->address, block, block->size) &&
				       patch_write_all(&code, block));
	return 0;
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
	session->area->has_missed_load = has_missed_load;
	STORE(session->area->block_count, block_count);
}

void hooks_install_plan(bool writes_code)
{
	struct shared_area *area = session->area;
	size_t size = TAKE(area->plan_size, 0);
	long memory = size && writes_code
			      ? SYSTEM(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC)
			      : -1;

	needs_retry = area->plan_has_more;
	for (size_t at = 0; at < size;) {
		const struct hook_block *block = (const struct hook_block *)(area->plan + at);

		at += block->size;
		// A recorder makes its first plan before it has seen what earlier ones left.
		if (is_remembered(block->key))
			continue;

		long error = install((int)memory, block, writes_code);

		has_failure |= error && error != -EEXIST;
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
	const struct code_access code = {-1, read_code};

	for (uint32_t i = 0; i < block->hook_count; i++)
		if (patch_holds(&code, &block->hooks[i], block->hooks[i].patch))
			return true;
	return false;
}

// A block of an earlier recording stays while its code does, as a thread may still be in it.
static void forget_unloaded(void)
{
	for (uint32_t i = 0; i < block_count; i++) {
		const struct hook_block *block = block_at(i);

		if (!block || !block->hook_count || is_in_use(block))
			continue;

		bool is_unmapped = !is_readable(block->hooks[0].patched_address & ~7UL);

		if (thread_table && !is_unmapped)
			continue;
		__atomic_store_n(&blocks[i].address, 0, __ATOMIC_SEQ_CST);
		blocks[i].key = 0;
		if (is_unmapped && !__atomic_load_n(&readers, __ATOMIC_SEQ_CST))
			SYSTEM(SYS_munmap, block, block->size);
	}
	publish();
}

static void say_installed(struct ring *ring)
{
	bool waits = needs_help || TAKE(has_failure, false) || session->area->wants_review;

	needs_help &= !message_say(ring, MESSAGE_INSTALLED, needs_help, waits);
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
			// Code may have come or gone unnoticed.
			has_missed_load = true;
			publish();
			__atomic_fetch_add(&session->area->unloads, 1, __ATOMIC_SEQ_CST);
			break;
		}
		if (!session->area->plan_size)
			return;
		call_on_own_stack(install_from_own_stack, NULL, ring_stack_top(ring));
	}
	say_installed(ring);
}

void hooks_finish_start(struct ring *ring)
{
	if (needs_retry)
		hooks_catch_up(ring);
	else
		say_installed(ring);
}

bool hooks_include(enum hook_kind kind)
{
	for (uint32_t i = 0; i < LOAD(block_count); i++)
		for (uint32_t h = 0; block_at(i) && h < block_at(i)->hook_count; h++)
			if (block_at(i)->hooks[h].kind == kind)
				return true;
	return false;
}

static bool block_covers(const struct hook_block *block, uintptr_t address)
{
	for (uint32_t h = 0; block && h < block->hook_count; h++)
		for (int r = 0; r < MAX_HOOK_RANGES && block->hooks[h].ranges[r].size; r++)
			if (address - block->hooks[h].ranges[r].start <
			    block->hooks[h].ranges[r].size)
				return true;
	return false;
}

bool hooks_cover(uintptr_t address)
{
	bool is_covered = false;

	__atomic_fetch_add(&readers, 1, __ATOMIC_SEQ_CST);
	for (uint32_t i = 0; !is_covered && i < LOAD(block_count); i++)
		is_covered = block_covers(block_at(i), address);
	__atomic_fetch_sub(&readers, 1, __ATOMIC_SEQ_CST);
	return is_covered;
}

static uint64_t origin_of(const struct hook *hook, uint64_t pc)
{
	uint64_t origin = hook->entry;

	if (hook->undoing && pc >= hook->undoing && pc < hook->undoing + hook->undone_to[0]) {
		for (size_t at = 0; at < sizeof(hook->undone_to); at++)
			if (pc + 1 == hook->undoing + hook->undone_to[at])
				return hook->entry + at;
	}
	for (size_t at = 0; pc >= hook->original && at < sizeof(hook->moved_to); at++)
		if (hook->moved_to[at] && pc >= hook->original + hook->moved_to[at])
			origin = hook->entry + at;
	return origin;
}

static bool leave_block(const struct hook_block *block, uint64_t *pc, uint64_t *sp)
{
	if (!block || !block->hook_count)
		return false;

	const struct hook *hook = block->hooks + block->hook_count - 1;

	for (const struct hook *relayed = block->hooks; relayed <= hook; relayed++)
		if (*pc == relayed->relay_address) {
			*pc = relayed->patched_address;
			return true;
		}
	if (*pc - block->address >= block->size)
		return false;
	while (hook > block->hooks && *pc < hook->trampoline)
		hook--;
	for (size_t p = 0; p < ARRAY_SIZE(hook->pushed_at); p++)
		*sp += hook->pushed_at[p] && *pc == hook->trampoline + hook->pushed_at[p] ? 8 : 0;
	*pc = origin_of(hook, *pc);
	return true;
}

void hooks_leave_trampoline(uint64_t *pc, uint64_t *sp)
{
	__atomic_fetch_add(&readers, 1, __ATOMIC_SEQ_CST);
	for (uint32_t i = 0; i < LOAD(block_count) && !leave_block(block_at(i), pc, sp); i++)
		;
	__atomic_fetch_sub(&readers, 1, __ATOMIC_SEQ_CST);
}
