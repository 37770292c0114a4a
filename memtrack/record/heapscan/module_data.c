#include "record/heapscan/module_data.h"

#include <string.h>

#include "binary/python/interpreter.h"
#include "process/proc.h"

enum {
	WORD = sizeof(uint64_t),
	TABLE_ENTRY = 2 * WORD, // in glibc's table of a thread's data, by module number
#ifdef __aarch64__
	RELOCATES_NUMBER = R_AARCH64_TLS_DTPMOD,
	RELOCATES_OFFSET = R_AARCH64_TLS_TPREL,
	RELOCATES_DESCRIPTOR = R_AARCH64_TLSDESC,
	TABLE_POINTER = 0,
#else
	RELOCATES_NUMBER = R_X86_64_DTPMOD64,
	RELOCATES_OFFSET = R_X86_64_TPOFF64,
	RELOCATES_DESCRIPTOR = R_X86_64_TLSDESC,
	TABLE_POINTER = WORD,
#endif
	FARTHEST_THREAD_DATA = 1 << 30, // from the thread pointer
};

// Only a relocation of the module's own data will do.
static void find_thread_slots(struct file_data *data, const struct elf_file *file)
{
	GElf_Shdr header;
	GElf_Rela entry;
	GElf_Sym symbol;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA)
			continue;

		Elf_Data *entries = elf_getdata(section, NULL);
		Elf_Data *symbols = elf_getdata(elf_getscn(file->elf, header.sh_link), NULL);

		for (int i = 0; gelf_getrela(entries, i, &entry); i++) {
			uint64_t type = GELF_R_TYPE(entry.r_info);
			int index = (int)GELF_R_SYM(entry.r_info);

			if ((type != RELOCATES_NUMBER && type != RELOCATES_OFFSET &&
			     type != RELOCATES_DESCRIPTOR) ||
			    !gelf_getsym(symbols, index, &symbol) ||
			    (index && symbol.st_shndx == SHN_UNDEF))
				continue;
			if (type == RELOCATES_NUMBER) {
				data->number_slot = entry.r_offset;
			} else {
				data->offset_slot =
					entry.r_offset + (type == RELOCATES_OFFSET ? 0 : WORD);
				data->offset_addend = symbol.st_value + (uint64_t)entry.r_addend;
			}
		}
	}
}

static void read_python(struct file_data *data, struct module *module)
{
	struct interpreter interpreter;

	interpreter_find(&interpreter, module);
	if (interpreter.is_present && !interpreter.problem)
		data->module_type = elf_file_exported_object(module_file(module), "PyModule_Type");
	data->python_minor = interpreter.minor;
	data->python = interpreter.layout.offsets;
	free(interpreter.problem);
}

static struct file_data *read_file(struct module *module)
{
	static const char *const c_libraries[] = {"libc.", "ld-", "libpthread.", "libstdc++.",
						  "libgcc_s."};
	const struct elf_file *file = module_file(module);
	const char *soname = elf_file_soname(file);
	struct file_data *data = xmalloc(sizeof(*data));
	GElf_Phdr segment;

	*data = (struct file_data){
		.name = basename(module_path(module)),
		.start = UINT64_MAX,
		.is_program = elf_file_is_static_program(file) ||
			      (!*soname && elf_file_segment(file, PT_INTERP, &segment)),
		.type_type = elf_file_exported_object(file, "PyType_Type"),
	};
	for (size_t i = 0; i < ARRAY_SIZE(c_libraries); i++)
		data->is_c_library |= !strncmp(soname, c_libraries[i], strlen(c_libraries[i]));
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_TLS)
			data->thread_data = segment;
		if (segment.p_type != PT_LOAD)
			continue;
		data->start = MIN(data->start, segment.p_vaddr);
		data->end = MAX(data->end, segment.p_vaddr + segment.p_memsz);
	}
	if (data->thread_data.p_memsz)
		find_thread_slots(data, file);
	if (data->type_type)
		read_python(data, module);
	data->variables = variables_open(module, !data->is_c_library && !data->type_type);
	return data;
}

void module_data_find(module_data_list *modules, const struct space *space, struct map *cache)
{
	vec_for_each (mapping, &space->mappings) {
		if (!mapping->file || mapping->is_copy)
			continue;

		struct map_slot *slot = map_slot(cache, mapping->file->identity);

		if (!slot->pointer) {
			mapping->file->users++;
			slot->pointer = read_file(mapping->file->module);
		}

		const struct file_data *file = slot->pointer;

		if (!modules->count ||
		    modules->items[modules->count - 1].end <= file->start + mapping->bias)
			vec_push(modules, {file->start + mapping->bias, file->end + mapping->bias,
					   mapping->bias, file});
	}
}

const struct module_data *module_data_at(const module_data_list *modules, uint64_t address)
{
	size_t started = vec_count_up_to(modules, start, address);

	return started && address < modules->items[started - 1].end ? &modules->items[started - 1]
								    : NULL;
}

static uint64_t word_at(pid_t tid, uint64_t address)
{
	uint64_t word = 0;

	proc_read_memory(tid, address, &word, sizeof(word));
	return word;
}

uint64_t module_data_of_thread(const struct module_data *module, pid_t tid, uint64_t thread_pointer)
{
	const struct file_data *file = module->file;
	const uint64_t alignment = MAX(file->thread_data.p_align, 1);

	if (!file->thread_data.p_memsz)
		return 0;
	if (file->is_program && !file->offset_slot && !file->number_slot)
#ifdef __aarch64__
		return thread_pointer + roundup(TABLE_ENTRY, alignment);
#else
		return thread_pointer - roundup(file->thread_data.p_memsz, alignment);
#endif
	if (file->offset_slot) {
		int64_t offset = (int64_t)word_at(tid, file->offset_slot + module->bias);

		if (offset && offset > -FARTHEST_THREAD_DATA && offset < FARTHEST_THREAD_DATA)
			return thread_pointer + (uint64_t)offset - file->offset_addend;
	}

	uint64_t number = file->number_slot ? word_at(tid, file->number_slot + module->bias) : 0;
	uint64_t table = word_at(tid, thread_pointer + TABLE_POINTER);
	// The entry before the first has the table's length.
	uint64_t start = number && number <= word_at(tid, table - TABLE_ENTRY)
				 ? word_at(tid, table + number * TABLE_ENTRY)
				 : 0;

	return start == UINT64_MAX ? 0 : start;
}

void module_data_free_cache(struct map *cache)
{
	map_for_each (slot, cache) {
		variables_close(((struct file_data *)slot->pointer)->variables);
		free(slot->pointer);
	}
	map_free(cache);
}
