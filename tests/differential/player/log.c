// The log is a shared mapping, so it needs no descriptor and survives any death of the writer.
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "player.h"

struct entry {
	uint32_t seed, pid, tid, kind, site, route, limited, unused;
	uint64_t address, old_address, size;
};

static struct {
	_Atomic uint64_t count;
	struct entry entries[];
} *shared;
static size_t capacity;

void log_open(void)
{
	int fd = open(log_path, O_RDWR);
	struct stat file;

	check(fd >= 0 && fstat(fd, &file) == 0 && file.st_size > 4096);
	shared = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	check(shared != MAP_FAILED && close(fd) == 0);
	capacity = file.st_size / sizeof(struct entry) - 1;
}

void log_call(const struct actor *actor, struct call call)
{
	if (!shared)
		return;

	uint64_t index = atomic_fetch_add(&shared->count, 1);

	check(index < capacity);
	shared->entries[index] = (struct entry){
		actor->seed,    getpid(), gettid(),     call.kind,        call.site, call.route,
		actor->limited, 0,        call.address, call.old_address, call.size};
}

void log_print_summary(uint32_t seed, int status)
{
	uint64_t calls = 0, bytes = 0;

	for (uint64_t i = 0; i < shared->count; i++) {
		if (shared->entries[i].seed == seed) {
			calls++;
			bytes += shared->entries[i].size;
		}
	}
	printf("seed %" PRIu32 ": %" PRIu64 " calls, %" PRIu64 " bytes, wait status %d\n", seed,
	       calls, bytes, status);
	check(fflush(stdout) == 0);
}
