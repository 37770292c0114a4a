#include "sources/preload/inject/filters.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "process/stop.h"
#include "sources/preload/inject/seccomp.h"

#define CALL(name, ...)                                                                            \
	{                                                                                          \
		#name,                                                                             \
		{                                                                                  \
			SYS_##name, __VA_ARGS__                                                    \
		}                                                                                  \
	}

// What the library asks of the kernel, with the arguments that filters tend to look at.
const struct named_call library_calls[] = {
	CALL(mmap, 0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS),
	CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS),
	CALL(mmap, 0, 4096, PROT_NONE, MAP_SHARED),
	CALL(mprotect, 0, 4096, PROT_READ | PROT_WRITE),
	CALL(mremap, 0, 0, 4096, MREMAP_MAYMOVE),
	CALL(mremap, 0, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED),
	CALL(madvise, 0, 4096, MADV_WIPEONFORK),
	CALL(madvise, 0, 4096, MADV_DONTFORK),
	CALL(madvise, 0, 4096, MADV_DONTDUMP),
	CALL(madvise, 0, 4096, MADV_NOHUGEPAGE),
	CALL(madvise, 0, 4096, MADV_DONTNEED),
	CALL(newfstatat, 0),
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
	CALL(sigaltstack, 0),
	CALL(fgetxattr, 0),
	CALL(getresuid, 0),
	CALL(getresgid, 0),
	CALL(getppid, 0),
	CALL(getsockopt, 0, SOL_SOCKET, SO_PEERCRED),
	CALL(rt_sigaction, 0),
	CALL(rt_tgsigqueueinfo, 0),
	CALL(kill, 0),
	CALL(sched_yield, 0),
	CALL(mincore, 0), // only for clearing blocks
};
size_t library_call_count = ARRAY_SIZE(library_calls) - 1;

void library_calls_include_clearing(void)
{
	library_call_count = ARRAY_SIZE(library_calls);
}

static int check_stopped(void *context, stopped_thread_list *threads)
{
	const char **forbidden = context;
	size_t index = 0;
	int error = seccomp_check(threads->items[0].tid, library_calls, library_call_count, &index);

	if (error == -EPERM)
		*forbidden = library_calls[index].name;
	return error;
}

// Each thread may have filters of its own. But those that the process was started with are the same
// in all, so they are read once, from the thread that minds a stop least.
int filters_check(pid_t pid, const char **forbidden)
{
	const uint64_t inherited =
		proc_status_field((pid_t)proc_status_field(pid, "PPid"), "Seccomp_filters");
	bool has_inherited = false;
	tid_list tids = {0};
	int error = 0;

	proc_threads(pid, &tids);
	for (size_t i = 0; i < tids.count && (!error || error == -ESRCH); i++) {
		AUTO_FREE char *status = proc_read(tids.items[i], "status", NULL);

		if (inherited && proc_field(status, "Seccomp_filters", 10) == inherited)
			has_inherited = true;
		else if (proc_field(status, "Seccomp", 10))
			error = stop_one_thread(tids.items[i], check_stopped, forbidden);
	}
	vec_free(&tids);
	error = error == -ESRCH ? 0 : error;
	return error || !has_inherited
		       ? error
		       : stop_any_thread(pid, check_stopped, forbidden, &(pid_t){0});
}

bool filters_has_dispatch(pid_t tid)
{
	enum {
		GET_DISPATCH = 0x4211 // newer than some hosts' headers
	};
	struct {
		uint64_t mode, selector, offset, length;
	} dispatch = {0};

	return !syscall(SYS_ptrace, GET_DISPATCH, tid, sizeof(dispatch), &dispatch) &&
	       dispatch.mode;
}
