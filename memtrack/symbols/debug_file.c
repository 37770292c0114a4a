#include "symbols/debug_file.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <string.h>

#include "util/log.h"

enum {
	MAX_BUILD_ID = 64
};

struct identity {
	const uint8_t *build_id;
	ssize_t build_id_size;
	const char *link;
	GElf_Word link_crc;
};

static bool matches(const struct elf_file *candidate, const struct identity *wanted)
{
	const void *build_id;

	if (wanted->build_id_size <= 0)
		return libdeflate_crc32(0, candidate->bytes, candidate->size) == wanted->link_crc;
	return dwelf_elf_gnu_build_id(candidate->elf, &build_id) == wanted->build_id_size &&
	       !memcmp(build_id, wanted->build_id, (size_t)wanted->build_id_size);
}

static char *hex_build_id(const struct identity *identity)
{
	if (identity->build_id_size <= 1 || identity->build_id_size > MAX_BUILD_ID)
		return NULL;

	char *hex = xmalloc((size_t)identity->build_id_size * 2 + 1);

	for (ssize_t i = 0; i < identity->build_id_size; i++)
		snprintf(hex + i * 2, 3, "%02x", identity->build_id[i]);
	return hex;
}

// Takes the path.
static struct elf_file *try_path(char *path, const struct identity *wanted)
{
	// Not blocking, in case the name is a FIFO's.
	struct elf_file *candidate = elf_file_open(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
	GElf_Shdr header;

	free(path);
	if (candidate && matches(candidate, wanted) &&
	    (elf_file_section(candidate, ".debug_info", &header) ||
	     elf_file_section(candidate, ".symtab", &header)))
		return candidate;
	elf_file_close(candidate);
	return NULL;
}

static struct elf_file *search_debug_folder(const char *root, const char *debug_folder,
					    const char *folder, const struct identity *wanted)
{
	AUTO_FREE char *hex = hex_build_id(wanted);
	struct elf_file *found = NULL;

	if (hex)
		found = try_path(
			xasprintf("%s%s/.build-id/%.2s/%s.debug", root, debug_folder, hex, hex + 2),
			wanted);
	if (!found && wanted->link)
		found = try_path(xasprintf("%s%s%s/%s", root, debug_folder, folder, wanted->link),
				 wanted);
	if (!found && wanted->link)
		found = try_path(xasprintf("%s%s/%s", root, debug_folder, wanted->link), wanted);
	return found;
}

static struct elf_file *search_root(const char *root, const char *folder,
				    const struct identity *wanted)
{
	struct elf_file *found = search_debug_folder(root, "/usr/lib/debug", folder, wanted);

	if (!found && wanted->link)
		found = try_path(xasprintf("%s%s/%s", root, folder, wanted->link), wanted);
	if (!found && wanted->link)
		found = try_path(xasprintf("%s%s/.debug/%s", root, folder, wanted->link), wanted);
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
	return elf_file_open(find(client, wanted->build_id, (int)wanted->build_id_size, NULL));
}

struct elf_file *debug_file_find(const struct elf_file *file, const char *root, const char *path,
				 const struct debug_search *search)
{
	struct identity wanted = {0};
	AUTO_FREE char *folder = xstrdup(path);
	struct elf_file *found = NULL;

	wanted.build_id_size = dwelf_elf_gnu_build_id(file->elf, (const void **)&wanted.build_id);
	wanted.link = dwelf_elf_gnu_debuglink(file->elf, &wanted.link_crc);
	*(strrchr(folder, '/') ?: folder) = '\0';
	if (search->extra_folder)
		found = search_debug_folder("", search->extra_folder, folder, &wanted);
	if (!found)
		found = search_root(root, folder, &wanted);
	if (!found && *root)
		found = search_root("", folder, &wanted);
	if (!found && search->use_debuginfod)
		found = ask_debuginfod(&wanted);
	return found;
}

char *debug_file_build_id(const struct elf_file *file)
{
	struct identity identity = {0};

	identity.build_id_size =
		dwelf_elf_gnu_build_id(file->elf, (const void **)&identity.build_id);
	return hex_build_id(&identity);
}
