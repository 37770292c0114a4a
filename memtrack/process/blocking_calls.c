#include "process/blocking_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <termios.h>

#include "process/proc.h"
#include "process/registers.h"

// Newer than some hosts' headers.
enum {
	SYS_EPOLL_PWAIT2 = 441,
	URING_GETEVENTS = 1 << 0,
	URING_EXTENDED_ARGUMENT = 1 << 3,
	URING_ABSOLUTE_OR_REGISTERED = 3 << 5,
	URING_TIMEOUT_OFFSET = 16,
};

enum {
	MEMORY_DEVICES = 1, // the major number of /dev/zero and /dev/urandom
	NO_FLAGS = 0,
};

enum form {
	FORM_BUFFER,   // (fd, buffer, size)
	FORM_VECTOR,   // (fd, iovecs, count)
	FORM_MESSAGE,  // (fd, msghdr)
	FORM_MESSAGES, // (fd, mmsghdrs, count)
	FORM_SENDFILE,
};

static const struct transfer {
	uint64_t number;
	bool writes;
	enum form form;
	uint8_t flags; // the position of the MSG_* flags
} transfers[] = {
	{SYS_write, true, FORM_BUFFER, NO_FLAGS},      {SYS_writev, true, FORM_VECTOR, NO_FLAGS},
	{SYS_pwritev2, true, FORM_VECTOR, NO_FLAGS},   {SYS_sendto, true, FORM_BUFFER, 3},
	{SYS_sendmsg, true, FORM_MESSAGE, 2},          {SYS_sendmmsg, true, FORM_MESSAGES, 3},
	{SYS_sendfile, true, FORM_SENDFILE, NO_FLAGS}, {SYS_read, false, FORM_BUFFER, NO_FLAGS},
	{SYS_readv, false, FORM_VECTOR, NO_FLAGS},     {SYS_preadv2, false, FORM_VECTOR, NO_FLAGS},
	{SYS_recvfrom, false, FORM_BUFFER, 3},         {SYS_recvmsg, false, FORM_MESSAGE, 2},
	{SYS_recvmmsg, false, FORM_MESSAGES, 3},
};

static const struct transfer *transfer_of(uint64_t number)
{
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++)
		if (transfers[i].number == number)
			return &transfers[i];
	return NULL;
}

bool blocking_call_transfers(uint64_t number)
{
	return transfer_of(number) || number == SYS_getrandom || number == SYS_io_getevents ||
	       number == SYS_io_pgetevents || number == SYS_io_uring_enter;
}

static bool read_whole(pid_t tid, uint64_t address, void *buffer, size_t size)
{
	return address && proc_read_memory(tid, address, buffer, size) == size;
}

// A copy of the thread's descriptor, if that is of a pipe, a socket or a character device; or -1.
static int copy_stream(pid_t tid, uint64_t fd, struct stat *status)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", tid, (int)fd);

	if (stat(path, status) ||
	    !(S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode) || S_ISCHR(status->st_mode)))
		return -1;

	AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, proc_status_field(tid, "Tgid"), 0);

	return (int)syscall(SYS_pidfd_getfd, process, (int)fd, 0);
}

static int socket_option(int socket, int name)
{
	int value = 0;

	getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)});
	return value;
}

static struct call_timeout timeout_of(int64_t seconds, uint64_t nanoseconds, int64_t result)
{
	return (struct call_timeout){.is_set = seconds >= 0 && seconds < INT_MAX,
				     .length_ns = (uint64_t)seconds * NS_PER_SECOND + nanoseconds,
				     .result = result};
}

static struct call_timeout timeout_at(pid_t tid, uint64_t address, int64_t result)
{
	struct timespec time;

	return read_whole(tid, address, &time, sizeof(time))
		       ? timeout_of(time.tv_sec, (uint64_t)time.tv_nsec, result)
		       : (struct call_timeout){0};
}

static struct call_timeout socket_timeout(pid_t tid, const struct system_call *call, int option)
{
	struct stat status;
	AUTO_CLOSE int socket = copy_stream(tid, call->arguments[0], &status);
	struct timeval time;

