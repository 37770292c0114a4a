#include "process/spare_code.h"

#include <elf.h>
#include <string.h>

#include "process/maps.h"

enum {
	MAX_SEGMENTS = 64,
	MOST_FILES = 32, // beside the nearest
};

// Where the file's bytes in this mapping end; 0 if that is not known.
static uint64_t end_of_code(pid_t tid, uint64_t file_start, const struct proc_mapping *code)
{
	Elf64_Phdr segments[MAX_SEGMENTS];
	Elf64_Ehdr header;
	uint64_t end = 0, mapped_size = code->end - code->start;

	if (proc_read_memory(tid, file_start, &header, sizeof(header)) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return 0;

	size_t count = proc_read_memory(tid, file_start + header.e_phoff, segments,
					MIN(header.e_phnum, MAX_SEGMENTS) * sizeof(*segments)) /
		       sizeof(*segments);

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++)
		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
		    segment->p_offset < code->offset + mapped_size &&
		    segment->p_offset + segment->p_memsz > code->offset)
			end = MAX(end, code->start + segment->p_offset + segment->p_memsz -
					       code->offset);
	return end;
}

spare_code_list spare_code_find(pid_t tid, uint64_t near)
{
	AUTO_FREE char *maps = proc_read(tid, "maps", NULL);
	struct proc_mapping mapping, file = {0};
	spare_code_list found = {0};

	for (char *rest = maps; maps_next(&rest, &mapping);) {
		bool is_nearest = near >= mapping.start && near < mapping.end;

		if (mapping.inode && !mapping.offset)
			file = mapping;
		if (!mapping.is_executable || mapping.is_shared || !mapping.inode ||
		    mapping.inode != file.inode || (found.count >= MOST_FILES && !is_nearest))
			continue;

		uint64_t start = roundup(end_of_code(tid, file.start, &mapping), 16);

		if (!start || start >= mapping.end)
			continue;
		vec_push(&found, {start, mapping.end});
		if (is_nearest)
			found.items[found.count - 1] =
				TAKE(found.items[0], found.items[found.count - 1]);
	}
	return found;
}
