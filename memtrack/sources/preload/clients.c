#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "sources/preload/collector.h"

// A program that has not loaded the library this long after its exec is not going to.
#define HELLO_PATIENCE_NS NS_PER_SECOND
#define DEATH_MEMORY_NS (5 * NS_PER_SECOND)

enum {
	MAX_ANCESTORS = 4096,
	MANY_DEATHS = 4096,
};

struct client *client_find(const struct collector *collector, pid_t pid)
{
	return process_part(collector->recording, pid, PART_PRELOAD);
}

static bool exists(pid_t pid)
{
	return !kill(pid, 0) || errno != ESRCH;
}

// Orphans of a command are memtrack's children, and count as the command's.
pid_t client_find_ancestor(const struct collector *collector, pid_t pid)
{
	for (int depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++) {
		pid = (pid_t)proc_status_field(pid, "PPid");

		const struct live_process *known = process_find(collector->recording, pid);

		if (known && known->space)
			return pid;
		if (pid == getpid())
			return lifecycle_command(collector->recording);
	}
	return 0;
}

// The first of the line's ids.
static uid_t real_user(pid_t pid)
{
	AUTO_FREE char *status = proc_read(pid, "status", NULL);
	const char *line = status ? strstr(status, "\nUid:") : NULL;

	return line ? (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10) : (uid_t)-1;
}

// Nothing can be read of one that has gone. The orphans of a process that memtrack attached to are
// not memtrack's, so those need only have their parent's user.
bool client_may_be_child(const struct collector *collector, pid_t pid, const struct client *parent)
{
	return client_find_ancestor(collector, pid) ||
	       (parent && (!exists(pid) || (!lifecycle_command(collector->recording) &&
					    real_user(pid) == parent->uid)));
}

static const char *obstacle_reason(const struct collector *collector, enum exec_obstacle obstacle)
{
	if (obstacle == EXEC_STATIC && collector->sources->tracer)
		return "it is a static program with no allocator that memtrack knows, or memtrack "
		       "may "
		       "not trace it; keep its symbols, name its allocator with --allocator, or "
		       "use sudo";
	if (obstacle == EXEC_FOREIGN)
		return "it is a 32-bit program, which neither engine records; build it for 64 bits";
	if (obstacle == EXEC_NO_LIBRARY || obstacle == EXEC_PRIVILEGED_ELSEWHERE)
		return "it cannot read memtrack's library, as in another root or as another user; "
		       "record it with sudo and --engine bpf";
	if (!obstacle && recording_options(collector->recording)->never_block)
		return "memtrack did not answer it in time, as on a busy machine; or else it is in "
		       "another network namespace, or under a tight ulimit -n or -v";
	return "the preload engine cannot reach a static or setuid program, one in another network "
	       "namespace, or one under a tight ulimit -n or -v; record it with sudo and --engine "
	       "bpf";
}

static int status_of(const struct client *client)
{
	return client->status != WAIT_STATUS_UNKNOWN ? client->status : client->kernel_status;
}

// A program that has started others, or ended, is not going to say hello.
static void give_up_on_hello(struct collector *collector, struct client *client)
{
	AUTO_FREE char *arguments = TAKE_PTR(client->pending_arguments);

	if (!arguments)
		return;
	memory_leave(collector, client);
	if (!TAKE(client->exec_is_reported, false) && !client_is_traced(collector, client))
		process_executed(collector->recording, client->pid, arguments, client->pending_size,
				 0);
	// One that a signal killed before it had loaded the library has run none of its own code.
	if (client->has_ended && status_of(client) != WAIT_STATUS_UNKNOWN &&
	    WIFSIGNALED(status_of(client)) && !client->obstacle &&
	    monotonic_ns() - client->pending_since_ns < HELLO_PATIENCE_NS)
		return;
	if (recording_options(collector->recording)->attaches_later && !client->has_ended &&
	    client->obstacle != EXEC_FOREIGN)
		process_find(collector->recording, client->pid)->lacks_library = true;
	else
		lifecycle_unseen(collector->recording, client->pid, arguments,
				 obstacle_reason(collector, client->obstacle));
}

// A pidfd tells of its end at once. Descriptors are also needed for answering hellos and reading
// /proc, so the last few are never spent on this.
static void watch_for_end(struct collector *collector, struct client *client)
{
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, client->pid, 0);

	if (pidfd < 0 && errno == ESRCH)
		collector->has_ended_processes = client->has_ended = true;
	else if (pidfd >= 0 && pidfd <= collector->highest_spare_fd &&
		 !epoll_ctl(collector->events, EPOLL_CTL_ADD, pidfd,
			    &(struct epoll_event){EPOLLIN, {.u64 = (uint64_t)client->pid}}))
		client->pidfd = TAKE_FD(pidfd);
}

