#include "record/targets.h"

#include <dirent.h>
#include <string.h>

#include "util/log.h"

enum {
	PARENT_FIELD = 4,
	MEMORY_SIZE_FIELD = 23,
	MAX_NAMED_CHILDREN = 8
};

// memtrack may itself descend from a target, as with `--pid $$`. A zombie has no memory.
static void list_children(const struct map *parents, tid_list *children)
{
	DIR *folder = opendir("/proc");

	children->count = 0;
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		uint64_t parent, size;

		if (pid > 0 && pid != getpid() && !map_find(parents, (uint64_t)pid) &&
		    proc_stat_field(pid, PARENT_FIELD, &parent) && parent &&
		    map_find(parents, parent) &&
		    ((proc_stat_field(pid, MEMORY_SIZE_FIELD, &size) && size) ||
		     proc_status_field(pid, "Threads") > 1))
			vec_push(children, pid);
	}
	if (folder)
		closedir(folder);
}

bool targets_attach(const struct record_options *options, target_attach_fn *attach, void *engine,
		    tid_list *attached)
{
	struct map known = {0};
	tid_list children = {0};
	bool failed = false;

	for (size_t i = 0; i < options->pids.count && !failed; i++) {
		pid_t pid = options->pids.items[i];

		pid = (pid_t)proc_status_field(pid, "Tgid") ?: pid;
		if (map_slot(&known, (uint64_t)pid)->value++)
			continue;

		enum target_result result = attach(engine, pid, false);

		failed = result == TARGET_FAILED;
		if (result == TARGET_ATTACHED)
			vec_push(attached, pid);
	}
	// A child that an engine follows from birth has only such children itself, so this ends.
	for (size_t before = 0;
	     options->children && !failed && TAKE(before, attached->count) != attached->count;) {
		list_children(&known, &children);
		vec_for_each (child, &children) {
			map_slot(&known, (uint64_t)*child);
			if (attach(engine, *child, true) == TARGET_ATTACHED)
				vec_push(attached, *child);
		}
	}
	vec_free(&children);
	map_free(&known);
	return !failed;
}

static void name_children_left_out(const tid_list *attached)
{
	struct map parents = {0};
	tid_list children = {0};
	AUTO_FREE char *names = xstrdup("");
	size_t count = 0;

	vec_for_each (pid, attached)
		map_slot(&parents, (uint64_t)*pid);
	list_children(&parents, &children);
	vec_for_each (child, &children) {
		// One that was born a moment ago is followed already.
		pid_t tracer = (pid_t)proc_status_field(*child, "TracerPid");
		AUTO_FREE char *name = proc_read(*child, "comm", NULL);

		if (!name || (tracer && proc_status_field(tracer, "Tgid") == (uint64_t)getpid()) ||
		    ++count > MAX_NAMED_CHILDREN)
			continue;
		free(TAKE(names, xasprintf("%s%s%d (%.*s)", names, *names ? ", " : "", *child,
					   (int)strcspn(name, "\n"), name)));
	}
	if (count)
		log_warning(
			"%zu running child process%s left out: %s%s; add --children to record %s",
			count, count == 1 ? " is" : "es are", names,
			count > MAX_NAMED_CHILDREN ? " and more" : "", count == 1 ? "it" : "them");
	vec_free(&children);
	map_free(&parents);
}

void targets_announce(const struct record_options *options, const tid_list *attached)
{
	AUTO_FREE char *others =
		attached->count > 1 ? xasprintf(" and %zu more", attached->count - 1) : xstrdup("");

	log_note("attached to process %d%s; Ctrl-C ends the recording and leaves %s running",
		 attached->items[0], others, *others ? "them" : "it");
	if (!options->children)
		name_children_left_out(attached);
}
