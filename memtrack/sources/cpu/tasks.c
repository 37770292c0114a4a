#include "sources/cpu/tasks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

enum {
	EXEC_PATIENCE_MS = 200
};

void tasks_remove(struct tasks *tasks, pid_t pid)
{
	AUTO_FREE struct task *task = process_part(tasks->recording, pid, PART_CPU);

	if (task)
		tasks_seek_names(tasks, task);
	process_set_part(tasks->recording, pid, PART_CPU, NULL);
}

static struct task *add_task(struct tasks *tasks, pid_t pid, struct space *space)
{
	struct task *task = xmalloc(sizeof(*task));

	*task = (struct task){.pid = pid, .threads = 1, .space = space};
	process_set_part(tasks->recording, pid, PART_CPU, task);
	map_slot(&tasks->known_pids, (uint64_t)pid);
	return task;
}

struct task *tasks_get(struct tasks *tasks, pid_t pid)
{
	return process_part(tasks->recording, pid, PART_CPU)
		       ?: add_task(tasks, pid, process_space(tasks->recording, pid));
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
	tasks_remove(tasks, record->pid);

	struct task *child = add_task(tasks, record->pid,
				      process_forked(tasks->recording, record->pid,
						     record->parent_pid, false, record->time_ns));

	child->stack_top = parent.stack_top;
	child->generates_code = parent.generates_code;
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
	size_t size = 0;
	AUTO_FREE char *arguments =
		TAKE(tasks->command_has_started, true)
			? current_arguments(record, &size)
			: join_arguments(recording_options(recording)->command, &size);

	tasks_remove(tasks, record->pid);

	struct space *space =
		process_executed(recording, record->pid, arguments ?: record->name,
				 arguments ? size : strlen(record->name) + 1, record->time_ns);

	add_task(tasks, record->pid, space)->stack_top = proc_main_stack_top(record->pid);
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
	struct task *task = process_part(tasks->recording, record->pid, PART_CPU);

	tasks->last_exit_ns = record->time_ns;
	if (!task || --task->threads)
		return;
	tasks_remove(tasks, record->pid);
	if (proc_status_field(record->pid, "VmSize") && proc_runs_setuid(record->pid))
		lifecycle_unseen(tasks->recording, record->pid, "a setuid program",
				 "the kernel stops sampling a process that gains privileges; run "
				 "memtrack as root, with --keep-root");
	if (record->pid != lifecycle_command(tasks->recording))
		process_exited(tasks->recording, record->pid, WAIT_STATUS_UNKNOWN, record->time_ns);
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
	process_for_each (process, tasks->recording, PART_CPU) {
		tasks_remove(tasks, process->pid);
		process_let_go(tasks->recording, process->pid);
	}
	map_free(&tasks->known_pids);
}
