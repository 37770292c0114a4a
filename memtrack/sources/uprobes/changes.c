#include "sources/uprobes/changes.h"

#include <sys/wait.h>

enum {
	MANY_TRACEES = 256,
	REST_FOR_EACH_TRACEE_NS = 1000, // some twenty times what it adds to a search
};

void changes_expect(struct changes *changes, pid_t creator, pid_t child)
{
	changes->likely[0] = child;
	changes->likely[1] = creator;
}

static bool peek(idtype_t kind, pid_t tid, siginfo_t *info)
{
	*info = (siginfo_t){0};
	return !waitid(kind, (id_t)tid, info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) &&
	       info->si_pid;
}

bool changes_peek(struct changes *changes, size_t tracee_count, siginfo_t *info)
{
	bool has_many = tracee_count >= MANY_TRACEES;

	changes->was_put_off =
		has_many && changes->may_put_off && monotonic_ns() < changes->next_search_ns;
	if (changes->was_put_off) {
		for (size_t i = 0; i < ARRAY_SIZE(changes->likely); i++)
			if (changes->likely[i] && peek(P_PID, changes->likely[i], info))
				return true;
		return false;
	}
	if (peek(P_ALL, 0, info))
		return true;
	if (has_many)
		changes->next_search_ns = monotonic_ns() + tracee_count * REST_FOR_EACH_TRACEE_NS;
	return false;
}

uint64_t changes_due_in_ns(const struct changes *changes)
{
	uint64_t now_ns = monotonic_ns();

	return changes->was_put_off ? MAX(changes->next_search_ns, now_ns) - now_ns : UINT64_MAX;
}