	if (getsockopt(socket, SOL_SOCKET, option, &time, &(socklen_t){sizeof(time)}) ||
	    (!time.tv_sec && !time.tv_usec))
		return (struct call_timeout){0};

	bool is_local = socket_option(socket, SO_DOMAIN) == AF_UNIX;
	struct call_timeout timeout =
		timeout_of(time.tv_sec, (uint64_t)time.tv_usec * 1000,
			   call->number == SYS_connect && !is_local ? -EINPROGRESS : -EAGAIN);

	timeout.restarts_on_progress = is_local;
	// A local socket that waits to connect is not writable once it may.
	if (call->number != SYS_connect || !is_local)
		timeout.poll_events = option == SO_RCVTIMEO ? POLLIN : POLLOUT;
	return timeout;
}

// The calls whose timeout is an argument: in milliseconds, or the address of a timespec.
static const struct timed_call {
	uint64_t number;
	uint8_t position;
	bool is_milliseconds;
	int64_t result; // when it runs out
} timed_calls[] = {
#ifdef SYS_epoll_wait
	{SYS_epoll_wait, 3, true, 0},
#endif
	{SYS_epoll_pwait, 3, true, 0},
	{SYS_EPOLL_PWAIT2, 3, false, 0},
	{SYS_rt_sigtimedwait, 2, false, -EAGAIN},
	{SYS_semtimedop, 3, false, -EAGAIN},
	{SYS_io_getevents, 4, false, 0},
	{SYS_io_pgetevents, 4, false, 0},
};

static const struct timed_call *timed_call_of(uint64_t number)
{
	for (size_t i = 0; i < ARRAY_SIZE(timed_calls); i++)
		if (timed_calls[i].number == number)
			return &timed_calls[i];
	return NULL;
}

bool blocking_call_counts_milliseconds(uint64_t number)
{
	return timed_call_of(number) && timed_call_of(number)->is_milliseconds;
}

bool blocking_call_shorten(struct remainder *rest, uint64_t left_ns, uint64_t data_address)
{
	const struct timed_call *timed = timed_call_of(rest->call.number);

	if (!timed)
		return false;
	rest->data.timeout = (struct timespec){(time_t)(left_ns / NS_PER_SECOND),
					       (long)(left_ns % NS_PER_SECOND)};
	rest->call.arguments[timed->position] =
		timed->is_milliseconds ? (left_ns + NS_PER_MS - 1) / NS_PER_MS
				       : data_address + offsetof(struct remainder_data, timeout);
	return true;
}

struct call_timeout blocking_call_timeout(pid_t tid, const struct system_call *call)
{
	const struct transfer *transfer = transfer_of(call->number);
	const struct timed_call *timed = timed_call_of(call->number);
	const uint64_t *arguments = call->arguments;
	uint64_t address = 0;

	if (timed && timed->is_milliseconds)
		return (struct call_timeout){.is_set = (int)arguments[timed->position] >= 0,
					     .length_ns = (uint32_t)arguments[timed->position] *
							  NS_PER_MS};
	if (timed)
		return timeout_at(tid, arguments[timed->position], timed->result);
	switch (call->number) {
	case SYS_io_uring_enter:
		if ((arguments[3] & (URING_EXTENDED_ARGUMENT | URING_ABSOLUTE_OR_REGISTERED)) ==
		    URING_EXTENDED_ARGUMENT)
			read_whole(tid, arguments[4] + URING_TIMEOUT_OFFSET, &address,
				   sizeof(address));
		return timeout_at(tid, address, -ETIME);
	case SYS_accept:
	case SYS_accept4:
		return socket_timeout(tid, call, SO_RCVTIMEO);
	case SYS_connect:
		return socket_timeout(tid, call, SO_SNDTIMEO);
	default:
		return transfer ? socket_timeout(tid, call,
						 transfer->writes ? SO_SNDTIMEO : SO_RCVTIMEO)
				: (struct call_timeout){0};
	}
}

