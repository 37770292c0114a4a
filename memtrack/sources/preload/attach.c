// Everything slow is done, and nearly every refusal decided, while the process runs. Then one
// thread is borrowed to start the library. The others are not stopped, or even woken.
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>

#include "sources/preload/collector.h"
#include "sources/preload/inject/filters.h"
#include "sources/preload/installed.h"
#include "util/log.h"

enum {
	// A thread may still be inside the library from an earlier recording, or may end or start
	// another program just as it is chosen.
	MOST_ATTEMPTS = 50,
	RETRY_MICROSECONDS = 2000,
	MOST_PLANS = 8, // libraries may be loaded meanwhile
};

struct attachment {
	struct collector *collector;
	pid_t pid;
	struct elf_file *library;
	struct space *space;
	struct installed installed;
	bool is_forced;
	char *refusal; // the cause and the fix
};

static PRINTF_LIKE(2) int refuse(struct attachment *attachment, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	free(attachment->refusal);
	if (vasprintf(&attachment->refusal, format, arguments) < 0)
		exit_out_of_memory();
	va_end(arguments);
	return -EPERM;
}

static int refuse_untraceable(struct attachment *attachment, int error)
{
	if (error == -ESRCH || error == -ENOENT)
		return proc_process_has_ended(attachment->pid) ? -ESRCH : -EAGAIN;
	if (error == -ETIMEDOUT)
		return refuse(attachment, "each of its threads is in a wait that memtrack cannot "
					  "interrupt without changing it; try again later");
	if (error == -EBUSY)
		return refuse(attachment, "another program traces it; end that one first");
	return refuse(attachment,
		      "memtrack may not trace it (%s); run memtrack with sudo, and in a container "
		      "allow SYS_PTRACE",
		      strerror(-error));
}

static int check_status(struct attachment *attachment)
{
	AUTO_FREE char *status = proc_read(attachment->pid, "status", NULL);
	const char *features = status ? strstr(status, "\nx86_Thread_features:\tshstk") : NULL;

	if (!status || proc_process_has_ended(attachment->pid))
		return -ESRCH;
	if (proc_field(status, "TracerPid", 10))
		return refuse(
			attachment,
			"it is already traced by process %lu; a process can have one tracer, so "
			"end that one first",
			proc_field(status, "TracerPid", 10));
	if (proc_state(status) == 'T')
		return refuse(attachment, "it is stopped; continue it first (kill -CONT %d)",
			      attachment->pid);
	if (proc_state(status) == 'Z' || features)
		return refuse(attachment, "%s; use sudo and --engine bpf",
			      features ? "it has a shadow stack" : "its first thread has ended");
	return 0;
}

bool attach_is_likely(pid_t pid)
{
	struct attachment attachment = {.pid = pid};
	int error = check_status(&attachment);

	free(attachment.refusal);
	return !error;
}

static int read_installed(struct attachment *attachment)
{
	installed_close(&attachment->installed);

	int error = installed_open(&attachment->installed, attachment->pid);

	if (error)
		return refuse_untraceable(attachment, error);
	installed_read(&attachment->installed, attachment->pid, image_hash(attachment->library));
	if (installed_is_in_use(&attachment->installed))
		return refuse(attachment, "another memtrack is recording it; end that one first");
	return 0;
}

// Returns -EAGAIN if it has none yet, as in the first moments of a program.
static int plan_hooks(struct attachment *attachment)
{
	bool has_allocator = false;

	space_refresh(attachment->space, attachment->pid);
	vec_for_each (mapping, &attachment->space->mappings)
		if (mapping->file)
			has_allocator |= planner_plan_of(attachment->collector, mapping->file)
						 ->has_allocator;
	if (has_allocator)
		return 0;
	if (!attachment->is_forced)
		return -EAGAIN;
	return refuse(attachment,
		      "no allocator was found, as in a Go, 32-bit, or stripped static program; "
		      "keep its symbols, or name its allocator with --allocator");
}

static int check_filters(struct attachment *attachment)
{
	const char *forbidden = NULL;
	int error = filters_check(attachment->pid, &forbidden);

	if (forbidden)
		return refuse(
			attachment,
			"its seccomp filter forbids %s, which the library needs; use sudo and "
			"--engine bpf",
			forbidden);
	if (error == -EACCES)
		return refuse(attachment,
			      "it has a seccomp filter that memtrack may not read, and that "
			      "might kill it; run memtrack with sudo, or use --engine bpf");
	return error ? refuse_untraceable(attachment, error) : 0;
}

static void answer_handshake(void *context, const uint64_t *call)
{
	struct attachment *attachment = context;

	if (call[1] != INJECTED_HANDSHAKE)
		return;

	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, attachment->pid, 0);
	AUTO_CLOSE int channel = (int)syscall(SYS_pidfd_getfd, pidfd, (int)call[2], 0);

	if (channel < 0) {
		refuse(attachment,
		       "memtrack may not take a socket from it (%m); in a container, allow "
		       "SYS_PTRACE");
		return;
	}
	if (!recording_has_begun(attachment->collector->recording))
		collector_begin(attachment->collector);
	client_add(attachment->collector, attachment->pid, 0, false, 0);
	greeter_answer(attachment->collector, channel);
}

static int ask_library(struct attachment *attachment, struct remote *remote,
		       enum injected_request request)
{
	return (int)remote_call(remote, attachment->installed.image.entry,
				(const uint64_t[]){request, attachment->is_forced, 0},
				answer_handshake, attachment);
}

