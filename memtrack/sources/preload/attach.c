// Everything slow is done while the process runs. Then its threads are stopped, one of them is
// borrowed to start the library, the functions are patched, and all are let go.
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "sources/preload/collector.h"
#include "sources/preload/inject/seccomp.h"
#include "sources/preload/installed.h"
#include "util/log.h"

enum {
	// A thread may still be inside the library from an earlier recording.
	MOST_ATTEMPTS = 50,
	RETRY_MICROSECONDS = 2000,
	FEWEST_THREAD_BITS = 13,
	THREAD_HEADROOM = 8,
};

#define CALL(name, ...)                                                                            \
	{                                                                                          \
		#name,                                                                             \
		{                                                                                  \
			SYS_##name, __VA_ARGS__                                                    \
		}                                                                                  \
	}

// What the library asks of the kernel, with the arguments that filters tend to look at.
static const struct named_call library_calls[] = {
	CALL(mmap, 0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS),
	CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS),
	CALL(mmap, 0, 4096, PROT_NONE, MAP_SHARED),
	CALL(mprotect, 0, 4096, PROT_READ | PROT_WRITE),
	CALL(mremap, 0, 0, 4096, MREMAP_MAYMOVE),
	CALL(madvise, 0, 4096, MADV_WIPEONFORK),
	CALL(madvise, 0, 4096, MADV_DONTFORK),
	CALL(madvise, 0, 4096, MADV_DONTDUMP),
	CALL(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC),
	CALL(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC),
	CALL(openat, (uint64_t)AT_FDCWD, 0, O_RDWR | O_CLOEXEC),
	CALL(futex, 0, FUTEX_WAIT),
	CALL(futex, 0, FUTEX_WAKE),
	CALL(rt_sigprocmask, (uint64_t)-1),
	CALL(clock_gettime, CLOCK_MONOTONIC),
	CALL(munmap, 0),
	CALL(munlock, 0),
	CALL(connect, 0),
	CALL(sendto, 0),
	CALL(recvmsg, 0),
	CALL(ppoll, 0),
	CALL(close, 0),
	CALL(pread64, 0),
	CALL(pwrite64, 0),
	CALL(faccessat, 0),
	CALL(getpid, 0),
	CALL(gettid, 0),
	CALL(tgkill, 0),
	CALL(prlimit64, 0),
	CALL(getrusage, 0),
	CALL(mincore, 0),
	CALL(sigaltstack, 0),
};

struct attachment {
	struct collector *collector;
	pid_t pid;
	struct elf_file *library;
	struct space *space;
	struct installed installed;
	struct stopped_process stopped;
	bool has_filter, is_patched;
	char *refusal; // the cause and the fix
};

static PRINTF_LIKE(2) int refuse(struct attachment *attachment, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&attachment->refusal, format, arguments) < 0)
		exit_out_of_memory();
	va_end(arguments);
	return -EPERM;
}

