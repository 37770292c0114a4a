#include <dirent.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "record/state.h"
#include "util/log.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define STRAGGLER_NOTICE_NS NS_PER_SECOND

enum {
	MAX_UNSEEN_WARNINGS = 5
};

pid_t lifecycle_command(const struct recording *recording)
{
	return recording->options->command ? recording->launch.pid : 0;
}

void lifecycle_set_variable(struct recording *recording, const char *name, const char *value)
{
	launch_set_variable(&recording->launch, name, value, false);
}

void lifecycle_extend_variable(struct recording *recording, const char *name, const char *value)
{
	launch_set_variable(&recording->launch, name, value, true);
}

// With a pid of 0: whether memtrack has any child. A zombie counts until it is reaped.
static bool is_child(pid_t pid)
{
	siginfo_t info;

	return !waitid(pid ? P_PID : P_ALL, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL);
}

// The kernel's own list of children is not in every build, so each process is asked about.
static void list_children(tid_list *children)
{
	DIR *folder = opendir("/proc");

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && is_child(pid))
			vec_push(children, pid);
	}
	if (folder)
		closedir(folder);
}

void lifecycle_disregard_child(struct recording *recording, pid_t pid)
{
	map_slot(&recording->lifecycle.strangers, (uint64_t)pid);
}

// memtrack may have children that are no part of the tree: a shell's `2> >(tee log)`, or perf.
void lifecycle_adopt_orphans(struct recording *recording)
{
	tid_list children = {0};

	list_children(&children);
	vec_for_each (child, &children)
		if (*child != recording->launch.pid)
			lifecycle_disregard_child(recording, *child);
	vec_free(&children);
	recording->lifecycle.adopts_orphans = true;
	prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void lifecycle_start_command(struct recording *recording)
{
	launch_start(&recording->launch);
}

bool lifecycle_confirm_start(struct recording *recording)
{
	int status = launch_result(&recording->launch);

	if (!status)
		return true;
	if (!lifecycle_command_has_ended(recording)) {
		waitpid(recording->launch.pid, NULL, __WALL);
		recording->signals.command = 0;
	}
	recording->lifecycle.command_status = status;
	return false;
}

void lifecycle_note_end(struct recording *recording, const struct child_ending *ending)
{
	map_remove(&recording->lifecycle.strangers, (uint64_t)ending->pid);
	vec_for_each (source, &recording->sources)
		if ((*source)->note_ending)
			(*source)->note_ending((*source)->context, ending);
	if (ending->pid != recording->signals.command)
		return;
	recording->lifecycle.command_status = launch_exit_status(ending->wait_status);
	recording->lifecycle.command_ended_ns = monotonic_ns();
	recording->signals.command = 0;
}

void lifecycle_note_stop(struct recording *recording, pid_t pid, bool is_stopped)
{
	if (pid == recording->signals.command)
		recording->signals.command_is_stopped = is_stopped;
}

void lifecycle_note_signal(struct recording *recording, pid_t pid, int signal, pid_t sender)
{
	if (pid == recording->signals.command)
		signals_note_delivery(&recording->signals, signal, sender);
}

void lifecycle_forbid_suspending(struct recording *recording)
{
	recording->signals.must_not_stop = true;
}

void lifecycle_reap(struct recording *recording)
{
	struct child_ending ending;

	while ((ending.pid = wait4(-1, &ending.wait_status,
				   WNOHANG | WUNTRACED | WCONTINUED | __WALL, &ending.usage)) > 0)
		if (WIFEXITED(ending.wait_status) || WIFSIGNALED(ending.wait_status))
			lifecycle_note_end(recording, &ending);
		else
			lifecycle_note_stop(recording, ending.pid, WIFSTOPPED(ending.wait_status));
}

bool lifecycle_command_has_ended(const struct recording *recording)
{
	return !recording->signals.command;
}

static bool has_orphans(struct lifecycle *lifecycle)
{
	tid_list children = {0};

	if (!lifecycle->strangers.count)
		return is_child(0);
	if (lifecycle->last_straggler && is_child(lifecycle->last_straggler))
		return true;
	lifecycle->last_straggler = 0;
	list_children(&children);
	vec_for_each (child, &children)
		if (!map_find(&lifecycle->strangers, (uint64_t)*child))
			lifecycle->last_straggler = *child;
	vec_free(&children);
	return lifecycle->last_straggler;
}

bool lifecycle_tree_has_ended(struct recording *recording, bool engine_has_processes)
{
	return lifecycle_command_has_ended(recording) && !engine_has_processes &&
	       !(recording->lifecycle.adopts_orphans && has_orphans(&recording->lifecycle));
}

void lifecycle_mention_stragglers(struct recording *recording, uint64_t now_ns)
{
	struct lifecycle *lifecycle = &recording->lifecycle;

	if (lifecycle->command_ended_ns &&
	    now_ns - lifecycle->command_ended_ns > STRAGGLER_NOTICE_NS &&
	    !TAKE(lifecycle->told_of_stragglers, true))
		log_note("the command has ended, but processes that it started still run; Ctrl-C "
			 "ends the recording and leaves them running");
}

void lifecycle_saw_allocator(struct recording *recording)
{
	recording->lifecycle.saw_allocator = true;
}

static void mark(struct recording *recording, enum trace_event_type type, pid_t pid,
		 const char *name, const char *reason)
{
	struct lifecycle *lifecycle = &recording->lifecycle;
	struct live_process *process = process_find_or_add(recording, pid);
	uint64_t cause = XXH3_64bits(reason, strcspn(reason, "0123456789:;"));

	if (process->is_marker || process->is_unseen)
		return;
	vec_for_each (known, &process->caveats)
		if (*known == cause && type == TRACE_PARTLY_SEEN)
			return;
	vec_push(&process->caveats, cause);
	process->is_unseen = type == TRACE_UNSEEN;
	recording_event(recording, NULL,
			&(struct trace_event){type, (uint32_t)pid, (uint32_t)pid, .text = reason});
	if (lifecycle->unseen_count < MAX_UNSEEN_WARNINGS)
		log_warning("%s (pid %d): %s", name, pid, reason);
	else if (lifecycle->unseen_count == MAX_UNSEEN_WARNINGS)
		log_warning("more processes cannot be seen; `memtrack report` marks them all");
	lifecycle->unseen_count++;
}

void lifecycle_unseen(struct recording *recording, pid_t pid, const char *name, const char *reason)
{
	mark(recording, TRACE_UNSEEN, pid, name, reason);
}

void lifecycle_partly_seen(struct recording *recording, pid_t pid, const char *name,
			   const char *reason)
{
	mark(recording, TRACE_PARTLY_SEEN, pid, name, reason);
}

void lifecycle_lost(struct recording *recording, uint64_t count, const char *cause)
{
	struct lifecycle *lifecycle = &recording->lifecycle;

	if (!count)
		return;
	lifecycle->lost += count;
	recording_event(recording, NULL, &(struct trace_event){TRACE_LOST, .lost = count});
	vec_for_each (told, &lifecycle->loss_causes)
		if (*told == cause)
			return;
	if (cause) {
		vec_push(&lifecycle->loss_causes, cause);
		log_warning("events are being lost: %s", cause);
	}
}

uint64_t lifecycle_lost_count(const struct recording *recording)
{
	return recording->lifecycle.lost;
}

void lifecycle_free(struct lifecycle *lifecycle)
{
	map_free(&lifecycle->strangers);
	vec_free(&lifecycle->loss_causes);
}
