#include "sources/preload/library/announce.h"

#include <string.h>
#include <sys/resource.h>

#include "sources/preload/library/delivery.h"
#include "sources/preload/library/rings.h"

static void send_announcement(struct ring *ring, const struct announcement *announcement)
{
	char *const *arguments = announcement->arguments;
	struct rusage usage = {0};
	size_t size = 0, count = 0;

	for (; arguments && arguments[count]; count++) {
		if (size + strlen(arguments[count]) >= MAX_EXEC_ARGUMENTS)
			break;
		size += strlen(arguments[count]) + 1;
	}

	struct message *message =
		message_begin(ring, announcement->kind, sizeof(*message) + roundup(size, 8));

	if (!message)
		return;
	SYSTEM(SYS_getrusage, RUSAGE_SELF, &usage);
	message->function = (uint16_t)size;
	message->address = announcement->value;
	message->size = (uint64_t)usage.ru_maxrss << 10;
	message->other = announcement->other;
	for (size_t i = 0, at = 0; i < count; at += strlen(arguments[i++]) + 1)
		memcpy((char *)message->payload + at, arguments[i], strlen(arguments[i]) + 1);
	message_send(ring, message);
	if (announcement->waits)
		ring_await_reading(ring);
}

enum verdict announce(struct announcement announcement)
{
	if (!session_resume())
		return VERDICT_NONE;

	struct thread *thread =
		SYSTEM(SYS_getpid) == session->own_pid ? current_thread() : thread_as_guest();

	if (!thread) {
		session_count_loss(LOSS_TOO_MANY_THREADS);
		return VERDICT_NONE;
	}

	struct lane lane = lane_take(thread);

	if (lane.ring)
		send_announcement(lane.ring, &announcement);

	enum verdict verdict = lane.ring ? TAKE(lane.ring->verdict, VERDICT_NONE) : VERDICT_NONE;

	lane_give_back(thread, lane);
	return verdict;
}