// Whether the call, left alone, returns only after transferring everything.
static bool waits_for_all(pid_t tid, const struct transfer *transfer,
			  const struct system_call *call)
{
	uint64_t flags = transfer->flags == NO_FLAGS ? 0 : call->arguments[transfer->flags];
	struct stat status;
	AUTO_CLOSE int stream = copy_stream(tid, call->arguments[0], &status);
	struct pollfd state = {.fd = stream};

	// Another call on a broken connection would use up its error, or raise SIGPIPE.
	if (stream < 0 || (fcntl(stream, F_GETFL) & O_NONBLOCK) ||
	    (flags & (MSG_DONTWAIT | MSG_PEEK | MSG_OOB | MSG_WAITFORONE | MSG_ERRQUEUE)) ||
	    (poll(&state, 1, 0) && transfer->writes))
		return false;

	bool is_socket = S_ISSOCK(status.st_mode);
	bool is_byte_stream = is_socket && socket_option(stream, SO_TYPE) == SOCK_STREAM;

	if (transfer->form == FORM_MESSAGES)
		return is_socket &&
		       (!is_byte_stream || (!transfer->writes && !(flags & MSG_WAITALL)));
	if (is_socket)
		return is_byte_stream &&
		       (transfer->writes || ((flags & MSG_WAITALL) && !(state.revents & POLLERR)));
	if (transfer->writes)
		return transfer->form != FORM_SENDFILE &&
		       (S_ISFIFO(status.st_mode) || isatty(stream));
	return S_ISCHR(status.st_mode) && major(status.st_rdev) == MEMORY_DEVICES;
}

// Returns how many of the `rest` it has filled.
static size_t find_pieces(pid_t tid, uint64_t vector, uint64_t count, uint64_t done,
			  struct iovec rest[REMAINDER_PIECES])
{
	struct iovec pieces[IOV_MAX];
	size_t found = 0;

	if (count > IOV_MAX || !read_whole(tid, vector, pieces, count * sizeof(*pieces)))
		return 0;
	for (size_t i = 0; i < count && found < REMAINDER_PIECES;
	     done -= MIN(done, pieces[i].iov_len), i++)
		if (done < pieces[i].iov_len)
			rest[found++] = (struct iovec){(char *)pieces[i].iov_base + done,
						       pieces[i].iov_len - done};
	return found;
}

// Moves a pointer and its count past `done` items.
static bool advance(uint64_t *pointer, uint64_t *count, uint64_t done, size_t item_size)
{
	if (done >= *count)
		return false;
	*pointer += done * item_size;
	*count -= done;
	return true;
}

static bool message_remainder(pid_t tid, bool writes, uint64_t done, uint64_t data_address,
			      struct remainder *rest)
{
	uint64_t *arguments = rest->call.arguments;
	struct iovec *piece = rest->data.pieces;
	struct msghdr message;

	// A read always ends at control data.
	if (!read_whole(tid, arguments[1], &message, sizeof(message)) ||
	    (!writes && (message.msg_controllen || (message.msg_flags & MSG_CTRUNC))) ||
	    !(message.msg_iovlen = find_pieces(tid, (uintptr_t)message.msg_iov, message.msg_iovlen,
					       done, piece)))
		return false;
	// recvmsg writes to its header, and the remainder's data is read-only.
	if (!writes) {
		rest->call = (struct system_call){
			SYS_recvfrom,
			{arguments[0], (uintptr_t)piece->iov_base, piece->iov_len, arguments[2]}};
		return true;
	}
	rest->data.message = (struct msghdr){.msg_iov = (struct iovec *)data_address,
					     .msg_iovlen = message.msg_iovlen};
	arguments[1] = data_address + offsetof(struct remainder_data, message);
	return true;
}

static bool transfer_remainder(pid_t tid, const struct transfer *transfer, uint64_t done,
			       uint64_t data_address, struct remainder *rest)
{
	uint64_t *arguments = rest->call.arguments;

	switch (transfer->form) {
	case FORM_BUFFER:
		return advance(&arguments[1], &arguments[2], done, 1);
	case FORM_VECTOR:
		arguments[2] = find_pieces(tid, TAKE(arguments[1], data_address), arguments[2],
					   done, rest->data.pieces);
		return arguments[2];
	case FORM_MESSAGE:
		return message_remainder(tid, transfer->writes, done, data_address, rest);
	case FORM_MESSAGES:
		arguments[2] = MIN((uint32_t)arguments[2], IOV_MAX);
		return advance(&arguments[1], &arguments[2], done, sizeof(struct mmsghdr));
	case FORM_SENDFILE: // the kernel has moved the offset
		return advance(&arguments[2], &arguments[3], done, 0);
	}
	return false;
}

