#include "record/files.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "binary/symbols/go_functions.h"
#include "record/mapped_image.h"
#include "util/regular_file.h"

// Unused files are kept, since the next process tends to map the same ones.
enum {
	MAX_KEPT_FILES = 256
};

static const char deleted_suffix[] = " (deleted)";

void code_points_free(struct map *points)
{
	map_for_each (slot, points)
		free(slot->pointer);
	map_free(points);
}

static void code_file_free(struct code_file *file)
{
	if (file->patches.data)
		file->patches.free(file->patches.data);
	if (file->probes.data)
		file->probes.free(file->probes.data);
	code_points_free(&file->points);
	module_free(file->module);
	free(file->build_id);
	free(file);
}

static void drop_unused(struct code_files *files)
{
	struct map kept = {0};

	map_for_each (slot, &files->by_identity) {
		struct code_file *file = slot->pointer;

		if (file->users)
			map_slot(&kept, slot->key)->pointer = file;
		else
			code_file_free(file);
	}
	map_free(&files->identities);
	map_free(&files->by_identity);
	files->by_identity = kept;
}

// A file that is deleted, or that was only ever in memory, may still be open in the process.
static int open_through_descriptor(pid_t tid, const struct proc_mapping *mapping,
				   struct stat *status)
{
	AUTO_FREE char *pattern = xasprintf("/proc/%d/fd/*", tid);
	CLEANUP(globfree) glob_t links = {0};

	if (strstr(mapping->path, deleted_suffix))
		glob(pattern, GLOB_NOSORT, NULL, &links);
	for (size_t i = 0; i < links.gl_pathc; i++) {
		const char *link = links.gl_pathv[i];
		char target[PATH_MAX] = "";

		if (readlink(link, target, sizeof(target) - 1) > 0 &&
		    !strcmp(target, mapping->path) && !stat(link, status) &&
		    S_ISREG(status->st_mode) && status->st_ino == mapping->inode)
			return regular_file_open(AT_FDCWD, link, 0);
	}
	return -1;
}

// Takes the descriptor.
static int keep_if_mapped(int fd, const struct proc_mapping *mapping, struct stat *status)
{
	AUTO_CLOSE int taken = fd;

	return fd >= 0 && !fstat(fd, status) && status->st_ino == mapping->inode ? TAKE_FD(taken)
										 : -1;
}

static uint64_t device_of(const struct stat *status)
{
	return (uint64_t)major(status->st_dev) << 32 | minor(status->st_dev);
}

static bool is_mapped_file(const struct stat *status, const struct proc_mapping *mapping)
{
	return status->st_ino == mapping->inode && device_of(status) == mapping->device;
}

// The process may have lost the right to open a file since it mapped it. So memtrack uses its own
// rights for a path that certainly leads to that very file.
static int open_if_same_file(const char *path, const struct proc_mapping *mapping,
			     struct stat *status)
{
	AUTO_CLOSE int place = open(path, O_PATH | O_CLOEXEC);
	AUTO_FREE char *same = xasprintf("/proc/self/fd/%d", place);

	return place >= 0 && !fstat(place, status) && is_mapped_file(status, mapping)
		       ? regular_file_open(AT_FDCWD, same, 0)
		       : -1;
}

// On overlayfs and btrfs, a file's device is not the one that its mapping shows.
static int open_by_path(pid_t tid, const struct proc_mapping *mapping, struct stat *status)
{
	AUTO_FREE char *inside = xasprintf("/proc/%d/root%s", tid, mapping->path);
	int fd = open_if_same_file(inside, mapping, status);

	if (fd < 0)
		fd = open_if_same_file(mapping->path, mapping, status);
	if (fd >= 0)
		return fd;

	CLEANUP(viewpoint_close) struct viewpoint viewpoint = proc_viewpoint(tid);

	fd = keep_if_mapped(viewpoint_open(&viewpoint, mapping->path, 0), mapping, status);
	return fd >= 0 ? fd
		       : keep_if_mapped(viewpoint_open_outside(&viewpoint, mapping->path), mapping,
					status);
}

// map_files leads to the very file that is mapped, but needs CAP_SYS_ADMIN.
static int open_mapped(pid_t tid, const struct proc_mapping *mapping, struct stat *status)
{
	AUTO_FREE char *link =
		xasprintf("/proc/%d/map_files/%lx-%lx", tid, mapping->start, mapping->end);
	AUTO_FREE char *program = xasprintf("/proc/%d/exe", tid);
	int fd = stat(link, status) ? -1 : regular_file_open(AT_FDCWD, link, 0);

	if (fd < 0)
		fd = open_by_path(tid, mapping, status);
	if (fd < 0)
		fd = keep_if_mapped(regular_file_open(AT_FDCWD, program, 0), mapping, status);
	return fd < 0 ? open_through_descriptor(tid, mapping, status) : fd;
}

// The time and size tell a file that was overwritten in place from what it was before.
static uint64_t identity_of(const struct stat *status)
{
	const uint64_t parts[] = {status->st_dev, status->st_ino, (uint64_t)status->st_size,
				  (uint64_t)status->st_mtim.tv_sec,
				  (uint64_t)status->st_mtim.tv_nsec};
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		hash = (hash ^ parts[i]) * 0x9e3779b97f4a7c15ULL;
		hash ^= hash >> 32;
	}
	return hash | 2;
}

