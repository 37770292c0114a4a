#include "binary/symbols/debug_folder.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>

#include "util/log.h"
#include "util/regular_file.h"

enum {
	MOST_ENTRIES = 100000
};

struct elf_file *debug_folder_open(const char *path)
{
	return path ? elf_file_open_foreign(regular_file_open(AT_FDCWD, path, 0)) : NULL;
}

static void list_file(struct debug_folder *folder, const char *path)
{
	struct elf_file *file = debug_folder_open(path);
	GElf_Shdr header;
	bool has_lines = file && elf_file_section(file, ".debug_info", &header);

	if (has_lines || (file && elf_file_section(file, ".symtab", &header)))
		vec_push(&folder->files,
			 (struct listed_file){xstrdup(path), elf_file_build_id(file), has_lines});
	elf_file_close(file);
}

// A store that is arranged by build id may be huge, and is searched by name instead.
static void list_files(struct debug_folder *folder, const char *path)
{
	FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL, NULL);
	size_t entries = 0;

	if (!walk)
		return;
	for (FTSENT *entry; ++entries < MOST_ENTRIES && (entry = fts_read(walk));) {
		if (entry->fts_level &&
		    (!strcmp(entry->fts_name, ".build-id") || !strcmp(entry->fts_name, ".git")))
			fts_set(walk, entry, FTS_SKIP);
		else if (entry->fts_info == FTS_F)
			list_file(folder, entry->fts_path);
	}
	if (entries == MOST_ENTRIES)
		log_warning(
			"only the first 100,000 entries of %s were searched; give --debug-dir a "
			"smaller folder",
			path);
	fts_close(walk);
}

static const char *find(struct debug_folder *folder,
			bool (*matches)(const struct listed_file *, const char *),
			const char *wanted)
{
	const struct listed_file *best = NULL;

	if (!TAKE(folder->is_listed, true))
		vec_for_each (path, &folder->paths)
			list_files(folder, *path);
	vec_for_each (file, &folder->files)
		if ((!best || file->has_lines > best->has_lines) && matches(file, wanted))
			best = file;
	return best ? best->path : NULL;
}

static bool has_id(const struct listed_file *file, const char *build_id)
{
	return file->build_id && !strcmp(file->build_id, build_id);
}

static bool has_name(const struct listed_file *file, const char *name)
{
	const char *own = basename(file->path);
	size_t length = strlen(name);

	return !strncmp(own, name, length) && (!own[length] || !strcmp(own + length, ".debug"));
}

struct elf_file *debug_folder_find(struct debug_folder *folder, const char *build_id)
{
	return debug_folder_open(find(folder, has_id, build_id));
}

const char *debug_folder_path_by_name(struct debug_folder *folder, const char *name)
{
	return find(folder, has_name, name);
}

void debug_folder_free(struct debug_folder *folder)
{
	vec_for_each (file, &folder->files) {
		free(file->path);
		free(file->build_id);
	}
	vec_free(&folder->files);
}
