#include "binary/symbols/jit_names.h"

#include <string.h>

#include "util/map.h"
#include "util/vec.h"

enum {
	BUCKET_SHIFT = 12,
	MAX_CODE_SIZE = 1 << 28,
	READ_SIZE = 1 << 16,
	DUMP_MAGIC = 0x4a695444,
	DUMP_CODE_LOAD = 0,
};

struct dump_record {
	uint32_t type, size;
	uint64_t time;
};

struct dump_code_load {
	struct dump_record record;
	uint32_t pid, tid;
	uint64_t vma, address, code_size, index;
};

// Each page of code chains the symbols that touch it, the latest first.
struct link {
	uint32_t symbol, next; // next counts from 1
};

struct jit_names {
	struct source {
		int fd;
		off_t offset;
	} sources[2];
	VEC(struct jit_symbol) symbols;
	VEC(struct link) links;
	struct map pages;
};

struct jit_names *jit_names_new(void)
{
	struct jit_names *names = xcalloc(1, sizeof(*names));

	names->sources[JIT_PERF_MAP].fd = names->sources[JIT_DUMP].fd = -1;
	return names;
}

void jit_names_free(struct jit_names *names)
{
	if (!names)
		return;
	cleanup_close(&names->sources[JIT_PERF_MAP].fd);
	cleanup_close(&names->sources[JIT_DUMP].fd);
	vec_for_each (symbol, &names->symbols)
		free(symbol->name);
	vec_free(&names->symbols);
	vec_free(&names->links);
	map_free(&names->pages);
	free(names);
}

bool jit_names_has_file(const struct jit_names *names, enum jit_format format)
{
	return names->sources[format].fd >= 0;
}

void jit_names_add_file(struct jit_names *names, enum jit_format format, int fd)
{
	cleanup_close(&names->sources[format].fd);
	names->sources[format] = (struct source){fd, 0};
}

static void add_symbol(struct jit_names *names, uint64_t start, uint64_t size, const char *name)
{
	if (!size || size > MAX_CODE_SIZE || start + size < start)
		return;
	// The end is included, since a return address may follow the last instruction.
	for (uint64_t page = start >> BUCKET_SHIFT; page <= (start + size) >> BUCKET_SHIFT;
	     page++) {
		struct map_slot *slot = map_slot(&names->pages, page + 1);

		vec_push(&names->links, {(uint32_t)names->symbols.count, (uint32_t)slot->value});
		slot->value = names->links.count;
	}
	vec_push(&names->symbols, {start, size, xstrdup(name), 0});
}

// Each parser returns how far to advance, which is 0 while the next entry is unfinished.
static size_t parse_map_line(struct jit_names *names, char *text, size_t size)
{
	char *end = memchr(text, '\n', size), *rest;

	if (!end)
		return size == READ_SIZE ? size : 0;
	*end = '\0';
	if (end > text && end[-1] == '\r')
		end[-1] = '\0';

	uint64_t start = strtoull(text, &rest, 16), length = strtoull(rest, &rest, 16);

	if (*rest == ' ')
		add_symbol(names, start, length, rest + 1);
	return (size_t)(end - text) + 1;
}

static size_t parse_dump_record(struct jit_names *names, char *bytes, size_t size)
{
	struct dump_code_load load;

	if (size < sizeof(load))
		return 0;
	memcpy(&load, bytes, sizeof(load));
	if (load.record.type == DUMP_MAGIC)
		return (uint32_t)load.record.time; // the file's header has its size here
	if (load.record.type == DUMP_CODE_LOAD) {
		if (memchr(bytes + sizeof(load), '\0', size - sizeof(load)))
			add_symbol(names, load.address, load.code_size, bytes + sizeof(load));
		else if (size < READ_SIZE)
			return 0;
	}
	return load.record.size;
}

static void read_source(struct jit_names *names, struct source *source,
			size_t (*parse)(struct jit_names *, char *, size_t))
{
	static char buffer[READ_SIZE];
	size_t used = 1;

	while (source->fd >= 0 && used) {
		ssize_t size = pread(source->fd, buffer, sizeof(buffer), source->offset);
		size_t step = 1;

		for (used = 0; step && (ssize_t)used < size; used += step)
			step = parse(names, buffer + used, (size_t)size - used);
		source->offset += (off_t)used;
	}
}

void jit_names_update(struct jit_names *names)
{
	read_source(names, &names->sources[JIT_PERF_MAP], parse_map_line);
	read_source(names, &names->sources[JIT_DUMP], parse_dump_record);
}

size_t jit_names_count(const struct jit_names *names)
{
	return names->symbols.count;
}

struct jit_symbol *jit_names_find(const struct jit_names *names, uint64_t address)
{
	const struct map_slot *slot = map_find(&names->pages, (address >> BUCKET_SHIFT) + 1);

	for (uint64_t at = slot ? slot->value : 0; at; at = names->links.items[at - 1].next) {
		struct jit_symbol *symbol =
			&names->symbols.items[names->links.items[at - 1].symbol];

		if (address - symbol->start < symbol->size)
			return symbol;
	}
	return NULL;
}