// Every process has the same vDSO as this one.
static struct elf_file *open_vdso(const struct proc_mapping *mapping)
{
	static uint8_t image[1 << 16];
	size_t size = MIN(mapping->end - mapping->start, sizeof(image));

	size = proc_read_memory(getpid(), getauxval(AT_SYSINFO_EHDR), image, size);
	return size ? elf_file_from_memory(image, size) : NULL;
}

static struct code_file *add_file(struct code_files *files, struct elf_file *elf, pid_t tid,
				  const char *mapped_path, uint64_t identity)
{
	CLEANUP(viewpoint_close) struct viewpoint viewpoint = proc_viewpoint(tid);
	AUTO_FREE char *path = xstrdup(mapped_path);
	struct code_file *file = xcalloc(1, sizeof(*file));
	size_t length = strlen(path), suffix = strlen(deleted_suffix), unused = 0;

	if (length > suffix && !strcmp(path + length - suffix, deleted_suffix))
		path[length - suffix] = '\0';
	if (files->by_identity.count % (MAX_KEPT_FILES / 8) == 0)
		map_for_each (slot, &files->by_identity)
			unused += !((struct code_file *)slot->pointer)->users;
	if (unused > MAX_KEPT_FILES)
		drop_unused(files);
	file->build_id = elf_file_build_id(elf);
	file->module = module_new(elf, &viewpoint, path, files->debug_search);
	file->is_go = go_is_in(elf);
	file->identity = identity;
	map_slot(&files->by_identity, identity)->pointer = file;
	return file;
}

static struct code_file *get_from_memory(struct code_files *files, pid_t tid,
					 const struct proc_mapping *mapping)
{
	struct elf_file *elf = mapped_image_read(tid, mapping);

	if (!elf)
		return NULL;

	uint64_t identity = XXH3_64bits(elf->bytes, elf->size) | 2;
	struct code_file *file = map_pointer(&files->by_identity, identity);

	if (file)
		elf_file_close(elf);
	else
		file = add_file(files, elf, tid, mapping->path, identity);
	return file;
}

static uint64_t place_of(const struct proc_mapping *mapping)
{
	return (mapping->inode ^ mapping->device * 0x9e3779b97f4a7c15ULL) ?: 1;
}

// An inode's number cannot be used again while its file is open.
static struct code_file *find_open_file(const struct code_files *files,
					const struct proc_mapping *mapping)
{
	const struct map_slot *slot = map_find(&files->identities, place_of(mapping));
	struct code_file *file = slot ? map_pointer(&files->by_identity, slot->value) : NULL;
	struct stat status;

	return file && !fstat(module_file(file->module)->fd, &status) &&
			       is_mapped_file(&status, mapping) &&
			       identity_of(&status) == file->identity
		       ? file
		       : NULL;
}

static struct code_file *open_file(struct code_files *files, pid_t tid,
				   const struct proc_mapping *mapping)
{
	bool is_vdso = !strcmp(mapping->path, "[vdso]");
	struct stat status;
	AUTO_CLOSE int fd = mapping->inode ? open_mapped(tid, mapping, &status) : -1;

	if (fd < 0 && !is_vdso)
		return mapping->inode ? get_from_memory(files, tid, mapping) : NULL;

	uint64_t identity = is_vdso ? 1 : identity_of(&status);
	struct code_file *file = map_pointer(&files->by_identity, identity);

	if (!file) {
		struct elf_file *elf = is_vdso ? open_vdso(mapping) : elf_file_open(TAKE_FD(fd));

		if (!elf)
			return NULL;
		file = add_file(files, elf, tid, mapping->path, identity);
	}
	map_slot(&files->identities, place_of(mapping))->value = identity;
	return file;
}

struct code_file *code_files_get(struct code_files *files, pid_t tid,
				 const struct proc_mapping *mapping)
{
	struct code_file *file = find_open_file(files, mapping) ?: open_file(files, tid, mapping);

	if (file)
		file->users++;
	return file;
}

struct code_file *code_files_own_libc(struct code_files *files)
{
	AUTO_FREE char *maps = proc_read(getpid(), "maps", NULL);
	struct proc_mapping mapping;

	for (char *rest = maps; rest && maps_next_code(&rest, &mapping);)
		if (strstr(mapping.path, "/libc.so") || strstr(mapping.path, "/libc-"))
			return code_files_get(files, getpid(), &mapping);
	return NULL;
}

struct code_file *code_files_open(struct code_files *files, const char *path)
{
	struct stat status;

	return stat(path, &status)
		       ? NULL
		       : code_files_get(files, getpid(),
					&(struct proc_mapping){.device = device_of(&status),
							       .inode = status.st_ino,
							       .path = path});
}

struct code_point *code_file_point(struct code_file *file, uint64_t pc, bool is_return_address)
{
	struct map_slot *slot = map_slot(&file->points, code_point_key(pc, is_return_address));

	if (!slot->pointer) {
		struct code_point *point = xcalloc(1, sizeof(*point));

		point->file = file;
		point->address = pc - is_return_address;
		slot->pointer = point;
	}
	return slot->pointer;
}

void code_point_find_rule(struct code_point *point, bool is_return_address)
{
	point->rule = module_rule(point->file->module, point->address + is_return_address,
				  is_return_address);
	point->has_rule = true;
	// No call precedes the address at a coroutine's entry.
	point->address += is_return_address && point->rule.kind == RULE_COROUTINE;
}
