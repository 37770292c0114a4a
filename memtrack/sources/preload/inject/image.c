#include "sources/preload/inject/image.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "process/spare_code.h"
#include "util/system_call.h"

#ifdef __aarch64__
#define RELATIVE_RELOCATION R_AARCH64_RELATIVE
#else
#define RELATIVE_RELOCATION R_X86_64_RELATIVE
#endif

enum {
	STUB_OFFSET = 64,
	MOST_STUB_BYTES = 256
};

uint64_t image_hash(const struct elf_file *library)
{
	return XXH3_64bits(library->bytes, library->size);
}

static size_t stub_size(void)
{
	return (size_t)(remote_stub_end - remote_stub);
}

static bool put(int memory, uint64_t address, const void *bytes, size_t size)
{
	return pwrite(memory, bytes, size, (off_t)address) == (ssize_t)size;
}

// 0 if no file leaves room for the stub.
static uint64_t find_spare_code_bytes(pid_t tid)
{
	spare_code_list spares = spare_code_find(tid, 0);
	uint64_t size = roundup(stub_size(), 16), found = 0;

	vec_for_each (spare, &spares)
		if (!found && spare->end - spare->start >= size)
			found = spare->end - size;
	vec_free(&spares);
	return found;
}

static bool next_segment(const struct elf_file *library, int *index, GElf_Phdr *segment)
{
	while (gelf_getphdr(library->elf, (*index)++, segment))
		if (segment->p_type == PT_LOAD)
			return true;
	return false;
}

// The other relocations are for what only a preloaded library uses, and those stay null.
static bool relocate(const struct elf_file *library, int memory, uint64_t base)
{
	struct span table = elf_file_section_span(library, ".rela.dyn");

	for (size_t at = 0; at + sizeof(Elf64_Rela) <= table.size; at += sizeof(Elf64_Rela)) {
		Elf64_Rela relocation;

		memcpy(&relocation, table.bytes + at, sizeof(relocation));
		if (ELF64_R_TYPE(relocation.r_info) == RELATIVE_RELOCATION &&
		    !put(memory, base + relocation.r_offset,
			 &(uint64_t){base + (uint64_t)relocation.r_addend}, sizeof(uint64_t)))
			return false;
	}
	return true;
}

static long map_remotely(struct remote *remote, uint64_t address, size_t size, uint64_t protection)
{
	uint64_t flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);

	return remote_system_call(remote,
				  (const uint64_t[CALL_WORDS]){SYS_mmap, address, size, protection,
							       flags, (uint64_t)-1});
}

static int copy_library(const struct elf_file *library, struct remote *remote, int memory,
			struct image_header *header)
{
	const uint64_t page = (uint64_t)getpagesize();
	uint64_t data = UINT64_MAX, end = 0;
	GElf_Phdr segment;
	GElf_Ehdr file_header;

	for (int index = 0; next_segment(library, &index, &segment);) {
		data = MIN(data, segment.p_flags & PF_W ? segment.p_vaddr / page * page : data);
		end = MAX(end, roundup(segment.p_vaddr + segment.p_memsz, page));
	}
	if (data >= end || !gelf_getehdr(library->elf, &file_header))
		return -ENOEXEC;

	long start = map_remotely(remote, 0, page + end, PROT_READ | PROT_EXEC);
	uint64_t base = (uint64_t)start + page;
	long result = is_failure(start) ? start
					: map_remotely(remote, base + data, end - data,
						       PROT_READ | PROT_WRITE);

	if (is_failure(result))
		return (int)result;
	for (int index = 0; next_segment(library, &index, &segment);)
		if (!put(memory, base + segment.p_vaddr, library->bytes + segment.p_offset,
			 segment.p_filesz))
			return -EACCES;
	*header = (struct image_header){IMAGE_MAGIC, image_hash(library),
					(uint64_t)start + STUB_OFFSET, base + file_header.e_entry,
					(uint64_t)start + offsetof(struct image_header, self)};
	// The header comes last, so that a later recorder takes only a whole library for one.
	return relocate(library, memory, base) &&
			       put(memory, header->stub, remote_stub, stub_size()) &&
			       put(memory, (uint64_t)start, header, sizeof(*header))
		       ? 0
		       : -EACCES;
}

int image_load(const struct elf_file *library, struct stopped_thread *thread, int memory,
	       struct image_header *header)
{
	uint64_t stub = find_spare_code_bytes(thread->tid);
	uint8_t replaced[MOST_STUB_BYTES];
	struct remote remote;

	if (!stub)
		return -ENOSPC;
	if (pread(memory, replaced, stub_size(), (off_t)stub) != (ssize_t)stub_size() ||
	    !put(memory, stub, remote_stub, stub_size()))
		return -EACCES;

	int error = remote_begin(&remote, thread, memory, stub)
			    ?: copy_library(library, &remote, memory, header);

	remote_end(&remote);
	// A thread that has not been brought back is still on its way through the stub.
	if (error != -ETIMEDOUT)
		put(memory, stub, replaced, stub_size());
	return error;
}
