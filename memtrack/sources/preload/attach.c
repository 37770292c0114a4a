// Everything slow is done, and nearly every refusal decided, while the process runs. Then one
// thread is borrowed to start the library. The others are not stopped, or even woken.
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "sources/preload/borrower.h"
#include "sources/preload/collector.h"
#include "sources/preload/installed.h"
#include "sources/preload/program.h"
#include "util/log.h"

enum {
	// A thread may still be inside the library from an earlier recording, or borrowed by the
	// helper of a recorder that was just killed. It may also end or start another program just
	// as it is chosen.
	MOST_ATTEMPTS = 50,
	RETRY_MICROSECONDS = 2000,
	MOST_LOOKS = 1000,
	MOST_PLANS = 8, // libraries may be loaded meanwhile
};

struct attachment {
	struct collector *collector;
	pid_t pid;
	struct elf_file *library;
	struct space *space;
	struct installed installed;
	bool is_forced, has_fallback;
	bool suits_probes; // the refusal, if any, would not stop the tracer
	int plans;
	struct block_queue *queue; // while a helper borrows a thread
	char *refusal;             // the cause and the fix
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
	if (error == -EBUSY && !attachment->is_forced)
		return -EAGAIN;
	if (error == -EBUSY)
		return refuse(attachment, "another program traces it; end that one first");
	return refuse(attachment,
		      "memtrack may not trace it (%s); run memtrack with sudo, and in a container "
		      "allow SYS_PTRACE",
		      strerror(-error));
}

// The helper of a recorder that has just been killed may still be giving a thread back.
static char *read_settled_status(pid_t pid)
{
	for (int looks = 1;; looks++) {
		AUTO_FREE char *status = proc_read(pid, "status", NULL);
		pid_t tracer = (pid_t)proc_field(status, "TracerPid", 10);

		if (!tracer || looks == MOST_LOOKS || !helper_may_be(tracer))
			return TAKE_PTR(status);
		usleep(RETRY_MICROSECONDS);
	}
}

