#include "binary/symbols/debug_file.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <limits.h>
#include <string.h>

#include "util/log.h"
#include "util/regular_file.h"

struct identity {
	const uint8_t *build_id;
	ssize_t build_id_size;
	const char *link;
	GElf_Word link_crc;
	bool is_shared; // such a file may hold nothing but strings
};

static bool matches(const struct elf_file *candidate, const struct identity *wanted)
{
	struct span supplement = elf_file_section_span(candidate, ".debug_sup");
	const void *build_id;

	if (wanted->build_id_size <= 0)
		return libdeflate_crc32(0, candidate->bytes, candidate->size) == wanted->link_crc;
	if (wanted->is_shared && supplement.size)
		return memmem(supplement.bytes, supplement.size, wanted->build_id,
			      (size_t)wanted->build_id_size);
	return dwelf_elf_gnu_build_id(candidate->elf, &build_id) == wanted->build_id_size &&
	       !memcmp(build_id, wanted->build_id, (size_t)wanted->build_id_size);
}

// How the paths that a program's files name are opened.
struct place {
	const struct viewpoint *viewpoint;
	bool is_outside;          // from memtrack's root, and not the process's
	const char *users_folder; // memtrack's own rights hold for a path that stays inside it
};

static struct place inside(const struct viewpoint *viewpoint)
{
	return (struct place){viewpoint};
}

static struct place outside(const struct viewpoint *viewpoint, const char *users_folder)
{
	return (struct place){viewpoint, true, users_folder};
}

// Takes the path, which starts with the user's folder if the place has one.
static struct elf_file *open_path(struct place place, char *path)
{
	AUTO_FREE char *taken = path;

	if (place.users_folder && !strstr(taken + strlen(place.users_folder), "/../"))
		return elf_file_open_foreign(regular_file_open(AT_FDCWD, taken, 0));
	return elf_file_open_foreign(place.is_outside
					     ? viewpoint_open_outside(place.viewpoint, taken)
					     : viewpoint_open(place.viewpoint, taken, 0));
}

static struct elf_file *try_path(struct place place, char *path, const struct identity *wanted)
{
	struct elf_file *candidate = open_path(place, path);
	GElf_Shdr header;

	if (candidate && matches(candidate, wanted) &&
	    (wanted->is_shared || elf_file_section(candidate, ".debug_info", &header) ||
	     elf_file_section(candidate, ".symtab", &header)))
		return candidate;
	elf_file_close(candidate);
	return NULL;
}

static struct elf_file *search_debug_folder(struct place place, const char *debug_folder,
					    const char *folder, const struct identity *wanted)
{
	AUTO_FREE char *hex = build_id_text(wanted->build_id, wanted->build_id_size);
	struct elf_file *found = NULL;

	if (hex)
		found = try_path(
			place, xasprintf("%s/.build-id/%.2s/%s.debug", debug_folder, hex, hex + 2),
			wanted);
	if (!found && wanted->link)
		found = try_path(place, xasprintf("%s%s/%s", debug_folder, folder, wanted->link),
				 wanted);
	if (!found && wanted->link)
		found = try_path(place, xasprintf("%s/%s", debug_folder, wanted->link), wanted);
	return found;
}

static struct elf_file *search_root(struct place place, const char *folder,
				    const struct identity *wanted)
{
	struct elf_file *found = search_debug_folder(place, "/usr/lib/debug", folder, wanted);

	if (!found && wanted->link)
		found = try_path(place, xasprintf("%s/%s", folder, wanted->link), wanted);
	if (!found && wanted->link)
		found = try_path(place, xasprintf("%s/.debug/%s", folder, wanted->link), wanted);
	return found;
}

// The client library is loaded only on request: it brings an HTTP stack with it.
static struct elf_file *ask_debuginfod(const struct identity *wanted)
{
	static int (*find)(void *client, const unsigned char *id, int size, char **path);
	static void *client;
	static bool tried;

	if (!tried) {
		tried = true;
#ifndef MEMTRACK_STATIC
		void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
		void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;

		find = begin ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
		client = find ? begin() : NULL;
#endif
		if (!client)
			log_warning("--debuginfod needs libdebuginfod and a dynamically linked "
				    "memtrack; install libdebuginfod1");
	}
	if (!client || wanted->build_id_size <= 0)
		return NULL;

	AUTO_FREE char *path = NULL;
	int fd = find(client, wanted->build_id, (int)wanted->build_id_size, &path);
	struct elf_file *file = elf_file_open_foreign(fd);

	if (fd < 0 || (file && matches(file, wanted)))
		return file;
	log_warning(
		"debuginfod gave a file that is not the debug file of that build; it is not used. "
		"Delete %s to fetch it again",
		path ?: "it from the cache");
	elf_file_close(file);
	return NULL;
}

