#include "sources/preload/library/transfer.h"

#include <sys/socket.h>
#include <sys/uio.h>

// One piece at a time, so that the program's own list need not be changed.
static long move_piece(const uint64_t *call, char *bytes, size_t size)
{
	long number = (long)call[0];

	if (number == SYS_write || number == SYS_writev)
		return SYSTEM(SYS_write, call[1], bytes, size);
	if (number == SYS_sendto || number == SYS_sendmsg)
		return SYSTEM(SYS_sendto, call[1], bytes, size, call[number == SYS_sendto ? 4 : 3]);
	return SYSTEM(SYS_recvfrom, call[1], bytes, size, call[number == SYS_recvfrom ? 4 : 3]);
}

long transfer_finish(const uint64_t *call, uint64_t done)
{
	struct iovec only = {(void *)call[2], call[3]};
	const struct iovec *pieces = &only;
	size_t count = 1;
	uint64_t skipped = done;

	if (call[0] == SYS_writev) {
		pieces = (const struct iovec *)call[2];
		count = call[3];
	} else if (call[0] == SYS_sendmsg || call[0] == SYS_recvmsg) {
		pieces = ((const struct msghdr *)call[2])->msg_iov;
		count = ((const struct msghdr *)call[2])->msg_iovlen;
	}
	for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
		if (skipped >= piece->iov_len) {
			skipped -= piece->iov_len;
			continue;
		}

		size_t rest = piece->iov_len - skipped;
		long moved = move_piece(call, (char *)piece->iov_base + skipped, rest);

		done += moved > 0 ? (uint64_t)moved : 0;
		if (moved != (long)rest)
			break;
		skipped = 0;
	}
	return (long)done;
}
