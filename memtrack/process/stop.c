#include "process/stop.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "util/map.h"

// A thread in an uninterruptible wait may not stop for a long time, and the others would be held.
#define STOP_PATIENCE_NS (5 * NS_PER_SECOND)
#define EAGER_WAIT_NS (NS_PER_MS / 5)

static bool is_fault(int signal)
{
	return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGSYS;
}

// A signal's stop is only looked at, not collected: if memtrack dies before passing the signal on,
// the kernel then still delivers it.
int stop_await(pid_t tid, int request, int *status)
{
	for (uint64_t start_ns = monotonic_ns(); monotonic_ns() - start_ns < STOP_PATIENCE_NS;) {
		siginfo_t info = {0};

		if (waitid(P_PID, (id_t)tid, &info,
			   WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL))
			return -errno;
		if (!info.si_pid) {
			if (monotonic_ns() - start_ns < EAGER_WAIT_NS)
				sched_yield();
			else
				usleep(50);
			continue;
		}
		if (info.si_code != CLD_TRAPPED) {
			waitpid(tid, NULL, WNOHANG | __WALL);
			return -ESRCH;
		}
		*status = W_STOPCODE(info.si_status);
		if (info.si_status >= _NSIG ||
		    (request == PTRACE_SYSCALL && is_fault(info.si_status)))
			return 0;
		// Any stop uses up an interruption that was asked for.
		if (request == PTRACE_CONT)
			ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
		ptrace(request, tid, NULL, (long)info.si_status);
	}
	return -ETIMEDOUT;
}

#ifdef __aarch64__
// Once a call has returned, its first argument is gone from the registers.
static void note_sleep(struct stopped_thread *thread)
{
	AUTO_FREE char *text = proc_read(thread->tid, "syscall", NULL);
	char *rest = text;

	if (!text || *text < '0' || *text > '9')
		return;
	for (int word = 0; word < CALL_WORDS; word++)
		thread->call[word] = strtoull(rest, &rest, 0);
	strtoull(rest, &rest, 0); // the stack pointer
	thread->sleeping_pc = strtoull(rest, NULL, 0);
}

// The kernel has already moved a thread back to a call that it is going to make again.
static void find_call(struct stopped_thread *thread)
{
	uint64_t behind = thread->sleeping_pc - thread->registers.pc;

	thread->is_in_call = thread->sleeping_pc && (!behind || behind == SYSTEM_CALL_SIZE);
	for (int word = 0; word < CALL_WORDS; word++)
		thread->is_in_call &= word == 1 || *register_of_call(&thread->registers, word) ==
							   thread->call[word];
}

static bool has_returned(const struct stopped_thread *thread)
{
	return thread->registers.pc == thread->sleeping_pc;
}

static void make_call_again(struct stopped_thread *thread)
{
	thread->registers.pc -= SYSTEM_CALL_SIZE;
	thread->registers.regs[0] = thread->call[1];
}
#else
static void note_sleep(MAYBE_UNUSED struct stopped_thread *thread)
{
}

static void find_call(struct stopped_thread *thread)
{
	thread->is_in_call = (int64_t)thread->registers.orig_rax >= 0;
	for (int word = 1; word < CALL_WORDS; word++)
		thread->call[word] = *register_of_call(&thread->registers, word);
	thread->call[0] = thread->registers.orig_rax;
}

static bool has_returned(MAYBE_UNUSED const struct stopped_thread *thread)
{
	return true;
}

// If a signal's handler is about to run as well, the call still fails with EINTR.
static void make_call_again(struct stopped_thread *thread)
{
	thread->registers.rax = (uint64_t)RESTART_UNLESS_HANDLED;
}
#endif

// Whether the call would go on until all of its bytes have moved.
static bool moves_everything(const uint64_t *call)
{
	uint64_t flags = call[call[0] == SYS_sendto || call[0] == SYS_recvfrom ? 4 : 3];

	if (call[0] == SYS_sendto || call[0] == SYS_sendmsg)
		return !(flags & MSG_DONTWAIT);
	if (call[0] == SYS_recvfrom || call[0] == SYS_recvmsg)
		return (flags & (MSG_WAITALL | MSG_DONTWAIT | MSG_PEEK)) == MSG_WAITALL;
	return call[0] == SYS_write || call[0] == SYS_writev;
}