static struct elf_file *search_everywhere(const struct viewpoint *viewpoint, const char *folder,
					  const struct debug_search *search,
					  const struct identity *wanted)
{
	struct elf_file *found = NULL;

	vec_for_each (given, &search->folders)
		found = found
				?: search_debug_folder(outside(viewpoint, *given), *given, folder,
						       wanted);
	if (!found)
		found = search_root(inside(viewpoint), folder, wanted);
	if (!found)
		found = search_root(outside(viewpoint, NULL), folder, wanted);
	if (!found && search->use_debuginfod)
		found = ask_debuginfod(wanted);
	return found;
}

struct elf_file *debug_file_find(const struct elf_file *file, const struct viewpoint *viewpoint,
				 const char *path, const struct debug_search *search)
{
	struct identity wanted = {0};
	AUTO_FREE char *folder = xstrdup(path);

	wanted.build_id_size = dwelf_elf_gnu_build_id(file->elf, (const void **)&wanted.build_id);
	wanted.link = dwelf_elf_gnu_debuglink(file->elf, &wanted.link_crc);
	*(strrchr(folder, '/') ?: folder) = '\0';
	return search_everywhere(viewpoint, folder, search, &wanted);
}

struct elf_file *debug_file_find_by_id(const char *build_id, const struct viewpoint *viewpoint,
				       const struct debug_search *search)
{
	uint8_t bytes[64];
	size_t size = strlen(build_id) / 2;

	if (!size || size > sizeof(bytes) || strspn(build_id, "0123456789abcdef") != size * 2)
		return NULL;
	for (size_t i = 0; i < size; i++)
		bytes[i] = (uint8_t)strtoul((char[]){build_id[2 * i], build_id[2 * i + 1], 0}, NULL,
					    16);
	return search_everywhere(viewpoint, "", search, &(struct identity){bytes, (ssize_t)size});
}

// Where an open file is, as its process would name it.
static char *folder_of(const struct elf_file *file)
{
	AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", file->fd);
	char path[PATH_MAX] = "";

	if (readlink(link, path, sizeof(path) - 1) > 0)
		*(strrchr(path, '/') ?: path) = '\0';
	return xstrdup(path);
}

// DWARF 5 has a section for what GNU's tools put in .gnu_debugaltlink: a version, a flag, the name,
// and a checksum's length and bytes.
static struct identity read_shared_link(const struct elf_file *file)
{
	struct span gnu = elf_file_section_span(file, ".gnu_debugaltlink");
	struct span link = gnu.size ? gnu : elf_file_section_span(file, ".debug_sup");
	size_t name_at = gnu.size ? 0 : 3;
	const uint8_t *end =
		link.size > name_at ? memchr(link.bytes + name_at, 0, link.size - name_at) : NULL;

	if (!end)
		return (struct identity){0};

	const uint8_t *id = end + (gnu.size ? 1 : 2);

	return (struct identity){id, link.bytes + link.size - id,
				 (const char *)link.bytes + name_at, .is_shared = true};
}

struct elf_file *debug_file_find_shared(const struct elf_file *file,
					const struct viewpoint *viewpoint,
					const struct debug_search *search)
{
	struct identity wanted = read_shared_link(file);

	if (wanted.build_id_size <= 0 || !*wanted.link)
		return NULL;

	AUTO_FREE char *folder = *wanted.link == '/' ? xstrdup("") : folder_of(file);
	const char *below_debug = strstr(wanted.link, "/.dwz/");
	struct elf_file *found = NULL;

	vec_for_each (given, &search->folders)
		if (!found && below_debug)
			found = try_path(outside(viewpoint, *given),
					 xasprintf("%s%s", *given, below_debug), &wanted);
	return found ?: search_everywhere(viewpoint, folder, search, &wanted);
}

struct elf_file *debug_file_find_package(const struct viewpoint *viewpoint, const char *path,
					 const struct debug_search *search)
{
	struct elf_file *found = NULL;

	vec_for_each (given, &search->folders)
		found = found
				?: open_path(outside(viewpoint, *given),
					     xasprintf("%s/%s.dwp", *given, basename(path)));
	found = found ?: open_path(inside(viewpoint), xasprintf("%s.dwp", path));
	found = found ?: open_path(outside(viewpoint, NULL), xasprintf("%s.dwp", path));
	return found ?: open_path(inside(viewpoint), xasprintf("/usr/lib/debug%s.dwp", path));
}

static struct elf_file *search_unit(struct place place, const char *beside, const char *compiled_in,
				    const char *name)
{
	if (*name == '/')
		return open_path(place, xstrdup(name));

	struct elf_file *found =
		compiled_in
			? open_path(place, xasprintf("%s/%s/%s", *compiled_in == '/' ? "" : beside,
						     compiled_in, name))
			: NULL;

	return found ?: open_path(place, xasprintf("%s/%s", beside, name));
}

struct elf_file *debug_file_find_unit(const struct elf_file *file,
				      const struct viewpoint *viewpoint, const char *compiled_in,
				      const char *name)
{
	AUTO_FREE char *beside = folder_of(file);

	return search_unit(inside(viewpoint), beside, compiled_in, name)
		       ?: search_unit(outside(viewpoint, NULL), beside, compiled_in, name);
}
