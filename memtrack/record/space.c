#include "record/space.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#include "binary/allocators/functions.h"
#include "binary/unwind/guess.h"

// Enough to follow a trampoline to its return. Compiled code keeps a frame pointer.
enum {
	GENERATED_CODE_WINDOW = 16
};

enum {
	MANY_MAPPINGS = 64,
	FIRST_LINES_BYTES = 4096 // as much as the kernel gives in one read
};

struct space *space_new(struct code_files *files)
{
	static uint32_t last_id;
	struct space *space = xcalloc(1, sizeof(*space));

	space->id = ++last_id;
	space->users = 1;
	space->files = files;
	space->maps_fd = -1;
	return space;
}

struct space *space_fork(const struct space *parent)
{
	struct space *space = space_new(parent->files);

	space->runs_go = parent->runs_go;
	space->own_code = parent->own_code;
	space->heaps = heaps_fork(parent->heaps);
	space->parents_jit = parent->jit ?: parent->parents_jit;
	if (space->parents_jit)
		space->parents_jit->users++;
	vec_for_each (mapping, &parent->mappings) {
		vec_push(&space->mappings, *mapping);
		if (mapping->file)
			mapping->file->users++;
	}
	return space;
}

static void unmap(struct space *space, const struct mapping *mapping)
{
	if (mapping->file)
		mapping->file->users--;
	space->has_lost_file |= mapping->file != NULL;
	map_free(&space->points);
}

void space_release(struct space *space)
{
	if (!space || --space->users)
		return;
	vec_for_each (mapping, &space->mappings)
		unmap(space, mapping);
	vec_free(&space->mappings);
	map_free(&space->points);
	map_free(&space->sampled_blocks);
	code_points_free(&space->generated_points);
	if (!space->jit)
		jit_names_free(space->jit_names);
	jit_files_release(space->jit);
	jit_files_release(space->parents_jit);
	cleanup_close(&space->maps_fd);
	free(space->jitdump_path);
	heaps_free(space->heaps);
	vec_free(&space->mapped_before_allocator);
	free(space);
}

static size_t first_ending_after(const struct space *space, uint64_t address)
{
	return vec_count_up_to(&space->mappings, end, address);
}

const struct mapping *space_mapping_at(const struct space *space, uint64_t address)
{
	size_t index = first_ending_after(space, address);

	if (index == space->mappings.count || space->mappings.items[index].start > address)
		return NULL;
	return &space->mappings.items[index];
}

// Removes the mappings that overlap the range, and returns where they were.
static size_t remove_range(struct space *space, uint64_t start, uint64_t end)
{
	struct mapping *mappings = space->mappings.items;
	size_t first = first_ending_after(space, start), last = first;

	while (start < end && last < space->mappings.count && mappings[last].start < end)
		unmap(space, &mappings[last++]);
	if (last > first) {
		memmove(mappings + first, mappings + last,
			(space->mappings.count - last) * sizeof(*mappings));
		space->mappings.count -= last - first;
	}
	return first;
}

// Breakpoints may differ.
static bool holds_copy_of(const struct mapping *original, pid_t tid, uint64_t address)
{
	enum {
		COMPARED = 512,
		MOST_DIFFERENT = 32
	};
	struct code code =
		elf_file_code_at(module_file(original->file->module), address - original->bias);
	uint64_t offset = address - original->bias - code.address;
	uint8_t bytes[COMPARED];
	size_t size = code.bytes ? proc_read_memory(tid, address, bytes,
						    MIN(code.size - offset, COMPARED))
				 : 0;
	size_t different = 0;

	for (size_t i = 0; i < size; i++)
		different += bytes[i] != code.bytes[offset + i];
	return size && different * COMPARED <= size * MOST_DIFFERENT;
}

// Servers move their code to anonymous memory at the same address, to have it in huge pages. The
// file is known from an earlier look at that address, or from the part before it that stayed.
static void recognise_copy(const struct space *space, pid_t tid, struct mapping *mapping)
{
	const struct mapping *original = space_mapping_at(space, mapping->start)
						 ?: space_mapping_at(space, mapping->start - 1);

	if (!original || !original->file || !holds_copy_of(original, tid, mapping->start))
		return;
	mapping->file = original->file;
	mapping->file->users++;
	mapping->bias = original->bias;
	mapping->is_copy = true;
}