// Calls pass through the hooks until all are in place, or a block could be freed unseen.
static int start_library(struct attachment *attachment, struct remote *remote)
{
	struct collector *collector = attachment->collector;
	int error = ask_library(attachment, remote, INJECTED_PREPARE);
	const struct client *client = error ? NULL : client_find(collector, attachment->pid);
	struct memory *memory = client ? client->memory : NULL;

	for (int plans = 1; memory && !error; plans++) {
		planner_write_blocks(collector, memory, &attachment->installed);
		memory_refresh(memory, attachment->pid);
		if (plans == MOST_PLANS || !planner_write_plan(collector, memory, attachment->pid))
			return ask_library(attachment, remote, INJECTED_BEGIN);
		error = ask_library(attachment, remote, INJECTED_MAP_BLOCKS);
	}
	return error;
}

static int borrow_thread(void *context, stopped_thread_list *threads)
{
	struct attachment *attachment = context;
	struct installed *installed = &attachment->installed;
	struct remote remote;
	uint64_t start_ns = monotonic_ns();
	// It may have started another program since it was looked at.
	int error = read_installed(attachment) ?: plan_hooks(attachment);

	if (!error && !installed->image.magic)
		error = image_load(attachment->library, threads->items, installed->memory,
				   &installed->image);
	if (error)
		return error;
	installed_restore_code(installed);
	error = remote_begin(&remote, threads->items, installed->memory, installed->image.stub)
			?: start_library(attachment, &remote);
	remote_end(&remote);
	log_debug("process %d was paused for %lu microseconds", attachment->pid,
		  (monotonic_ns() - start_ns) / 1000);
	return error;
}

static int try_attaching(struct attachment *attachment)
{
	int error = check_status(attachment) ?: read_installed(attachment) ?: plan_hooks(attachment)
			    ?: check_filters(attachment);
	pid_t tid = 0;

	if (error)
		return error;
	error = stop_any_thread(attachment->pid, borrow_thread, attachment, &tid);
	if (attachment->refusal || client_find(attachment->collector, attachment->pid))
		return error;
	// Another thread's exec ends this one, wherever it is.
	if (error && tid > 0 && proc_thread_has_ended(tid))
		error = -ESRCH;
	return error == -ESRCH || error == -ETIMEDOUT || error == -EBUSY || error == -EPERM
		       ? refuse_untraceable(attachment, error)
		       : error;
}

static void report_refusal(const struct attachment *attachment, int error, bool is_optional)
{
	AUTO_FREE char *text =
		attachment->refusal ? xasprintf("cannot attach to process %d: %s", attachment->pid,
						attachment->refusal)
		: error == -ESRCH
			? xasprintf("there is no process %d; check the id with ps", attachment->pid)
			: xasprintf("cannot start memtrack's library in process %d: %s; check its "
				    "limits, or use sudo and --engine bpf",
				    attachment->pid, strerror(-error));

	if (!is_optional)
		log_error("%s", text);
	else if (error != -ESRCH)
		log_warning("%s", text);
}

static struct elf_file *open_library(const struct collector *collector)
{
	return elf_file_open(open(collector->library_path, O_RDONLY | O_CLOEXEC));
}

enum target_result attach_process(void *engine, pid_t pid, bool is_optional)
{
	struct collector *collector = engine;

	// A child that was born since its parent was attached to may be saying hello.
	if (recording_has_begun(collector->recording))
		collector_run_round(collector);
	if (client_find(collector, pid))
		return TARGET_SKIPPED;

	struct attachment attachment = {collector, pid, open_library(collector),
					space_new(recording_files(collector->recording)),
					.installed.memory = -1};
	int error = attachment.library
			    ? try_attaching(&attachment)
			    : refuse(&attachment,
				     "memtrack's library cannot be read; install memtrack again");

	for (int attempt = 1; error == -EAGAIN && !attachment.refusal &&
			      !client_find(collector, pid) && attempt <= MOST_ATTEMPTS;
	     attempt++) {
		usleep(RETRY_MICROSECONDS);
		attachment.is_forced = attempt == MOST_ATTEMPTS;
		error = try_attaching(&attachment);
	}

	struct client *client = client_find(collector, pid);

	if (error)
		report_refusal(&attachment, error, is_optional);
	if (error && client)
		client_report_unseen(collector, client, "memtrack's library could not start in it");
	if (!error && client && client->memory) {
		planner_review(collector, client);
		recording_describe(collector->recording, pid, pid);
	}
	installed_close(&attachment.installed);
	space_release(attachment.space);
	elf_file_close(attachment.library);
	free(attachment.refusal);
	return !error                           ? TARGET_ATTACHED
	       : error == -ESRCH && is_optional ? TARGET_SKIPPED
						: TARGET_FAILED;
}

// The library and the trampolines stay, as a thread may be in them. They are used again next time.
void attach_undo(const struct client *client)
{
	struct installed installed;

	if (client->has_ended || !client->memory)
		return;

	int error = installed_open(&installed, client->pid);

	if (!error)
		installed_read(&installed, client->pid, 0);
	// Another recorder may have attached since this one told the process that it was done.
	if (!error && !installed_is_in_use(&installed))
		installed_restore_code(&installed);
	else if (error && error != -ESRCH && error != -ENOENT)
		log_warning(
			"cannot restore the code of process %d: %s; its calls now pass straight "
			"through memtrack's hooks",
			client->pid, strerror(-error));
	installed_close(&installed);
}
