#include "record/signals.h"

#include <sys/signalfd.h>

#include "util/log.h"

#define RELAY_DELAY_NS (30 * NS_PER_MS)
#define STOP_WINDOW_NS (2 * NS_PER_SECOND)

static const int handled[] = {SIGCHLD, SIGINT,  SIGQUIT, SIGTERM, SIGHUP, SIGUSR1,
			      SIGUSR2, SIGALRM, SIGTSTP, SIGTTIN, SIGTTOU};

void signals_start(struct signals *signals, pid_t command)
{
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(handled); i++)
		sigaddset(&set, handled[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	signal(SIGCHLD, SIG_DFL); // if it came ignored, children would be reaped unseen
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	*signals = (struct signals){.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK),
				    .command = command};
}

static bool is_stop_signal(int signal)
{
	return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

static void stop_self(int signal)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, signal);
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

static void receive(struct signals *signals, const struct signalfd_siginfo *info, uint64_t now)
{
	int signal = (int)info->ssi_signo;
	struct relay *relay = &signals->relays[signal];
	// A terminal that hangs up tells only its session's leader.
	bool ours_alone =
		info->ssi_code != SI_KERNEL || (signal == SIGHUP && getsid(0) == getpid());

	if (is_stop_signal(signal) && signals->must_not_stop) {
		log_note("memtrack keeps running, or the processes would wait for it; Ctrl-C ends "
			 "the recording");
	} else if (is_stop_signal(signal)) {
		signals->stop_signal = signal;
		signals->stop_requested_ns = now;
	} else if (!signals->command) {
		signals->end_requested = true;
	}
	if (ours_alone && !(relay->sender == (pid_t)info->ssi_pid && relay->seen_ns &&
			    now - relay->seen_ns < RELAY_DELAY_NS))
		*relay = (struct relay){(pid_t)info->ssi_pid, now + RELAY_DELAY_NS, 0};
}

void signals_handle(struct signals *signals)
{
	struct signalfd_siginfo info;
	uint64_t now = monotonic_ns();

	while (read(signals->fd, &info, sizeof(info)) == sizeof(info))
		if (info.ssi_signo != SIGCHLD)
			receive(signals, &info, now);
	for (size_t i = 0; i < ARRAY_SIZE(handled) && signals->command; i++) {
		struct relay *relay = &signals->relays[handled[i]];

		if (relay->due_ns && relay->due_ns <= now) {
			relay->due_ns = 0;
			kill(signals->command, handled[i]);
		}
	}
	if (signals->stop_signal && now - signals->stop_requested_ns > STOP_WINDOW_NS)
		signals->stop_signal = 0;
	if (signals->stop_signal && (signals->command_is_stopped || !signals->command)) {
		stop_self(TAKE(signals->stop_signal, 0));
		// Whoever continued memtrack meant the job.
		if (signals->command && getpgid(signals->command) == getpgrp())
			kill(signals->command, SIGCONT);
		signals->command_is_stopped = false;
	}
}

void signals_note_delivery(struct signals *signals, int signal, pid_t sender)
{
	if (signal >= (int)ARRAY_SIZE(signals->relays))
		return;

	struct relay *relay = &signals->relays[signal];

	if (!relay->due_ns || relay->sender == sender)
		*relay = (struct relay){sender, 0, monotonic_ns()};
}