static void watch_for_own_frees(struct space *space, pid_t tid, const struct code_file *file)
{
	if (!allocator_frees_own_records(file->module) || TAKE(space->has_own_frees, true))
		return;

	AUTO_FREE char *maps = proc_read(tid, "maps", NULL);
	struct proc_mapping mapping;

	for (char *rest = maps; maps_next(&rest, &mapping);)
		vec_push(&space->mapped_before_allocator, {mapping.start, mapping.end});
}

void space_add(struct space *space, pid_t tid, const struct proc_mapping *found)
{
	const struct mapping *known = space_mapping_at(space, found->start);
	struct mapping mapping = {
		found->start,  found->end,   found->offset,
		found->device, found->inode, .is_trampoline = !strcmp(found->path, "[uprobes]")};

	if (known && !memcmp(known, &mapping, offsetof(struct mapping, bias)))
		return;
	// A runtime announces its jitdump file by mapping it.
	if (!fnmatch("*/jit-[0-9]*.dump", found->path, 0) && !space->jitdump_path)
		space->jitdump_path = xstrdup(found->path);
	mapping.file = code_files_get(space->files, tid, found);
	if (mapping.file && !elf_file_bias(module_file(mapping.file->module), mapping.start,
					   mapping.end, mapping.offset, &mapping.bias))
		TAKE_PTR(mapping.file)->users--;
	if (!mapping.file)
		recognise_copy(space, tid, &mapping);
	space->runs_go |= mapping.file && mapping.file->is_go;
	if (mapping.file)
		watch_for_own_frees(space, tid, mapping.file);

	size_t index = remove_range(space, mapping.start, mapping.end);

	vec_push(&space->mappings, mapping);
	memmove(space->mappings.items + index + 1, space->mappings.items + index,
		(space->mappings.count - 1 - index) * sizeof(mapping));
	space->mappings.items[index] = mapping;
}

void space_use_maps(struct space *space, int fd)
{
	cleanup_close(&space->maps_fd);
	space->maps_fd = fd;
}

// The descriptor that is kept reads nothing once the thread that it was opened for has gone, so it
// is used only when the file can no longer be opened.
static char *read_maps(struct space *space, pid_t tid)
{
	char *maps = proc_read(tid, "maps", NULL);
	VEC(char) text = {0};

	if (maps && space->maps_fd < 0 && geteuid()) {
		AUTO_FREE char *path = xasprintf("/proc/%d/maps", tid);

		space->maps_fd = open(path, O_RDONLY | O_CLOEXEC);
	}
	if (maps || space->maps_fd < 0)
		return maps;
	for (ssize_t got = 1; got > 0; text.count += (size_t)MAX(got, 0)) {
		vec_reserve(&text, text.count + 8192);
		got = pread(space->maps_fd, text.items + text.count, text.capacity - text.count - 1,
			    (off_t)text.count);
	}
	text.items[text.count] = '\0';
	return text.items;
}

static void take_maps(struct space *space, pid_t tid, char *maps)
{
	struct proc_mapping found;
	uint64_t covered = 0;

	// Nothing is removed beyond the last line, where the text of a dying process just ends.
	for (char *rest = maps; maps_next_code(&rest, &found); covered = found.end) {
		remove_range(space, covered, found.start);
		space_add(space, tid, &found);
	}
}

char *space_refresh_and_tell(struct space *space, pid_t tid)
{
	AUTO_FREE char *maps = read_maps(space, tid);
	char *copy = xstrdup(maps ?: "");

	space->kernel_code_bytes = 0;
	take_maps(space, tid, maps);
	return copy;
}

void space_refresh(struct space *space, pid_t tid)
{
	free(space_refresh_and_tell(space, tid));
}

static uint64_t known_code_bytes(const struct space *space)
{
	uint64_t bytes = 0;

	vec_for_each (mapping, &space->mappings)
		bytes += mapping->end - mapping->start;
	return bytes;
}