// A thread that is stopped in a restartable sequence must go on at its abort address. The kernel
// would see to that, unless the thread is first made to run elsewhere.
static void abort_restartable_sequence(struct stopped_thread *thread)
{
	enum {
		GET_RSEQ_CONFIGURATION = 0x420f
	};
	struct {
		uint64_t area, sizes, flags;
	} configuration = {0};
	struct {
		uint64_t header, start, size, abort;
	} sequence;
	uint64_t address = 0;

	if (ptrace((int)GET_RSEQ_CONFIGURATION, thread->tid, sizeof(configuration),
		   &configuration) > 0 &&
	    configuration.area &&
	    proc_read_memory(thread->tid, configuration.area + 8, &address, sizeof(address)) &&
	    address &&
	    proc_read_memory(thread->tid, address, &sequence, sizeof(sequence)) ==
		    sizeof(sequence) &&
	    REGISTER_PC(&thread->registers) - sequence.start < sequence.size) {
		REGISTER_PC(&thread->registers) = sequence.abort;
		registers_set(thread->tid, &thread->registers);
	}
}

// epoll_wait and some others fail with EINTR after any stop. Only close has done its work by then.
static void settle(struct stopped_thread *thread)
{
	int64_t result = (int64_t)REGISTER_RESULT(&thread->registers);

	find_call(thread);
	if (!thread->is_in_call) {
		abort_restartable_sequence(thread);
	} else if (has_returned(thread) && result == -EINTR && thread->call[0] != SYS_close) {
		make_call_again(thread);
		registers_set(thread->tid, &thread->registers);
	} else if (has_returned(thread) && result > 0 && moves_everything(thread->call)) {
		thread->transferred = (uint64_t)result;
	}
}

// All are seized before any is stopped, so that a refusal disturbs none.
static int seize_new_threads(struct stopped_process *process, struct map *seen)
{
	tid_list tids = {0};
	int error = 0;

	proc_threads(process->pid, &tids);
	vec_for_each (tid, &tids) {
		if (map_slot(seen, (uint64_t)*tid)->value++)
			continue;
		if (!ptrace(PTRACE_SEIZE, *tid, NULL, (long)PTRACE_O_TRACESYSGOOD))
			vec_push(&process->threads, {*tid});
		else if (!proc_thread_has_ended(*tid))
			error = -EPERM;
	}
	vec_free(&tids);
	return error;
}

static int stop_threads_from(struct stopped_process *process, size_t first)
{
	struct stopped_thread *threads = process->threads.items;
	int error = 0, status = 0;

	for (size_t i = first; i < process->threads.count; i++) {
		note_sleep(&threads[i]);
		ptrace(PTRACE_INTERRUPT, threads[i].tid, NULL, NULL);
	}
	for (size_t i = process->threads.count; i-- > first;) {
		int result = stop_await(threads[i].tid, PTRACE_CONT, &status);

		if (result == -ETIMEDOUT)
			error = result;
		if (!result && tracee_registers(threads[i].tid, &threads[i].registers)) {
			process->is_job_stopped |= WSTOPSIG(status) != SIGTRAP;
			if (WSTOPSIG(status) == SIGTRAP)
				settle(&threads[i]);
		} else {
			ptrace(PTRACE_DETACH, threads[i].tid, NULL, NULL);
			vec_swap_remove(&process->threads, &threads[i]);
		}
	}
	return error;
}

// A thread that is born meanwhile is found in the next round.
int stop_process(struct stopped_process *process, pid_t pid)
{
	struct map seen = {0};
	int error = 0;

	*process = (struct stopped_process){pid};
	for (size_t known = SIZE_MAX; !error && known != seen.count;) {
		size_t first = process->threads.count;

		known = seen.count;
		error = seize_new_threads(process, &seen);
		error = stop_threads_from(process, first) ?: error;
	}
	map_free(&seen);
	error = error ?: process->threads.count ? 0 : -ESRCH;
	if (error)
		stop_release(process);
	return error;
}

void stop_release(struct stopped_process *process)
{
	vec_for_each (thread, &process->threads)
		ptrace(PTRACE_DETACH, thread->tid, NULL, NULL);
	vec_free(&process->threads);
}
