// Stops threads of a process that nobody traces, for the length of one call, and lets them go on as
// if nothing had happened.
//
// The tracer is a thread made for the purpose. When it ends, or memtrack dies, the kernel lets
// every thread go, with any signal that it was about to get, and the process's parent misses no
// status.
#pragma once

#include "process/interruption.h"
#include "process/registers.h"
#include "process/sleep.h"

struct stopped_thread {
	pid_t tid;
	registers registers; // with which it is going to go on
	struct sleep sleep;  // what it was doing just before
	struct time_limit limit;
};

typedef VEC(struct stopped_thread) stopped_thread_list;
// It runs on the tracer's thread, while the caller waits. Its result is the caller's.
typedef int stop_work(void *context, stopped_thread_list *threads);

// These return -ESRCH if the threads have ended, -EPERM if memtrack may not trace them, -EBUSY if
// another program does, and -ETIMEDOUT if one would not stop. `work` has then not run.
int stop_all_threads(pid_t pid, stop_work *work, void *context);
int stop_one_thread(pid_t tid, stop_work *work, void *context);
// This takes the thread to which a stop matters least. While a stop would change a call of each, or
// not take effect, it waits a while, and then returns -ETIMEDOUT.
int stop_any_thread(pid_t pid, stop_work *work, void *context, pid_t *chosen);

// Moves a tracee on from its exec event to a stop before its first instruction, and fills `thread`
// in. Returns 0 or a negative errno.
int stop_after_exec(struct stopped_thread *thread);
void stop_set_thread_pointer(struct stopped_thread *thread, uint64_t pointer);

// Waits for a tracee's next stop, and gives its wait status. A signal on its way is passed on, and
// the thread continued with `request`. Returns 0 or a negative errno.
int stop_await(pid_t tid, int request, int *status);
