#include "sources/preload/library/fatal_signals.h"

#include <ucontext.h>

#include "sources/preload/library/announce.h"
#include "sources/preload/library/session.h"

#define BIT(signal) (1ULL << ((signal) - 1))
// Those that do not kill, that no handler can catch, or that the C libraries keep for themselves.
#define UNWATCHED                                                                                  \
	(BIT(SIGCHLD) | BIT(SIGCONT) | BIT(SIGURG) | BIT(SIGWINCH) | BIT(SIGTSTP) | BIT(SIGTTIN) | \
	 BIT(SIGTTOU) | BIT(SIGSTOP) | BIT(SIGKILL) | BIT(32) | BIT(33) | BIT(34))

enum {
	LAST_SIGNAL = 64,
	HAS_RESTORER = 0x04000000
};

typedef void signal_handler(int signal, siginfo_t *info, void *context);

// As the kernel takes it.
struct action {
	signal_handler *handler;
	uint64_t flags;
	void (*restorer)(void);
	uint64_t mask;
};

static struct action programs_actions[LAST_SIGNAL + 1];
static bool is_watching;

static bool can_be_watched(int signal)
{
	return signal > 0 && signal <= LAST_SIGNAL && !(UNWATCHED & BIT(signal));
}

static struct action exchange_action(int signal, const struct action *action)
{
	struct action former = {0};

	SYSTEM(SYS_rt_sigaction, signal, action, &former, sizeof(former.mask));
	return former;
}

// A child of vfork has its parent's memory, and the first process of a namespace is not killed by
// most signals.
static bool may_be_scanned(void)
{
	return session_resume() && session->own_pid != 1 && SYSTEM(SYS_getpid) == session->own_pid;
}

static void claim_ending(void)
{
	restore_signals(UINT64_MAX);
	while (!SWAP_IF(session->is_ending, false, true))
		SYSTEM(SYS_ppoll, 0, 0, 0);
}

void fatal_signals_await_ending(void)
{
	if (LOAD(session->is_ending) && may_be_scanned())
		claim_ending();
}

// A signal that is on its way to another thread would have killed the process already. Changing the
// mask has this thread take it instead.
void fatal_signals_claim_ending(void)
{
	if (!may_be_scanned())
		return;
	restore_signals(block_signals());
	claim_ending();
}

static void on_fatal_signal(int signal, siginfo_t *info, void *context)
{
	if (may_be_scanned()) {
		claim_ending();
		announce((struct announcement){MESSAGE_DYING, (uintptr_t)context, .waits = true});
	}
	// A call such as ppoll may have let the signal in only for its own length.
	if (SYSTEM(SYS_getpid) != 1)
		*(uint64_t *)&((ucontext_t *)context)->uc_sigmask = ~BIT(signal);
	exchange_action(signal, &(struct action){0});
	if (SYSTEM(SYS_rt_tgsigqueueinfo, SYSTEM(SYS_getpid), SYSTEM(SYS_gettid), signal, info))
		SYSTEM(SYS_kill, SYSTEM(SYS_getpid), signal);
}

static void watch(int signal);

// The kernel has just made the signal fatal again.
static void on_signal_handled_once(int signal, siginfo_t *info, void *context)
{
	signal_handler *handler = programs_actions[signal].handler;

	if (LOAD(is_watching) && may_be_scanned())
		watch(signal);
	if (handler)
		handler(signal, info, context);
}

static bool is_ours(const struct action *action)
{
	return action->handler == on_fatal_signal || action->handler == on_signal_handled_once;
}

static void watch(int signal)
{
	struct action found = exchange_action(signal, NULL), ours = found;
	// A signal stack that no handler uses may be gone. If so, this signal still kills as it
	// should.
	uint64_t stack_flag = signal == SIGSEGV ? SA_ONSTACK : 0;

	if (!found.handler)
		ours = (struct action){on_fatal_signal,
				       SA_SIGINFO | SA_RESTART | HAS_RESTORER | stack_flag,
				       return_from_signal, UINT64_MAX};
	else if ((uintptr_t)found.handler != (uintptr_t)SIG_IGN && (found.flags & SA_RESETHAND) &&
		 !is_ours(&found))
		ours.handler = on_signal_handled_once;
	else
		return;
	programs_actions[signal] = found;

	struct action replaced = exchange_action(signal, &ours);

	// Another thread has set an action meanwhile.
	if (replaced.handler != found.handler)
		exchange_action(signal, &replaced);
}

static void stop_watching(int signal)
{
	struct action found = exchange_action(signal, NULL);

	if (is_ours(&found))
		exchange_action(signal, &programs_actions[signal]);
}

void fatal_signals_watch(void)
{
	is_watching = may_be_scanned();
	for (int signal = 1; is_watching && signal <= LAST_SIGNAL; signal++)
		if (can_be_watched(signal))
			watch(signal);
}

void fatal_signals_stop_watching(void)
{
	for (int signal = 1; is_watching && signal <= LAST_SIGNAL; signal++)
		if (can_be_watched(signal))
			stop_watching(signal);
	// A child of vfork has only changed its own actions.
	if (is_watching && SYSTEM(SYS_getpid) == session->own_pid)
		STORE(is_watching, false);
}

uint64_t fatal_signals_hide_from(struct caller *caller, int signal)
{
	if (!LOAD(is_watching) || !can_be_watched(signal))
		return caller->hook->original;

	bool watches_again = may_be_scanned();
	uint64_t blocked = block_signals();

	while (!SWAP_IF(session->is_changing_actions, false, true))
		SYSTEM(SYS_ppoll, 0, 0, &(struct timespec){.tv_nsec = 10000});
	stop_watching(signal);
	call_original(caller, caller->hook->original, 0);
	if (watches_again)
		watch(signal);
	STORE(session->is_changing_actions, false);
	restore_signals(blocked);
	return CALL_IS_DONE;
}