bool blocking_call_remainder(pid_t tid, const struct system_call *call, uint64_t done,
			     uint64_t data_address, struct remainder *rest)
{
	const struct transfer *transfer = transfer_of(call->number);
	uint64_t *arguments = rest->call.arguments;

	*rest = (struct remainder){.call = *call};
	if (done >= (uint64_t)(INT_MAX & -getpagesize())) // the most that one call transfers
		return false;
	switch (call->number) {
	case SYS_getrandom:
		return advance(&arguments[0], &arguments[1], done, 1);
	case SYS_io_getevents:
	case SYS_io_pgetevents:
		arguments[2] -= done;
		return advance(&arguments[3], &arguments[1], done, sizeof(struct io_event));
	case SYS_io_uring_enter: // it has submitted everything, and was waiting
		return (arguments[3] & URING_GETEVENTS) && (uint32_t)TAKE(arguments[1], 0) == done;
	default:
		return transfer && transfer_remainder(tid, transfer, done, data_address, rest) &&
		       waits_for_all(tid, transfer, call);
	}
}

bool blocking_call_take_interruption(pid_t tid, const struct system_call *call)
{
	if (call->number != SYS_recvmmsg)
		return true;

	struct stat status;
	AUTO_CLOSE int socket = copy_stream(tid, call->arguments[0], &status);
	int error = socket_option(socket, SO_ERROR);

	return !error || error == EINTR || error == -RESTART_UNLESS_INTERRUPTING;
}

// The kernel restarts these by itself, with the time that they have left.
static bool is_restarted(uint64_t number)
{
	static const uint64_t numbers[] = {
#ifdef SYS_poll
		SYS_poll,      SYS_select,          SYS_pause,
#endif
		SYS_futex,     SYS_ppoll,           SYS_pselect6,
		SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall,
		SYS_wait4,     SYS_waitid,          SYS_rt_sigsuspend,
		SYS_flock};

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (numbers[i] == number)
			return true;
	return false;
}

// Whether a read holds bytes back until it has enough of them.
static bool has_low_mark(pid_t tid, const struct system_call *call)
{
	struct stat status;
	AUTO_CLOSE int stream = copy_stream(tid, call->arguments[0], &status);
	struct termios terminal;

	return socket_option(stream, SO_RCVLOWAT) > 1 ||
	       (!tcgetattr(stream, &terminal) && !(terminal.c_lflag & ICANON) &&
		terminal.c_cc[VMIN] > 1);
}

static bool has_long_vector(pid_t tid, const struct transfer *transfer,
			    const struct system_call *call)
{
	struct msghdr message;

	if (transfer->form == FORM_MESSAGE)
		return read_whole(tid, call->arguments[1], &message, sizeof(message)) &&
		       message.msg_iovlen > (transfer->writes ? REMAINDER_PIECES : 1);
	return transfer->form == FORM_VECTOR && call->arguments[2] > REMAINDER_PIECES;
}

enum stop_effect blocking_call_stop_effect(pid_t tid, const struct system_call *call)
{
	const struct transfer *transfer = transfer_of(call->number);
	bool waits = transfer && waits_for_all(tid, transfer, call);

	if (call->number == SYS_splice || call->number == SYS_vmsplice ||
	    (waits && has_long_vector(tid, transfer, call)) ||
	    (transfer && !transfer->writes && has_low_mark(tid, call)))
		return STOP_CHANGES_CALL;
	if (is_restarted(call->number))
		return STOP_HAS_NO_EFFECT;

	bool is_simple =
		transfer
			? !waits
			: (timed_call_of(call->number) && !blocking_call_transfers(call->number)) ||
				  call->number == SYS_accept || call->number == SYS_accept4;

	return is_simple && !blocking_call_timeout(tid, call).is_set ? STOP_HAS_NO_EFFECT
								     : STOP_NEEDS_FINISHING;
}
