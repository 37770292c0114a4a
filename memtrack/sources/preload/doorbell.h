// The recording's control page, and the way in which a waiting thread wakes the recorder. A traced
// process keeps no descriptor, so it rings a futex, which a thread here turns into an eventfd.
#pragma once

#include "sources/preload/protocol.h"

struct doorbell {
	struct control *control;
	struct mailbox *mailbox;
	int control_fd, mailbox_fd, event_fd;
	pthread_t thread;
	bool is_listening, is_closing;
};

// False, with errno set, on failure. The calling thread's death marks the recorder as dead.
bool doorbell_open(struct doorbell *doorbell);
// Call this before reading the rings.
void doorbell_reset(struct doorbell *doorbell);
// Tells the processes that the recorder is at work, so that they go on waiting for it.
void doorbell_beat(struct doorbell *doorbell);
// Tells the processes that nothing more is recorded.
void doorbell_close(struct doorbell *doorbell);
