#include "sources/uprobes/tripwire.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

int tripwire_set(struct tripwire *tripwire, pid_t pid)
{
	if (pipe2(tripwire->ends, O_CLOEXEC))
		return -errno;
	for (int i = 0; i < 2; i++)
		if (fcntl(tripwire->ends[i], F_SETOWN, pid) ||
		    fcntl(tripwire->ends[i], F_SETSIG, SIGCONT) ||
		    fcntl(tripwire->ends[i], F_SETFL, O_ASYNC))
			return -errno;
	return 0;
}

void tripwire_clear(struct tripwire *tripwire)
{
	if (tripwire->ends[0] < 0)
		return;
	fcntl(tripwire->ends[0], F_SETFL, 0);
	fcntl(tripwire->ends[1], F_SETFL, 0);
	close(tripwire->ends[0]);
	close(tripwire->ends[1]);
	*tripwire = (struct tripwire){{-1, -1}};
}
