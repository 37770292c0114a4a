#include "sources/cpu/tasks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

enum {
	EXEC_PATIENCE_MS = 200
};

static void remove_task(struct tasks *tasks, struct task *task)
{
	tasks_seek_names(tasks, task);
	recording_release_space(tasks->recording, task->space);
	free(task);
}

static struct task *replace_task(struct tasks *tasks, pid_t pid, struct space *space)
{
	struct map_slot *slot = map_slot(&tasks->by_pid, (uint64_t)pid);
	struct task *task = xmalloc(sizeof(*task));

	if (slot->pointer)
		remove_task(tasks, slot->pointer);
	*task = (struct task){.pid = pid, .threads = 1, .space = space};
	slot->pointer = task;
	map_slot(&tasks->known_pids, (uint64_t)pid);
	return task;
}

struct task *tasks_get(struct tasks *tasks, pid_t pid)
{
	return map_pointer(&tasks->by_pid, (uint64_t)pid)
		       ?: replace_task(tasks, pid, space_new(recording_files(tasks->recording)));
}

// These files lie in shared folders and outlive their processes, whose pids are used again.
static void open_names(const struct tasks *tasks, struct space *space, enum jit_format format,
		       const char *path)
{
	const struct user *user = recording_user(tasks->recording);
	struct stat status;

	if (!path || jit_names_has_file(space->jit_names, format))
		return;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

	if (fd >= 0 && !fstat(fd, &status) && S_ISREG(status.st_mode) &&
	    status.st_uid == (user->through_sudo ? user->uid : getuid()) &&
	    status.st_mtime >= tasks->start_time)
		jit_names_add_file(space->jit_names, format, TAKE_FD(fd));
}

void tasks_seek_names(const struct tasks *tasks, struct task *task)
{
	uint64_t batch = recording_stacks(tasks->recording)->batch;
	struct space *space = task->space;

	if (!task->generates_code || TAKE(task->names_sought_in, batch) == batch)
		return;

	AUTO_FREE char *map_path = xasprintf("/tmp/perf-%d.map", task->pid);

	space->jit_names = space->jit_names ?: jit_names_new();
	open_names(tasks, space, JIT_PERF_MAP, map_path);
	open_names(tasks, space, JIT_DUMP, space->jitdump_path);
}

static void fork_task(struct tasks *tasks, const struct perf_record *record)
{
	struct task parent = *tasks_get(tasks, record->parent_pid);

	if (record->pid == record->parent_pid) {
		tasks_get(tasks, record->pid)->threads++;
		return;
	}

	struct task *child = replace_task(tasks, record->pid, space_fork(parent.space));

	child->stack_top = parent.stack_top;
	child->generates_code = parent.generates_code;
	lifecycle_forked(tasks->recording, record->pid, record->parent_pid, false, record->time_ns);
}

static char *join_arguments(char *const *command, size_t *size)
{
	char *joined = NULL;
	AUTO_FCLOSE FILE *out = open_memstream(&joined, size);

	for (; out && *command; command++)
		fwrite(*command, 1, strlen(*command) + 1, out);
	if (!out || fflush(out))
		exit_out_of_memory();
	fclose(TAKE_PTR(out));
	return joined;
}

// NULL if the process has ended or has gone on to another program.
static char *current_arguments(const struct perf_record *record, size_t *size)
{
	AUTO_FREE char *arguments = proc_read(record->pid, "cmdline", size);

	// An exec is announced before its arguments are in place.
	for (int waited_ms = 0; arguments && !*size && waited_ms < EXEC_PATIENCE_MS &&
				proc_status_field(record->pid, "VmSize");
	     waited_ms++) {
		usleep(1000);
		free(arguments);
		arguments = proc_read(record->pid, "cmdline", size);
	}

	AUTO_FREE char *name = proc_read(record->pid, "comm", NULL);
	AUTO_FREE char *expected = xasprintf("%s\n", record->name);

	if (!arguments || !*size || !name || strcmp(name, expected) != 0)
		return NULL;
	*size += arguments[*size - 1] != '\0';
	return TAKE_PTR(arguments);
}

static void exec_task(struct tasks *tasks, const struct perf_record *record)
{
	struct recording *recording = tasks->recording;
	struct trace_event event = {TRACE_EXEC, (uint32_t)record->pid, (uint32_t)record->pid,
				    .time_ns = record->time_ns};
	AUTO_FREE char *arguments =
		TAKE(tasks->command_has_started, true)
			? current_arguments(record, &event.argv.size)
			: join_arguments(recording_options(recording)->command, &event.argv.size);

	replace_task(tasks, record->pid, space_new(recording_files(recording)))->stack_top =
		proc_main_stack_top(record->pid);
	event.argv.bytes = arguments ?: record->name;
	if (!arguments)
		event.argv.size = strlen(record->name) + 1;
	recording_event(recording, NULL, &event);
}

// A change of protection is reported as a mapping of that part, which must not displace the rest.
static void map_code(struct task *task, const struct perf_record *record)
{
	struct proc_mapping mapping = record->mapping;
	const struct mapping *first = space_mapping_at(task->space, mapping.start);
	const struct mapping *last = space_mapping_at(task->space, mapping.end - 1);

	if (first && first == last && first->inode && first->inode == mapping.inode &&
	    first->start - first->offset == mapping.start - mapping.offset)
		return;
	if (!*mapping.path && first && !first->inode)
		mapping.start = first->start;
	if (!*mapping.path && last && !last->inode)
		mapping.end = last->end;
	space_add(task->space, record->tid, &mapping);
	task->generates_code |= !space_mapping_at(task->space, mapping.start)->file;
}

static void exit_thread(struct tasks *tasks, const struct perf_record *record)
{
	struct task *task = map_pointer(&tasks->by_pid, (uint64_t)record->pid);

	tasks->last_exit_ns = record->time_ns;
	if (!task || --task->threads)
		return;
	remove_task(tasks, task);
	map_remove(&tasks->by_pid, (uint64_t)record->pid);
	if (proc_status_field(record->pid, "VmSize") && proc_runs_setuid(record->pid))
		lifecycle_unseen(tasks->recording, record->pid, "a setuid program",
				 "the kernel stops sampling a process that gains privileges; run "
				 "memtrack as root, with --keep-root");
	if (record->pid != lifecycle_command(tasks->recording))
		lifecycle_exited(tasks->recording, record->pid, WAIT_STATUS_UNKNOWN,
				 record->time_ns);
}

void tasks_apply(struct tasks *tasks, const struct perf_record *record)
{
	if (record->kind == PERF_EXEC)
		exec_task(tasks, record);
	else if (!tasks->command_has_started)
		return;
	else if (record->kind == PERF_FORK)
		fork_task(tasks, record);
	else if (record->kind == PERF_MAPPING)
		map_code(tasks_get(tasks, record->pid), record);
	else if (record->kind == PERF_EXIT)
		exit_thread(tasks, record);
}

void tasks_free(struct tasks *tasks)
{
	map_for_each (slot, &tasks->by_pid)
		remove_task(tasks, slot->pointer);
	map_free(&tasks->by_pid);
	map_free(&tasks->known_pids);
}