static int check_status(struct attachment *attachment)
{
	AUTO_FREE char *status = read_settled_status(attachment->pid);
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

static int read_installed(struct attachment *attachment)
{
	installed_close(&attachment->installed);

	int error = installed_open(&attachment->installed, attachment->pid);

	if (error)
		return refuse_untraceable(attachment, error);
	installed_read(&attachment->installed, attachment->pid, image_hash(attachment->library));
	attachment->suits_probes = !installed_is_in_use(&attachment->installed);
	if (!attachment->suits_probes)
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

static int answer_hello(struct attachment *attachment, const struct helper *helper, int fd)
{
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, attachment->pid, 0);
	AUTO_CLOSE int channel = (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);
	int error = channel < 0 ? errno : 0;

	// Once the thread has gone on, that number may be a file of the program's.
	if (helper && !helper_still_waits(helper))
		return -ECANCELED;
	if (error)
		return refuse(attachment,
			      "memtrack may not take a socket from it (%s); in a container, allow "
			      "SYS_PTRACE",
			      strerror(error));
	if (!recording_has_begun(attachment->collector->recording))
		collector_begin(attachment->collector);
	if (!client_find(attachment->collector, attachment->pid))
		client_add(attachment->collector, attachment->pid, 0, false, 0);
	greeter_answer(attachment->collector, channel);
	return 0;
}

// Calls pass through the hooks until all are in place, or a block could be freed unseen.
static int write_hooks(struct attachment *attachment)
{
	struct collector *collector = attachment->collector;
	const struct client *client = client_find(collector, attachment->pid);
	struct memory *memory = client ? client->memory : NULL;

	if (!memory)
		return -ENOMEM;
	attachment->installed.queue = attachment->queue;
	planner_write_blocks(collector, memory, &attachment->installed);
	memory_refresh(memory, attachment->pid);
	return ++attachment->plans < MOST_PLANS &&
			       planner_write_plan(collector, memory, attachment->pid)
		       ? INJECTED_MAP_BLOCKS
		       : INJECTED_BEGIN;
}

static int answer_borrower(void *context, const struct helper *helper,
			   struct helper_question question)
{
	struct attachment *attachment = context;

	// It may have started another program since it was looked at.
	if (question.kind == BORROWER_MAY_START)
		return read_installed(attachment) ?: plan_hooks(attachment);
	return question.kind == BORROWER_SAYS_HELLO
		       ? answer_hello(attachment, helper, question.value)
		       : write_hooks(attachment);
}

static bool has_begun(const struct attachment *attachment)
{
	return client_find(attachment->collector, attachment->pid) &&
	       !process_find(attachment->collector->recording, attachment->pid)->lacks_library;
}

static int judge_outcome(struct attachment *attachment, struct borrowing_outcome outcome)
{
	int error = outcome.error;

	if (outcome.has_dispatch)
		return refuse(attachment,
			      "it intercepts its own system calls, as Wine does; use sudo "
			      "and --engine bpf");
	if (outcome.forbidden)
		return refuse(
			attachment,
			"its seccomp filter forbids %s, which the library needs; use sudo and "
			"--engine bpf",
			outcome.forbidden);
	if (outcome.is_from_filters && error == -EACCES)
		return refuse(attachment,
			      "it has a seccomp filter that memtrack may not read, and that "
			      "might kill it; run memtrack with sudo, or use --engine bpf");
	if (attachment->refusal)
		return error;

	if (error == -ECANCELED && (has_begun(attachment) || attachment->is_forced))
		return refuse(attachment, "memtrack was stopped or stuck meanwhile; attach again");
	if (has_begun(attachment))
		return error;
	// Another thread's exec ends this one, wherever it is.
	if (error && outcome.tid > 0 && proc_thread_has_ended(outcome.tid))
		error = -ESRCH;
	if (error == -ESRCH || error == -ENOENT || error == -ETIMEDOUT || error == -EBUSY ||
	    error == -EPERM)
		return refuse_untraceable(attachment, error);
	return error == -ECANCELED ? -EAGAIN : error;
}

// Probes take none of it.
static int check_address_space(struct attachment *attachment)
{
	return attachment->has_fallback && program_has_little_address_space(attachment->pid)
		       ? refuse(attachment, "its ulimit -v is tight; use --engine bpf")
		       : 0;
}

static int try_attaching(struct attachment *attachment)
{
	int error = check_status(attachment) ?: read_installed(attachment) ?: check_address_space(attachment) ?: plan_hooks(attachment);

	if (error)
		return error;

	struct block_queue *queue = mmap(NULL, sizeof(*queue), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (queue == MAP_FAILED)
		return -errno;
	attachment->queue = queue;

	struct borrowing_outcome outcome = borrower_start_library(
		&(struct borrowing){attachment->pid, attachment->library, attachment->is_forced,
				    answer_borrower, attachment, queue});

	munmap(TAKE_PTR(attachment->queue), sizeof(*queue));
	log_debug("process %d was paused for %lu microseconds", attachment->pid,
		  outcome.pause_ns / 1000);
	return judge_outcome(attachment, outcome);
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

bool attach_refuses_at_once(pid_t pid)
{
	struct attachment attachment = {.pid = pid};
	int error = check_status(&attachment);

	if (error)
		report_refusal(&attachment, error, false);
	free(attachment.refusal);
	return error;
}

static struct elf_file *open_library(const struct collector *collector)
{
	return elf_file_open(open(collector->library_path, O_RDONLY | O_CLOEXEC));
}

static void close_attachment(struct attachment *attachment)
{
	installed_close(&attachment->installed);
	space_release(attachment->space);
	elf_file_close(attachment->library);
	free(attachment->refusal);
}

bool attach_at_exec(struct collector *collector, pid_t pid)
{
	struct attachment attachment = {collector, pid, open_library(collector),
					space_new(recording_files(collector->recording)),
					.installed.memory = -1};
	int error = attachment.library
			    ? borrower_start_library_at_exec(&(struct borrowing){
				      pid, attachment.library, false, answer_borrower, &attachment})
			    : -ENOENT;

	if (error)
		log_debug("cannot put the library into process %d: %s", pid,
			  attachment.refusal ?: strerror(-error));
	close_attachment(&attachment);
	return !error;
}

enum target_result attach_process(void *engine, pid_t pid, bool is_optional, bool has_fallback)
{
	struct collector *collector = engine;

	// A child that was born since its parent was attached to may be saying hello.
	if (recording_has_begun(collector->recording))
		collector_run_round(collector);
	if (client_find(collector, pid) && !process_find(collector->recording, pid)->lacks_library)
		return TARGET_SKIPPED;

	struct attachment attachment = {collector,
					pid,
					open_library(collector),
					space_new(recording_files(collector->recording)),
					.installed.memory = -1,
					.has_fallback = has_fallback,
					.suits_probes = true};
	int error = attachment.library
			    ? try_attaching(&attachment)
			    : refuse(&attachment,
				     "memtrack's library cannot be read; install memtrack again");

	for (int attempt = 1; error == -EAGAIN && !attachment.refusal && !has_begun(&attachment) &&
			      attempt <= MOST_ATTEMPTS;
	     attempt++) {
		usleep(RETRY_MICROSECONDS);
		attachment.is_forced = attempt == MOST_ATTEMPTS;
		error = try_attaching(&attachment);
	}

	struct client *client = client_find(collector, pid);

	bool declines =
		error && error != -ESRCH && has_fallback && attachment.suits_probes && !client;

	if (declines && attachment.refusal)
		log_debug("process %d gets probes: %s", pid, attachment.refusal);
	if (error && !declines)
		report_refusal(&attachment, error, is_optional);
	if (error && client)
		client_report_unseen(collector, client, "memtrack's library could not start in it");
	if (!error && client && client->memory) {
		planner_review(collector, client, NULL);
		recording_describe(collector->recording, pid, pid);
	}
	close_attachment(&attachment);
	return !error                           ? TARGET_ATTACHED
	       : declines                       ? TARGET_DECLINED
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
