#include "sources/preload/patch/references.h"

#include <string.h>

// A call, a jump or a lea ends in the distance from its own end. A program at a fixed address may
// also have the address itself in four bytes.
static bool code_refers_to(struct span code, uint64_t function, uint64_t end)
{
	for (size_t at = 1; at + sizeof(int32_t) <= code.size; at++) {
		uint64_t address = code.address + at;
		uint8_t opcode = code.bytes[at - 1];
		int32_t word;

		memcpy(&word, code.bytes + at, sizeof(word));
		if (address >= function && address < end)
			continue;
		if (address + sizeof(word) + (uint64_t)word == function ||
		    (uint32_t)word == function ||
		    ((opcode == 0xeb || opcode >> 4 == 7) &&
		     address + 1 + (uint64_t)(int8_t)word == function))
			return true;
	}
	return false;
}

static bool data_refers_to(struct span data, uint64_t function)
{
	for (size_t at = -data.address % sizeof(function); at + sizeof(function) <= data.size;
	     at += sizeof(function))
		if (!memcmp(data.bytes + at, &function, sizeof(function)))
			return true;
	return false;
}

// Exported symbols and relocations are among the bytes that are loaded.
bool function_may_be_referred_to(const struct elf_file *file, uint64_t function, uint64_t end)
{
	GElf_Ehdr header;
	GElf_Phdr segment;

	if (!gelf_getehdr(file->elf, &header) || header.e_machine != EM_X86_64)
		return true;
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		struct span loaded = segment.p_type == PT_LOAD
					     ? elf_file_span_at(file, segment.p_vaddr)
					     : (struct span){0};

		if (loaded.size &&
		    (data_refers_to(loaded, function) ||
		     ((segment.p_flags & PF_X) && code_refers_to(loaded, function, end))))
			return true;
	}
	return false;
}