struct client *client_add(struct collector *collector, pid_t pid, pid_t parent, bool shares_memory,
			  uint64_t time_ns)
{
	struct client *client = xmalloc(sizeof(*client));

	*client = (struct client){
		.pid = pid,
		.pidfd = -1,
		.uid = lifecycle_command(collector->recording) ? (uid_t)-1 : real_user(pid),
		.status = WAIT_STATUS_UNKNOWN,
		.kernel_status = WAIT_STATUS_UNKNOWN,
	};
	process_set_part(collector->recording, pid, PART_PRELOAD, client);
	watch_for_end(collector, client);
	if (parent && !process_find(collector->recording, pid)->space)
		process_forked(collector->recording, pid, parent, shares_memory, time_ns);
	return client;
}

void client_report_unseen(struct collector *collector, struct client *client, const char *reason)
{
	AUTO_FREE char *name = proc_read(client->pid, "cmdline", NULL);

	client->owes_hello = false;
	lifecycle_unseen(collector->recording, client->pid, name && *name ? name : "a process",
			 reason);
}

void client_report_partly_seen(struct collector *collector, const struct client *client,
			       const char *reason)
{
	AUTO_FREE char *name = proc_read(client->pid, "cmdline", NULL);

	lifecycle_partly_seen(collector->recording, client->pid, name && *name ? name : "a process",
			      reason);
}

void client_expect_hello(struct client *client, const char *arguments, size_t size,
			 enum exec_obstacle obstacle)
{
	free(client->pending_arguments);
	client->obstacle = obstacle;
	client->has_given_up = false;
	client->pending_since_ns = monotonic_ns();
	client->pending_arguments = memcpy(xcalloc(1, size + 1), arguments, size);
	client->pending_size = size + (size && client->pending_arguments[size - 1]);
}

void client_executed(struct collector *collector, struct client *client)
{
	free(TAKE_PTR(client->pending_arguments));
	memory_leave(collector, client);
	if (!TAKE(client->exec_is_reported, false) && !client_is_traced(collector, client))
		process_found_running(collector->recording, client->pid, client->pid);
	process_set_source(collector->recording, client->pid, SOURCE_LIBRARY);
}

void client_started_another(struct collector *collector, struct client *client)
{
	// One with memory may be in the middle of an exec that will yet say hello.
	if (!client->memory)
		give_up_on_hello(collector, client);
}

// From Linux 6.15, a pidfd keeps the status of a process that has been reaped.
static int status_from_pidfd(int pidfd)
{
	enum {
		INFO_EXIT = 1 << 3
	};
	struct {
		uint64_t mask, cgroup;
		uint32_t ids[11];
		int32_t wait_status;
	} info = {.mask = INFO_EXIT};

	if (ioctl(pidfd, _IOWR(0xff, 11, info), &info) || !(info.mask & INFO_EXIT))
		return -1;
	return info.wait_status;
}

void client_note_end(struct collector *collector, struct client *client)
{
	enum {
		EXIT_CODE_FIELD = 52
	};
	uint64_t wait_status;

	collector->has_ended_processes = client->has_ended = true;
	if (proc_stat_field(client->pid, EXIT_CODE_FIELD, &wait_status))
		client->kernel_status = (int)wait_status;
	else
		client->kernel_status = status_from_pidfd(client->pidfd);
}

// The library of a program in another network namespace cannot reach the socket.
static bool is_in_other_network(const struct collector *collector, pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/net", pid);
	struct stat status;

	return recording_options(collector->recording)->attaches_later && !stat(path, &status) &&
	       status.st_ino != collector->network;
}

// A long-running static program is named while it runs, and not only when it ends.
static bool is_past_hello(const struct collector *collector, const struct client *client)
{
	if (!client->pending_arguments)
		return false;

	AUTO_FREE char *maps = proc_read(client->pid, "maps", NULL);

	return monotonic_ns() - client->pending_since_ns > HELLO_PATIENCE_NS &&
	       (!(maps &&
		  (strstr(maps, collector->library_path) || strstr(maps, "/memfd:memtrack"))) ||
		client->has_given_up || is_in_other_network(collector, client->pid));
}

