#include "record/watch/newcomers.h"

#include <string.h>
#include <sys/stat.h>

#include "record/lifecycle.h"
#include "record/watch/cgroup.h"
#include "record/watch/early_kills.h"
#include "util/log.h"

// A process is left alone until the second look that finds it running the same program. By then
// most short-lived helpers have gone.
#define LOOK_INTERVAL_NS (100 * NS_PER_MS)
// A refusal may pass, as when a debugger leaves. The wait grows, since each one is reported.
#define FIRST_RETRY_NS (10 * NS_PER_SECOND)

struct candidate {
	uint64_t program; // stands for its file
	uint64_t due_ns, wait_ns;
	uint64_t last_look;
	bool is_marked; // as unseen, in the trace
};

struct newcomers {
	struct source source;
	struct recording *recording;
	const char *cgroup;
	struct early_kills *early_kills; // with a cgroup
	struct map candidates;           // by pid
	tid_list pids;
	uint64_t looks, due_ns;
};

// 0 for a zombie and for a thread of the kernel. One that memtrack may not look at gets 1, so that
// the attempt is made and its refusal is reported.
static uint64_t program_of(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/exe", pid);
	struct stat status;

	if (!stat(path, &status))
		return status.st_ino ^ (uint64_t)status.st_dev << 40;
	return proc_status_field(pid, "VmRSS") != 0;
}

// A child of systemd or of a container's runtime, which is still setting up the service's sandbox.
static bool is_being_set_up(const char *name)
{
	return (*name == '(' && name[strlen(name) - 1] == ')') || !strncmp(name, "runc:[", 6) ||
	       !strcmp(name, "crun") || !strcmp(name, "systemd");
}

static void unmark(struct newcomers *newcomers, pid_t pid, struct candidate *candidate)
{
	if (TAKE(candidate->is_marked, false) &&
	    !process_part(newcomers->recording, pid, PART_PRELOAD))
		process_exited(newcomers->recording, pid, WAIT_STATUS_UNKNOWN, 0);
}

static void mark(struct newcomers *newcomers, pid_t pid, struct candidate *candidate)
{
	if (process_part(newcomers->recording, pid, PART_PRELOAD) ||
	    TAKE(candidate->is_marked, true))
		return;
	process_found_running(newcomers->recording, pid, pid);
	process_find(newcomers->recording, pid)->is_unseen = true; // the refusal has been reported
	recording_event(newcomers->recording, NULL,
			&(struct trace_event){TRACE_UNSEEN, (uint32_t)pid, (uint32_t)pid,
					      .text = "memtrack could not attach to it; the "
						      "messages of `memtrack watch` say why"});
}

static void consider(struct newcomers *newcomers, pid_t pid, uint64_t now_ns)
{
	struct map_slot *slot = map_slot(&newcomers->candidates, (uint64_t)pid);
	struct candidate *candidate = slot->pointer =
		slot->pointer ?: xcalloc(1, sizeof(*candidate));
	uint64_t program = program_of(pid);

	candidate->last_look = newcomers->looks;
	if (TAKE(candidate->program, program) != program) {
		candidate->due_ns = now_ns;
		candidate->wait_ns = FIRST_RETRY_NS;
		return;
	}

	AUTO_FREE char *name =
		program && now_ns >= candidate->due_ns ? proc_read(pid, "comm", NULL) : NULL;

	if (!name)
		return;
	name[strcspn(name, "\n")] = '\0';
	if (is_being_set_up(name))
		return;
	candidate->due_ns = now_ns + TAKE(candidate->wait_ns, candidate->wait_ns * 4);
	// The cgroup may hold memtrack itself, with its server and its helpers.
	if (program == program_of(getpid()))
		return;

	enum target_result result = sources_attach_later(newcomers->recording, pid);

	if (result == TARGET_FAILED)
		mark(newcomers, pid, candidate);
	if (result != TARGET_ATTACHED)
		return;
	candidate->is_marked = false;
	log_note("attached to process %d (%s)", pid, name);
	// Otherwise the whole recording is marked as one of an attach.
	if (lifecycle_command(newcomers->recording))
		lifecycle_partly_seen(newcomers->recording, pid, name,
				      "it could not load memtrack's library, so it was attached to "
				      "after it had started, and its first blocks are missing");
}

static void forget_the_gone(struct newcomers *newcomers)
{
	struct map kept = {0};

	map_for_each (slot, &newcomers->candidates) {
		struct candidate *candidate = slot->pointer;

		if (candidate->last_look == newcomers->looks) {
			map_slot(&kept, slot->key)->pointer = candidate;
		} else {
			unmark(newcomers, (pid_t)slot->key, candidate);
			free(candidate);
		}
	}
	map_free(&newcomers->candidates);
	newcomers->candidates = kept;
}

static void look(struct newcomers *newcomers, uint64_t now_ns)
{
	struct recording *recording = newcomers->recording;

	newcomers->looks++;
	newcomers->pids.count = 0;
	if (newcomers->cgroup)
		cgroup_list(newcomers->cgroup, &newcomers->pids);
	else
		process_for_each (process, recording, PART_PRELOAD)
			vec_push(&newcomers->pids, process->pid);
	vec_for_each (pid, &newcomers->pids) {
		const struct live_process *process = process_find(recording, *pid);

		if (!process || !process->parts[PART_PRELOAD] || process->lacks_library)
			consider(newcomers, *pid, now_ns);
	}
	forget_the_gone(newcomers);
	if (newcomers->early_kills)
		early_kills_look(newcomers->early_kills);
}

static uint64_t work(void *context)
{
	struct newcomers *newcomers = context;
	uint64_t now_ns = monotonic_ns();

	if (now_ns >= newcomers->due_ns) {
		look(newcomers, now_ns);
		now_ns = monotonic_ns();
		newcomers->due_ns = now_ns + LOOK_INTERVAL_NS;
	}
	return newcomers->due_ns - now_ns;
}

static void catch_up(MAYBE_UNUSED void *context, MAYBE_UNUSED bool paused)
{
}

static bool expects_processes(const void *context)
{
	return ((const struct newcomers *)context)->cgroup;
}

struct newcomers *newcomers_open(struct recording *recording, const char *cgroup)
{
	struct newcomers *newcomers = xmalloc(sizeof(*newcomers));

	*newcomers = (struct newcomers){{newcomers, work, catch_up, expects_processes},
					recording,
					cgroup,
					cgroup ? early_kills_open(recording, cgroup) : NULL};
	loop_add_source(recording, &newcomers->source);
	return newcomers;
}

void newcomers_close(struct newcomers *newcomers)
{
	loop_remove_source(newcomers->recording, &newcomers->source);
	map_for_each (slot, &newcomers->candidates)
		free(slot->pointer);
	early_kills_close(newcomers->early_kills);
	map_free(&newcomers->candidates);
	vec_free(&newcomers->pids);
	free(newcomers);
}
