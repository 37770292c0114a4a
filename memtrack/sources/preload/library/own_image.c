#include "sources/preload/library/own_image.h"

#include <link.h>

static const Elf64_Ehdr *const header = (const Elf64_Ehdr *)library_start;

static const Elf64_Phdr *segments(void)
{
	return (const Elf64_Phdr *)((uintptr_t)header + header->e_phoff);
}

size_t own_image_size(void)
{
	size_t size = 0;

	for (const Elf64_Phdr *segment = segments(); segment < segments() + header->e_phnum;
	     segment++)
		size = MAX(size, segment->p_vaddr + segment->p_memsz);
	return size;
}

struct shared_module own_image_module(void)
{
	uintptr_t base = (uintptr_t)library_start;
	struct shared_module module = {.start = base, .end = (uintptr_t)library_end};

	for (const Elf64_Phdr *segment = segments(); segment < segments() + header->e_phnum;
	     segment++)
		if (segment->p_type == PT_GNU_EH_FRAME) {
			module.header = base + segment->p_vaddr;
			module.header_size = segment->p_memsz;
		}
	for (const Elf64_Phdr *segment = segments(); segment < segments() + header->e_phnum;
	     segment++)
		if (segment->p_type == PT_LOAD &&
		    module.header - base - segment->p_vaddr < segment->p_memsz) {
			module.frames = base + segment->p_vaddr;
			module.frames_size = segment->p_memsz;
		}
	return module;
}

uint64_t own_image_answer_search(struct caller *caller)
{
	// The start of glibc's struct dl_find_object, which older headers lack.
	struct found {
		uint64_t flags, start, end, link_map, eh_frame_header;
	} *found = (struct found *)caller->registers[1];
	static struct link_map listing = {.l_name = (char *)""};

	if (!is_our_code(caller->registers[0]))
		return caller->hook->original;

	struct shared_module module = own_image_module();

	listing.l_addr = module.start;
	*found = (struct found){0, module.start, module.end, (uintptr_t)&listing, module.header};
	CALLER_RESULT(caller) = 0;
	return CALL_IS_DONE;
}

// It shows itself only to a thread that has its frames on the stack. The short size keeps an
// unwinder from looking for the counts by which it would cache the answer.
uint64_t own_image_join_list(struct caller *caller)
{
	int (*visit)(struct dl_phdr_info *, size_t, void *) = (void *)caller->registers[0];
	const struct thread *thread = current_thread();
	struct dl_phdr_info object = {(uintptr_t)library_start, "", segments(), header->e_phnum};
	int result = thread && (thread->mark.caller || thread->is_unwinding)
			     ? visit(&object, offsetof(struct dl_phdr_info, dlpi_adds),
				     (void *)caller->registers[1])
			     : 0;

	if (!result)
		return caller->hook->original;
	CALLER_RESULT(caller) = (uint64_t)result;
	return CALL_IS_DONE;
}
