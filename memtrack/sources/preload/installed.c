#include "sources/preload/installed.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>

#include "process/maps.h"

enum {
	// Anything larger is a runtime's generated code.
	LARGEST_OWN_MAPPING = 64 << 20
};

static bool get(const struct installed *installed, uint64_t address, void *bytes, size_t size)
{
	return pread(installed->memory, bytes, size, (off_t)address) == (ssize_t)size;
}

int installed_open(struct installed *installed, pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/mem", pid);

	*installed = (struct installed){open(path, O_RDWR | O_CLOEXEC)};
	return installed->memory < 0 ? -errno : 0;
}

// NULL unless it is well formed.
static struct hook_block *read_block(const struct installed *installed, uint64_t address)
{
	struct hook_block header;

	if (!get(installed, address, &header, sizeof(header)) || header.magic != HOOK_BLOCK_MAGIC ||
	    header.address != address || header.hook_count > PLAN_BYTES / sizeof(struct hook))
		return NULL;

	size_t size = sizeof(header) + header.hook_count * sizeof(struct hook);
	AUTO_FREE struct hook_block *block = xmalloc(size);

	if (!get(installed, address, block, size))
		return NULL;
	block->hook_count = header.hook_count;
	for (uint32_t i = 0; i < block->hook_count; i++)
		if (block->hooks[i].patch_size > MAX_PATCH_SIZE)
			return NULL;
	return TAKE_PTR(block);
}

static void forget_blocks(struct installed *installed)
{
	vec_for_each (block, &installed->blocks)
		free(*block);
	vec_free(&installed->blocks);
}

static void read_page(struct installed *installed, uint64_t address, uint64_t library_hash)
{
	struct image_header header;

	if (!get(installed, address, &header, sizeof(header)))
		return;
	if (header.magic == IMAGE_MAGIC && header.file_hash == library_hash)
		installed->image = header;

	struct hook_block *block =
		header.magic == HOOK_BLOCK_MAGIC ? read_block(installed, address) : NULL;

	if (block)
		vec_push(&installed->blocks, block);
}

// The kernel joins neighbouring mappings, so every page may be the first of something.
void installed_read(struct installed *installed, pid_t pid, uint64_t library_hash)
{
	AUTO_FREE char *maps = proc_read(pid, "maps", NULL);
	struct proc_mapping mapping;

	forget_blocks(installed);
	for (char *rest = maps; maps_next_code(&rest, &mapping);) {
		if (mapping.is_writable || *mapping.path ||
		    mapping.end - mapping.start > LARGEST_OWN_MAPPING)
			continue;
		for (uint64_t page = mapping.start; page < mapping.end;
		     page += (uint64_t)getpagesize())
			read_page(installed, page, library_hash);
	}
}

void installed_close(struct installed *installed)
{
	forget_blocks(installed);
	cleanup_close(&installed->memory);
}

bool installed_is_in_use(const struct installed *installed)
{
	vec_for_each (block, &installed->blocks) {
		struct control control;
		uint64_t address;
		uint32_t lock_word;

		if (!get(installed, (*block)->control_slot, &address, sizeof(address)) ||
		    !address ||
		    !get(installed, address, &control, offsetof(struct control, notices)))
			continue;
		memcpy(&lock_word, &control.alive, sizeof(lock_word));
		if (!(lock_word & FUTEX_OWNER_DIED) && !control.closed)
			return true;
	}
	return false;
}

static bool holds(const struct installed *installed, const struct hook *hook, const uint8_t *bytes)
{
	uint8_t present[MAX_PATCH_SIZE];

	return get(installed, hook->patched_address, present, hook->patch_size) &&
	       !memcmp(present, bytes, hook->patch_size);
}

static bool put(const struct installed *installed, const struct hook *hook, const uint8_t *bytes)
{
	return pwrite(installed->memory, bytes, hook->patch_size, (off_t)hook->patched_address) ==
	       hook->patch_size;
}

// A short function's patch leads into that of the next hook. A thread that is between the two has
// the direction flag set, and goes back to the short function's start.
static void leave_short_patch(const struct hook *hook, struct stopped_process *process)
{
#ifdef __x86_64__
	const uint64_t direction_flag = 1 << 10;

	vec_for_each (thread, &process->threads)
		if (thread->registers.rip - hook->entry <= hook->patch_size &&
		    (thread->registers.eflags & direction_flag)) {
			thread->registers.rip = hook->entry;
			thread->registers.eflags &= ~direction_flag;
			registers_set(thread->tid, &thread->registers);
		}
#else
	(void)hook;
	(void)process;
#endif
}

void installed_restore_code(const struct installed *installed, struct stopped_process *process)
{
	vec_for_each (block, &installed->blocks)
		for (uint32_t i = 0; i < (*block)->hook_count; i++) {
			const struct hook *hook = &(*block)->hooks[i];

			if (!holds(installed, hook, hook->patch))
				continue;
			leave_short_patch(hook, process);
			put(installed, hook, hook->replaced);
		}
}

// A thread that has stopped among the instructions that move goes on at their copies.
static void move_threads(const struct hook *hook, struct stopped_process *process)
{
	vec_for_each (thread, &process->threads) {
		uint64_t pc = REGISTER_PC(&thread->registers), offset = pc - hook->entry;

		if (pc > hook->patched_address && pc < hook->patched_address + hook->patch_size &&
		    offset < sizeof(hook->moved_to) && hook->moved_to[offset]) {
			REGISTER_PC(&thread->registers) = hook->original + hook->moved_to[offset];
			registers_set(thread->tid, &thread->registers);
		}
	}
}

bool installed_patch_code(const struct installed *installed, uint64_t block_address,
			  struct stopped_process *process)
{
	AUTO_FREE struct hook_block *block = read_block(installed, block_address);

	for (uint32_t i = 0; block && i < block->hook_count; i++)
		if (!holds(installed, &block->hooks[i], block->hooks[i].replaced))
			return false;
	for (uint32_t i = block ? block->hook_count : 0; i--;) {
		move_threads(&block->hooks[i], process);
		if (!put(installed, &block->hooks[i], block->hooks[i].patch))
			return false;
	}
	return block;
}