// Whether the first lines of the maps show that the code has grown by just so much.
static bool first_lines_explain(struct space *space, pid_t tid, uint64_t growth)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/maps", tid);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	uint64_t wanted = known_code_bytes(space) + growth;
	char text[FIRST_LINES_BYTES];
	ssize_t size = read(fd, text, sizeof(text));
	char *end = size > 0 ? memrchr(text, '\n', (size_t)size) : NULL;

	if (!end)
		return false;
	*end = '\0';
	take_maps(space, tid, text);
	return known_code_bytes(space) == wanted;
}

// Reading all the maps after each library would take quadratic time. But the kernel keeps a total
// of the code, and puts new mappings at the lowest addresses, which it lists first.
void space_follow_loader(struct space *space, pid_t tid)
{
	AUTO_FREE char *status =
		space->mappings.count >= MANY_MAPPINGS ? proc_read(tid, "status", NULL) : NULL;
	uint64_t bytes = (proc_field(status, "VmExe", 10) + proc_field(status, "VmLib", 10)) << 10;

	if (!space->kernel_code_bytes || bytes < space->kernel_code_bytes ||
	    !first_lines_explain(space, tid, bytes - space->kernel_code_bytes))
		space_refresh(space, tid);
	space->kernel_code_bytes = bytes;
}

// Code that the loader does not announce. The process has run on since, so files stay as known.
static void discover_mappings(struct space *space, pid_t tid)
{
	AUTO_FREE char *maps = read_maps(space, tid);
	struct proc_mapping found;

	space->kernel_code_bytes = 0;
	for (char *rest = maps; maps_next_code(&rest, &found);) {
		bool overlaps_file = false;

		for (size_t i = first_ending_after(space, found.start);
		     i < space->mappings.count && space->mappings.items[i].start < found.end; i++)
			overlaps_file |= space->mappings.items[i].file != NULL;
		if (!overlaps_file)
			space_add(space, tid, &found);
	}
}

static struct code_point *generated_point(struct space *space, pid_t tid, uint64_t pc,
					  bool is_return_address)
{
	struct map_slot *slot =
		map_slot(&space->generated_points, code_point_key(pc, is_return_address));

	if (!slot->pointer) {
		uint8_t bytes[GENERATED_CODE_WINDOW];
		struct code code = {ARCH_NATIVE, bytes, pc,
				    proc_read_memory(tid, pc, bytes, sizeof(bytes))};
		struct code_point *point = xcalloc(1, sizeof(*point));

		point->rule = unwind_guess(&code, pc, is_return_address);
		point->has_rule = true;
		point->address = pc - is_return_address;
		slot->pointer = point;
	}
	return slot->pointer;
}

struct code_point *space_find_point(struct space *space, pid_t tid, uint64_t batch, uint64_t pc,
				    bool is_return_address)
{
	if (space->own_code.file && space_is_own_code(space, pc))
		return code_file_point(space->own_code.file, pc - space->own_code.start,
				       is_return_address);

	// arm64's signal return may be the first thing in its mapping.
	const struct mapping *mapping =
		space_mapping_at(space, pc - is_return_address) ?: space_mapping_at(space, pc);

	if (!mapping && TAKE(space->rescanned_in, batch) != batch) {
		discover_mappings(space, tid);
		mapping = space_mapping_at(space, pc - is_return_address);
	}
	if (!mapping || mapping->is_trampoline)
		return NULL;

	struct code_point *point =
		mapping->file
			? code_file_point(mapping->file, pc - mapping->bias, is_return_address)
			: generated_point(space, tid, pc, is_return_address);

	map_slot(&space->points, code_point_key(pc, is_return_address))->pointer = point;
	return point;
}

size_t space_jit_version(struct space *space, pid_t tid, uint64_t batch)
{
	space->jit_names = space->jit_names ?: jit_names_new();
	if (!space->jit)
		space->jit = jit_files_new(tid, space->jit_names, space->parents_jit);
	if (TAKE(space->named_in, batch) != batch)
		jit_files_update(space->jit, space->jitdump_path);
	return jit_names_count(space->jit->names);
}

struct jit_symbol *space_jit_symbol(struct space *space, pid_t tid, uint64_t batch,
				    uint64_t address)
{
	space_jit_version(space, tid, batch);
	return jit_names_find(space->jit->names, address);
}
