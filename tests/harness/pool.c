#include "harness/pool.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "harness/options.h"
#include "util/log.h"

// Shared with the worker that fills it.
struct slot {
	pid_t pid;
	size_t test;
	uint64_t start_ns;
	enum outcome outcome;
	char detail[16384];
};

static void __attribute__((noreturn)) give_up(const char *what)
{
	log_error("cannot %s: %s; lower --jobs", what, strerror(errno));
	exit(2);
}

static void start(struct slot *slot, const struct tests *tests, size_t test, test_action *action)
{
	*slot = (struct slot){.test = test,
			      .start_ns = monotonic_ns(),
			      .outcome = OUTCOME_BROKEN,
			      .detail = "the harness ended before the test did"};
	fflush(NULL);
	pid_t pid = fork();
	if (pid < 0)
		give_up("start a worker");
	if (pid) {
		slot->pid = pid;
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	struct result result = action(&tests->items[test]);
	snprintf(slot->detail, sizeof(slot->detail), "%s", result.detail ?: "");
	slot->outcome = result.outcome;
	_exit(0);
}

struct result *pool_run(const struct tests *tests, test_action *action)
{
	struct result *results = forever(xcalloc(tests->count, sizeof(*results)));
	size_t jobs = MIN(options.jobs, tests->count), next = 0;
	struct slot *slots = mmap(NULL, (jobs + 1) * sizeof(*slots), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (slots == MAP_FAILED)
		give_up("share memory with the workers");
	for (; next < jobs; next++)
		start(&slots[next], tests, next, action);
	for (size_t done = 0; done < tests->count;) {
		pid_t pid = wait(NULL);

		if (pid < 0)
			give_up("wait for a worker");
		for (struct slot *slot = slots; slot < slots + jobs; slot++) {
			if (slot->pid != pid)
				continue;
			double seconds = (double)(monotonic_ns() - slot->start_ns) / NS_PER_SECOND;
			struct result *result = &results[slot->test];

			*result = (struct result){slot->outcome, text("%s", slot->detail), seconds};
			if (!options.compile || result->outcome != OUTCOME_PASS)
				result_print(&tests->items[slot->test], result);
			done++;
			slot->pid = 0;
			if (next < tests->count)
				start(slot, tests, next++, action);
		}
	}
	munmap(slots, (jobs + 1) * sizeof(*slots));
	return results;
}
