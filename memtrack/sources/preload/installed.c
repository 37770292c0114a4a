#include "sources/preload/installed.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>

#include "process/maps.h"
#include "sources/preload/patch/writing.h"

enum {
	// Anything larger is a runtime's generated code.
	LARGEST_OWN_MAPPING = 64 << 20
};

static bool get(int memory, uint64_t address, void *bytes, size_t size)
{
	return pread(memory, bytes, size, (off_t)address) == (ssize_t)size;
}

static bool put(int memory, uint64_t address, const void *bytes, size_t size)
{
	return pwrite(memory, bytes, size, (off_t)address) == (ssize_t)size;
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

	if (!get(installed->memory, address, &header, sizeof(header)) ||
	    header.magic != HOOK_BLOCK_MAGIC || header.address != address ||
	    header.hook_count > PLAN_BYTES / sizeof(struct hook))
		return NULL;

	size_t size = sizeof(header) + header.hook_count * sizeof(struct hook);
	AUTO_FREE struct hook_block *block = xmalloc(size);

	if (!get(installed->memory, address, block, size))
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

	if (!get(installed->memory, address, &header, sizeof(header)))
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
	installed->memory = -1;
}

bool installed_is_in_use(const struct installed *installed)
{
	vec_for_each (block, &installed->blocks) {
		struct control control;
		uint64_t address;
		uint32_t lock_word;

		if (!get(installed->memory, (*block)->control_slot, &address, sizeof(address)) ||
		    !address || !get(installed->memory, address, &control, sizeof(control)))
			continue;
		memcpy(&lock_word, &control.alive, sizeof(lock_word));
		if (!(lock_word & FUTEX_OWNER_DIED) && !control.closed)
			return true;
	}
	return false;
}

static void restore_code(const struct installed *installed, bool is_stopped)
{
	const struct code_access code = {installed->memory, get, put};

	vec_for_each (block, &installed->blocks)
		for (const struct hook *hook = (*block)->hooks;
		     hook < (*block)->hooks + (*block)->hook_count; hook++)
			if (!hook->is_permanent || (is_stopped && hook->kind != HOOK_FIND_OBJECT &&
						    hook->kind != HOOK_EACH_OBJECT))
				patch_remove(&code, hook);
}

void installed_restore_code(const struct installed *installed)
{
	restore_code(installed, false);
}

void installed_restore_stopped_code(const struct installed *installed)
{
	restore_code(installed, true);
}

// An earlier recording may have left its own jump there, or be using the relay for another
// function.
static bool can_patch(const struct installed *installed, const struct code_access *code,
		      const struct hook *hook)
{
	bool is_known =
		patch_holds(code, hook, hook->replaced) || patch_holds(code, hook, hook->patch);

	vec_for_each (block, &installed->blocks)
		for (const struct hook *old = (*block)->hooks;
		     old < (*block)->hooks + (*block)->hook_count; old++) {
			uint8_t relay[RELAY_SIZE];

			if (old->patched_address == hook->patched_address &&
			    old->relay_address == hook->relay_address)
				is_known = is_known || patch_holds(code, old, old->patch);
			else if (hook->relay_address &&
				 old->relay_address - hook->relay_address + RELAY_SIZE - 1 <
					 2 * RELAY_SIZE - 1 &&
				 get(installed->memory, old->relay_address, relay, sizeof(relay)) &&
				 !memcmp(relay, old->relay, sizeof(relay)))
				return false;
		}
	return is_known;
}

// The header comes last, so that nobody takes a part of a block for a whole one.
static bool write_block(const struct installed *installed, const struct hook_block *block)
{
	uint64_t magic;

	if (!get(installed->memory, block->address, &magic, sizeof(magic)))
		return false;
	return magic ? magic == block->magic
		     : put(installed->memory, block->address + sizeof(*block), block + 1,
			   block->size - sizeof(*block)) &&
			       put(installed->memory, block->address, block, sizeof(*block));
}

bool installed_add_block(const struct installed *installed, const struct hook_block *block)
{
	const struct code_access code = {installed->memory, get, put};
	struct block_queue *queue = installed->queue;

	for (uint32_t i = 0; i < block->hook_count; i++)
		if (!can_patch(installed, &code, &block->hooks[i]))
			return false;
	if (!queue)
		return write_block(installed, block) && patch_write_all(&code, block);
	if (block->size > sizeof(queue->bytes) - queue->used)
		return false;
	memcpy(queue->bytes + queue->used, block, block->size);
	queue->used += block->size;
	return true;
}

bool installed_write_queue(const struct installed *installed, struct block_queue *queue)
{
	for (size_t at = 0, end = TAKE(queue->used, 0); at < end;) {
		const struct hook_block *block = (const struct hook_block *)(queue->bytes + at);

		if (!installed_add_block(installed, block))
			return false;
		at += block->size;
	}
	return true;
}