// One that a signal killed that early has run none of its own code.
static void report_missing_hello(struct collector *collector, struct client *client)
{
	const char *reason = greeter_take_excuse(collector, client->pid);

	if (reason || (client->has_ended && !WIFSIGNALED(status_of(client))))
		client_report_unseen(
			collector, client,
			reason
				?: "it was forked, but never reached memtrack: it made a raw clone "
				   "call, or ran under a tight ulimit -n or -v; record it with "
				   "sudo and --engine bpf");
}

void client_forget(struct collector *collector, struct client *client)
{
	memory_leave(collector, client);
	process_set_part(collector->recording, client->pid, PART_PRELOAD, NULL);
	cleanup_close(&client->pidfd);
	free(client->pending_arguments);
	free(client);
}

// A death matters only until the parent has told of the birth, which it does as its fork returns.
static void note_death(struct collector *collector, pid_t pid)
{
	uint64_t now_ns = monotonic_ns();
	struct map recent = {0};

	map_slot(&collector->deaths, (uint64_t)pid)->value = now_ns;
	if (collector->deaths.count < 2 * collector->deaths_kept + MANY_DEATHS)
		return;
	map_for_each (slot, &collector->deaths)
		if (now_ns - slot->value < DEATH_MEMORY_NS)
			map_slot(&recent, slot->key)->value = slot->value;
	map_free(&collector->deaths);
	collector->deaths = recent;
	collector->deaths_kept = recent.count;
}

void client_remove(struct collector *collector, struct client *client)
{
	if (client->has_ended || is_past_hello(collector, client))
		give_up_on_hello(collector, client);
	if (process_find(collector->recording, client->pid)->lacks_library)
		client_report_unseen(collector, client,
				     obstacle_reason(collector, client->obstacle));
	if (client->owes_hello)
		report_missing_hello(collector, client);
	// Neither the library nor a wait has told of its end, so the last reading may be old.
	if (client->has_ended && client->memory && client->status == WAIT_STATUS_UNKNOWN)
		footprint_note_unread_end(collector->recording, client->pid);
	memory_leave(collector, client);
	if (client->has_ended && !client_is_traced(collector, client))
		process_exited(collector->recording, client->pid, status_of(client),
			       client->exit_ns);
	else if (!client_is_traced(collector, client))
		process_let_go(collector->recording, client->pid);
	note_death(collector, client->pid);
	client_forget(collector, client);
}

// A program that makes the system call itself, with another environment, says nothing of its exec.
// An ordinary exec has been announced by the second look.
static void notice_silent_exec(struct collector *collector, struct client *client)
{
	const struct memory *memory = client->memory;
	bool lacks_library = memory && !client->pending_arguments && !memory->is_yielding &&
			     !client_is_traced(collector, client) &&
			     !proc_read_memory(client->pid, memory->session, &(char){0}, 1) &&
			     errno == EFAULT && !proc_process_has_ended(client->pid);

	if (!TAKE(client->lacked_library, lacks_library) || !lacks_library)
		return;
	client_executed(collector, client);
	client_report_unseen(collector, client,
			     "it was started by a raw system call, without memtrack's variables; "
			     "record it with sudo and --engine bpf");
}

void client_inspect(struct collector *collector, struct client *client)
{
	if (!client->has_ended && client->pidfd < 0 && proc_process_has_ended(client->pid))
		client_note_end(collector, client);
	if (client->has_ended)
		return;
	if (is_past_hello(collector, client))
		give_up_on_hello(collector, client);
	notice_silent_exec(collector, client);
	if ((!client->memory || client->memory->pid == client->pid) &&
	    !client_is_traced(collector, client))
		recording_rss(collector->recording, client->pid, client->pid);
}

static pid_t find_child(pid_t pid, pid_t tid, pid_t own_id)
{
	AUTO_FREE char *file = xasprintf("task/%d/children", tid);
	AUTO_FREE char *children = proc_read(pid, file, NULL);
	char *rest = children;

	for (pid_t child; rest && (child = (pid_t)strtol(rest, &rest, 10));)
		if (proc_status_field(child, "NSpid") == (uint64_t)own_id)
			return child;
	return 0;
}

pid_t client_translate_id(pid_t pid, pid_t own_id, bool is_child)
{
	tid_list tids = {0};
	pid_t found = 0;

	proc_threads(pid, &tids);
	for (size_t i = tids.count; i-- && !found;)
		if (is_child)
			found = find_child(pid, tids.items[i], own_id);
		else if (proc_status_field(tids.items[i], "NSpid") == (uint64_t)own_id)
			found = tids.items[i];
	vec_free(&tids);
	return found;
}
