#include "inspect/memory_map.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "record/proc.h"

enum {
	PAGES_AT_ONCE = 4096
};

// START-END PERMISSIONS OFFSET DEVICE INODE NAME
static struct area parse_heading(char *line)
{
	struct area area = {.start = strtoull(line, &line, 16)};

	area.end = strtoull(line + 1, &line, 16);
	if (strnlen(line, 5) < 5)
		return area;
	area.is_readable = line[1] == 'r';
	area.is_writable = line[2] == 'w';
	area.is_executable = line[3] == 'x';
	area.is_shared = line[4] == 's';
	for (int field = 0; field < 3; field++)
		line = strchrnul(line + (*line != 0), ' ');
	area.has_file = strtoull(line, &line, 10);
	line += strspn(line, " ");
	area.is_brk = !strcmp(line, "[heap]");
	area.is_main_stack = !strcmp(line, "[stack]");
	area.is_uprobes = !strncmp(line, "[uprobes", strlen("[uprobes"));
	area.is_memtracks = !strncmp(line, "/memfd:memtrack ", strlen("/memfd:memtrack "));
	return area;
}

static void parse_detail(struct area *area, char *line)
{
	const char *name = strsep(&line, ":");

	if (!line)
		return;
	if (!strcmp(name, "Rss")) {
		area->resident = strtoull(line, NULL, 10) << 10;
	} else if (!strcmp(name, "Anonymous")) {
		area->anonymous = strtoull(line, NULL, 10) << 10;
	} else if (!strcmp(name, "Swap") || !strcmp(name, "Private_Hugetlb") ||
		   !strcmp(name, "Shared_Hugetlb")) {
		area->uncounted += strtoull(line, NULL, 10) << 10;
	} else if (!strcmp(name, "VmFlags")) {
		area->is_device = strstr(line, " io") || strstr(line, " pf") || strstr(line, " mm");
		area->may_be_written = strstr(line, " mw");
		area->is_unreserved = strstr(line, " nr");
	}
}

bool memory_map_read(struct memory_map *map, pid_t tid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/pagemap", tid);

	*map = (struct memory_map){.tid = tid, .pagemap = open(path, O_RDONLY | O_CLOEXEC)};
	if (map->pagemap < 0)
		return false;

	AUTO_FREE char *text = proc_read(tid, "smaps", NULL);

	for (char *rest = text, *line; (line = strsep(&rest, "\n")) && *line;)
		if (!isupper((unsigned char)*line))
			vec_push(&map->areas, parse_heading(line));
		else if (map->areas.count)
			parse_detail(&map->areas.items[map->areas.count - 1], line);
	errno = ESRCH;
	return map->areas.count;
}

void memory_map_free(struct memory_map *map)
{
	cleanup_close(&map->pagemap);
	vec_free(&map->areas);
}

static int compare_to_area(const void *key, const void *item)
{
	const uint64_t *address = key;
	const struct area *area = item;

	return *address < area->start ? -1 : *address >= area->end;
}

const struct area *memory_map_area_at(const struct memory_map *map, uint64_t address)
{
	return bsearch(&address, map->areas.items, map->areas.count, sizeof(struct area),
		       compare_to_area);
}

static size_t read_bits(const struct memory_map *map, uint64_t address, uint64_t *bits,
			size_t count)
{
	ssize_t got = pread(map->pagemap, bits, count * sizeof(*bits),
			    (off_t)(address / (uint64_t)getpagesize() * sizeof(*bits)));

	return got > 0 ? (size_t)got / sizeof(*bits) : 0;
}

uint64_t memory_map_bits(const struct memory_map *map, uint64_t address)
{
	uint64_t bits = 0;

	read_bits(map, address, &bits, 1);
	return bits;
}

void memory_map_each_page(const struct memory_map *map, const struct area *area,
			  void (*visit)(void *context, uint64_t page, uint64_t bits), void *context)
{
	uint64_t bits[PAGES_AT_ONCE], page_size = (uint64_t)getpagesize();

	for (uint64_t at = area->start, count = 1; count && at < area->end;
	     at += count * page_size) {
		count = read_bits(map, at, bits, MIN(PAGES_AT_ONCE, (area->end - at) / page_size));
		for (size_t i = 0; i < count; i++)
			if (bits[i] & (PAGE_PRESENT | PAGE_SWAPPED))
				visit(context, at + i * page_size, bits[i]);
	}
}

bool memory_map_peek(const struct memory_map *map, uint64_t address, void *buffer, size_t size)
{
	const struct area *area = memory_map_area_at(map, address);

	return area && !area->is_device && (memory_map_bits(map, address) & PAGE_PRESENT) &&
	       proc_read_memory(map->tid, address, buffer, size) == size;
}
