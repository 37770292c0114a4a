#include "profile/renaming.h"

#include <fcntl.h>

#include "binary/symbols/debug_folder.h"
#include "binary/symbols/module.h"
#include "trace/string_table.h"
#include "util/log.h"

struct renaming {
	const struct debug_search *search;
	const struct trace_names *recorded;
	struct trace_names names; // it owns only its list of locations
	struct viewpoint viewpoint;
	struct debug_folder folder;
	struct string_table files;    // by build id, or else by path
	VEC(struct module *) modules; // beside them; NULL if nothing was found
	struct string_table texts;
	VEC(struct trace_location *) renamed;
};

struct renaming *renaming_new(const struct debug_search *search, const struct trace_names *recorded)
{
	struct renaming *renaming = xmalloc(sizeof(*renaming));

	// With a user of 0, files are opened with memtrack's own rights, whatever those are.
	*renaming =
		(struct renaming){search, recorded, .viewpoint.root = open("/", O_PATH | O_CLOEXEC),
				  .folder.paths = search->folders};
	vec_push(&renaming->names.locations, NULL);
	return renaming;
}

static struct elf_file *find_file(struct renaming *renaming, const struct trace_location *location)
{
	const char *name = trace_module_name(location);

	if (location->build_id) {
		struct elf_file *file =
			debug_folder_find(&renaming->folder, location->build_id)
				?: debug_file_find_by_id(location->build_id, &renaming->viewpoint,
							 renaming->search);
		const char *other =
			file ? NULL : debug_folder_path_by_name(&renaming->folder, name);

		if (other)
			log_warning("%s is of another build than the recorded one, and is not used",
				    other);
		return file;
	}

	struct elf_file *file =
		debug_folder_open(debug_folder_path_by_name(&renaming->folder, name));

	if (file)
		log_warning("the trace has no build id for a file, so its debug file was chosen by "
			    "name; the names are wrong if that is of another build");
	return file;
}

static struct module *module_of(struct renaming *renaming, const struct trace_location *location)
{
	uint32_t id = string_table_id(&renaming->files, location->build_id ?: location->module);

	if (id > renaming->modules.count) {
		struct elf_file *file = find_file(renaming, location);

		vec_push(&renaming->modules, file ? module_new(file, &renaming->viewpoint,
							       location->module, renaming->search)
						  : NULL);
	}
	return renaming->modules.items[id - 1];
}

static const char *keep(struct renaming *renaming, const char *text)
{
	return string_table_text(&renaming->texts, string_table_id(&renaming->texts, text));
}

static struct trace_location *rename_location(struct renaming *renaming, struct trace_location *old)
{
	if (old->kind != TRACE_FRAME_NATIVE || old->frames[0].file || *old->module == '[')
		return old;

	struct module *module = module_of(renaming, old);

	if (!module)
		return old;

	struct trace_location found = module_locate(module, old->offset);

	if (!found.frames[0].file && (old->frames[0].function || !found.frames[0].function))
		return old;

	struct trace_location *new =
		xmalloc(sizeof(*new) + found.frame_count * sizeof(*new->frames));
	struct trace_frame *frames = (struct trace_frame *)(new + 1);

	*new = *old;
	new->frames = frames;
	new->frame_count = found.frame_count;
	for (uint32_t i = 0; i < found.frame_count; i++) {
		frames[i] = found.frames[i];
		frames[i].function = keep(renaming, frames[i].function);
		frames[i].file = keep(renaming, frames[i].file);
		frames[i].signature = keep(renaming, frames[i].signature);
	}
	vec_push(&renaming->renamed, new);
	return new;
}

const struct trace_names *renaming_update(struct renaming *renaming)
{
	const struct trace_names *recorded = renaming->recorded;
	struct trace_names *names = &renaming->names;
	__auto_type locations = names->locations;

	while (locations.count < recorded->locations.count)
		vec_push(&locations,
			 rename_location(renaming, recorded->locations.items[locations.count]));
	*names = *recorded;
	names->locations = locations;
	return names;
}

void renaming_free(struct renaming *renaming)
{
	if (!renaming)
		return;
	vec_for_each (module, &renaming->modules)
		module_free(*module);
	vec_for_each (location, &renaming->renamed)
		free(*location);
	vec_free(&renaming->modules);
	vec_free(&renaming->renamed);
	vec_free(&renaming->names.locations);
	string_table_free(&renaming->files);
	string_table_free(&renaming->texts);
	debug_folder_free(&renaming->folder);
	viewpoint_close(&renaming->viewpoint);
	free(renaming);
}
