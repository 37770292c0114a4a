#include "sources/preload/doorbell.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "sources/preload/collector.h"

#define HEARTBEAT_NS (50 * NS_PER_MS)

static int64_t cpu_ns(clockid_t clock)
{
	struct timespec time = {0};

	clock_gettime(clock, &time);
	return time.tv_sec * (int64_t)NS_PER_SECOND + time.tv_nsec;
}

void doorbell_beat(struct doorbell *doorbell)
{
	__atomic_store_n(&doorbell->control->beat_ns, monotonic_ns(), __ATOMIC_RELAXED);
	__atomic_fetch_add(&doorbell->control->rounds, 1, __ATOMIC_RELAXED);
}

// Reading a large file makes a round long, which must not pass for a stopped recorder.
static void beat_if_working(struct doorbell *doorbell, int64_t *worked_ns)
{
	int64_t now_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns(CLOCK_THREAD_CPUTIME_ID);

	if (now_ns - TAKE(*worked_ns, now_ns) > (int64_t)NS_PER_MS)
		doorbell_beat(doorbell);
}

static void *listen_for_rings(void *context)
{
	struct doorbell *doorbell = context;
	uint32_t *word = &doorbell->mailbox->doorbell;
	const struct timespec patience = {.tv_nsec = HEARTBEAT_NS};
	int64_t worked_ns = 0;

	while (!__atomic_load_n(&doorbell->is_closing, __ATOMIC_SEQ_CST))
		if (__atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST))
			eventfd_write(doorbell->event_fd, 1);
		else if (syscall(SYS_futex, word, FUTEX_WAIT, 0, &patience, NULL, 0))
			beat_if_working(doorbell, &worked_ns);
	return NULL;
}

bool doorbell_open(struct doorbell *doorbell)
{
	pthread_mutexattr_t attributes;

	*doorbell = (struct doorbell){.control_fd = shared_memory_new(sizeof(struct control)),
				      .mailbox_fd = shared_memory_new(sizeof(struct mailbox)),
				      .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
	if (doorbell->control_fd < 0 || doorbell->mailbox_fd < 0 || doorbell->event_fd < 0)
		return false;
	doorbell->control = shared_memory_map(doorbell->control_fd, sizeof(struct control),
					      F_SEAL_FUTURE_WRITE);
	doorbell->mailbox = shared_memory_map(doorbell->mailbox_fd, sizeof(struct mailbox), 0);
	if (!doorbell->control || !doorbell->mailbox)
		return false;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&doorbell->control->alive, &attributes);
	pthread_mutexattr_destroy(&attributes);
	pthread_mutex_lock(&doorbell->control->alive);
	errno = pthread_create(&doorbell->thread, NULL, listen_for_rings, doorbell);
	doorbell->is_listening = !errno;
	return doorbell->is_listening;
}

void doorbell_reset(struct doorbell *doorbell)
{
	eventfd_t ignored;

	eventfd_read(doorbell->event_fd, &ignored);
}

// The page stays mapped, since the kernel looks at the mutex when this thread ends.
void doorbell_close(struct doorbell *doorbell)
{
	if (doorbell->is_listening) {
		__atomic_store_n(&doorbell->control->closed, true, __ATOMIC_SEQ_CST);
		__atomic_store_n(&doorbell->is_closing, true, __ATOMIC_SEQ_CST);
		__atomic_store_n(&doorbell->mailbox->doorbell, 1, __ATOMIC_SEQ_CST);
		syscall(SYS_futex, &doorbell->mailbox->doorbell, FUTEX_WAKE, 1, NULL, NULL, 0);
		pthread_join(doorbell->thread, NULL);
	}
	cleanup_close(&doorbell->control_fd);
	cleanup_close(&doorbell->mailbox_fd);
	cleanup_close(&doorbell->event_fd);
}