static int refuse_untraceable(struct attachment *attachment, int error)
{
	if (error == -ESRCH || error == -ENOENT)
		return -ESRCH;
	if (error == -ETIMEDOUT)
		return refuse(attachment, "one of its threads is in a wait that cannot be "
					  "interrupted; try again later");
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

static int check_program(struct attachment *attachment)
{
	bool has_allocator = false;

	attachment->space = space_new(recording_files(attachment->collector->recording));
	space_refresh(attachment->space, attachment->pid);
	vec_for_each (mapping, &attachment->space->mappings)
		if (mapping->file)
			has_allocator |= planner_plan_of(attachment->collector, mapping->file)
						 ->has_allocator;
	if (!has_allocator)
		return refuse(
			attachment,
			"no allocator was found, as in a Go, 32-bit, or stripped static program; "
			"keep its symbols, or name its allocator with --allocator");
	installed_read(&attachment->installed, attachment->pid, image_hash(attachment->library));
	if (installed_is_in_use(&attachment->installed))
		return refuse(attachment, "another memtrack is recording it; end that one first");
	return 0;
}

static int check_filter(struct attachment *attachment, pid_t tid)
{
	size_t forbidden = 0;
	int error = seccomp_check(tid, library_calls, ARRAY_SIZE(library_calls), &forbidden);

	if (error == -EPERM)
		return refuse(
			attachment,
			"its seccomp filter forbids %s, which the library needs; use sudo and "
			"--engine bpf",
			library_calls[forbidden].name);
	if (error)
		return refuse(attachment,
			      "it has a seccomp filter that memtrack may not read, and that "
			      "might kill it; run memtrack with sudo, or use --engine bpf");
	return 0;
}

// Each thread may have filters of its own.
static int check_filters(struct attachment *attachment)
{
	vec_for_each (thread, &attachment->stopped.threads) {
		int error = attachment->has_filter && proc_status_field(thread->tid, "Seccomp")
				    ? check_filter(attachment, thread->tid)
				    : 0;

		if (error)
			return error;
	}
	return 0;
}

static bool has_any_filter(pid_t pid)
{
	tid_list tids = {0};
	bool found = false;

	proc_threads(pid, &tids);
	vec_for_each (tid, &tids)
		found = found || proc_status_field(*tid, "Seccomp");
	vec_free(&tids);
	return found;
}

// This is done as early as can be, so that it holds even if memtrack is killed before it lets go.
static void finish_transfers(struct stopped_process *stopped, const struct installed *installed)
{
	vec_for_each (thread, &stopped->threads)
		if (thread->transferred && installed->image.magic)
			remote_finish_transfer(thread, installed->memory, installed->image.stub,
					       installed->image.entry, INJECTED_FINISH_TRANSFER);
}

// One that is waiting in a system call has the least to lose.
static struct stopped_thread *choose_thread(const struct stopped_process *stopped)
{
	vec_for_each (thread, &stopped->threads)
		if (thread->is_in_call)
			return thread;
	return stopped->threads.items;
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
	process_add(attachment->collector, attachment->pid, 0, false, 0);
	greeter_answer(attachment->collector, channel);
}

static int start_library(struct attachment *attachment, bool is_forced)
{
	struct installed *installed = &attachment->installed;
	struct stopped_thread *thread = choose_thread(&attachment->stopped);
	uint64_t thread_bits = FEWEST_THREAD_BITS;
	struct remote remote;
	int error = installed->image.magic ? 0
					   : image_load(attachment->library, thread,
							installed->memory, &installed->image);

	if (error) {
		installed->image.magic = 0;
		return error;
	}
	finish_transfers(&attachment->stopped, installed);
	while (1ULL << thread_bits < attachment->stopped.threads.count * THREAD_HEADROOM)
		thread_bits++;
	error = remote_begin(&remote, thread, installed->memory, installed->image.stub)
			?: (int)remote_call(
				   &remote, installed->image.entry,
				   (const uint64_t[]){INJECTED_START, thread_bits, is_forced},
				   answer_handshake, attachment);
	remote_end(&remote);
	return error;
}

static void patch_block(void *context, uint64_t address)
{
	struct attachment *attachment = context;

	attachment->is_patched &=
		installed_patch_code(&attachment->installed, address, &attachment->stopped);
}

static int stop_and_patch(struct attachment *attachment, bool is_forced)
{
	struct collector *collector = attachment->collector;
	uint64_t start_ns = monotonic_ns();
	int error = stop_process(&attachment->stopped, attachment->pid);

	if (error)
		return refuse_untraceable(attachment, error);
	finish_transfers(&attachment->stopped, &attachment->installed);
	// It may have started another program since it was looked at.
	space_refresh(attachment->space, attachment->pid);
	attachment->installed.image.magic = 0;
	installed_read(&attachment->installed, attachment->pid, image_hash(attachment->library));
	error = check_filters(attachment);
	if (!error && installed_is_in_use(&attachment->installed))
		error = -EBUSY;
	if (!error) {
		installed_restore_code(&attachment->installed, &attachment->stopped);
		error = start_library(attachment, is_forced);
	}

	const struct process *process = error ? NULL : process_find(collector, attachment->pid);

	attachment->is_patched = true;
	if (process && process->memory)
		planner_each_block(collector, process->memory, patch_block, attachment);
	stop_release(&attachment->stopped);
	log_debug("process %d was paused for %lu microseconds", attachment->pid,
		  (monotonic_ns() - start_ns) / 1000);
	return error;
}

static int prepare(struct attachment *attachment)
{
	int error = check_status(attachment);

	if (error)
		return error;
	error = installed_open(&attachment->installed, attachment->pid);
	if (error)
		return refuse_untraceable(attachment, error);
	if (!attachment->library)
		return refuse(attachment,
			      "memtrack's library cannot be read; install memtrack again");
	attachment->has_filter = has_any_filter(attachment->pid);
	return check_program(attachment);
}

static void report_refusal(const struct attachment *attachment, int error, bool is_optional)
{
	AUTO_FREE char *text =
		attachment->refusal ? xasprintf("cannot attach to process %d: %s", attachment->pid,
						attachment->refusal)
		: error == -ESRCH
			? xasprintf("there is no process %d; check the id with ps", attachment->pid)
			: xasprintf("cannot start memtrack's library in process %d: %s; check its "
				    "limits, "
				    "or use sudo and --engine bpf",
				    attachment->pid, strerror(-error));

	if (!is_optional)
		log_error("%s", text);
	else if (error != -ESRCH)
		log_warning("%s", text);
}

enum target_result attach_process(void *engine, pid_t pid, bool is_optional)
{
	struct collector *collector = engine;

	// A child that was born since its parent was attached to may be saying hello.
	if (recording_has_begun(collector->recording))
		collector_run_round(collector);
	if (process_find(collector, pid))
		return TARGET_SKIPPED;

	struct attachment attachment = {
		collector, pid, elf_file_open(open(collector->library_path, O_RDONLY | O_CLOEXEC)),
		.installed.memory = -1};
	int error = prepare(&attachment) ?: stop_and_patch(&attachment, false);

	for (int attempt = 1; error == -EAGAIN && !attachment.refusal &&
			      !process_find(collector, pid) && attempt <= MOST_ATTEMPTS;
	     attempt++) {
		usleep(RETRY_MICROSECONDS);
		error = stop_and_patch(&attachment, attempt == MOST_ATTEMPTS);
	}

	struct process *process = process_find(collector, pid);

	if (error)
		report_refusal(&attachment, error, is_optional);
	if (error && process)
		process_report_unseen(collector, process,
				      "memtrack's library could not start in it");
	if (!error && process && process->memory) {
		if (!attachment.is_patched && !process->memory->shortfall)
			process->memory->shortfall =
				xstrdup("some of its calls are not recorded: a debugger or another "
					"tool has "
					"changed its code; record it with sudo and --engine bpf");
		planner_review(collector, process);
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
void attach_undo(struct collector *collector, const struct process *process)
{
	if (process->has_ended || !process->memory)
		return;

	struct elf_file *library =
		elf_file_open(open(collector->library_path, O_RDONLY | O_CLOEXEC));
	struct installed installed;
	struct stopped_process stopped;
	uint64_t library_hash = library ? image_hash(library) : 0;
	int error = installed_open(&installed, process->pid);

	if (!error) {
		installed_read(&installed, process->pid, library_hash);
		error = stop_process(&stopped, process->pid);
	}
	if (!error) {
		finish_transfers(&stopped, &installed);
		installed_read(&installed, process->pid, library_hash);
		// Another recorder may have attached since this one told the process that it was
		// done.
		if (!installed_is_in_use(&installed))
			installed_restore_code(&installed, &stopped);
		stop_release(&stopped);
	} else if (error != -ESRCH && error != -ENOENT) {
		log_warning(
			"cannot restore the code of process %d: %s; its calls now pass straight "
			"through memtrack's hooks",
			process->pid, strerror(-error));
	}
	installed_close(&installed);
	elf_file_close(library);
}
