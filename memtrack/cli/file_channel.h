// Passes each new file of a rotated recording to a reader in another process, over a socket of
// the type SOCK_SEQPACKET. Neither call waits.
#pragma once

#include "util/base.h"

// 0 or a negative errno.
int file_channel_send(int channel, int fd);
// The next file's descriptor; or -EAGAIN, or -EPIPE once the recorder has gone.
int file_channel_receive(int channel);
