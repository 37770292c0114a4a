// usage: player LOG SEED [COUNT]
//
// Plays COUNT seeds, each in a child, or one seed in this process. LOG is a file of zeros.
// If it is "-", nothing is logged, and the seed and its variations are played until the input ends.
#include <execinfo.h>
#include <poll.h>
#include <sys/resource.h>

#include "player.h"

const char *player_path, *log_path;

_Noreturn void fail(const char *condition, const char *file, int line)
{
	char message[256];
	int length = snprintf(message, sizeof(message), "player: %s:%d: %s (errno %d)\n",
			      basename(file), line, condition, errno);

	_exit(write(STDERR_FILENO, message, strnlen(message, length)) > 0 ? 99 : 98);
}

// SplitMix64.
static uint64_t next_random(struct actor *actor)
{
	uint64_t bits = actor->random += 0x9e3779b97f4a7c15;

	bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
	return bits ^ (bits >> 31);
}

unsigned pick(struct actor *actor, unsigned choices)
{
	return next_random(actor) % choices;
}

struct actor split(struct actor *actor)
{
	unsigned share = pick(actor, actor->budget / 2 + 1);

	actor->budget -= share;
	return (struct actor){next_random(actor), actor->seed, share, .limited = actor->limited};
}

static void (*const actions[])(struct actor *) = {
	act_allocate, act_allocate,      act_load_plugin,    act_start_threads, act_start_threads,
	act_fork,     act_cancel_thread, act_spawn,          act_stop_child,    act_limit_child,
	act_raise,    act_timer,         act_switch_context, act_jump,          act_block,
	act_block,    act_throw,         act_pass_messages,
};

void play(struct actor *actor)
{
	act_allocate(actor);
	while (actor->budget) {
		actor->budget--;
		actions[pick(actor, COUNT_OF(actions))](actor);
	}
}

static int play_seed(uint32_t seed)
{
	struct actor actor = {.random = seed, .seed = seed};

	actor.budget = 4 + pick(&actor, 16);
	play(&actor);
	return (int)pick(&actor, 3);
}

static int play_until_input_ends(uint32_t seed)
{
	check(puts("playing") > 0 && fflush(stdout) == 0);
	for (uint32_t turn = 0; !poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, 0); turn++)
		play_seed(seed + turn % 8 * 1000000);
	return 0;
}

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

int main(int argc, char **argv)
{
	void *frame;

	if (argc < 3 || argc > 7) {
		fputs("usage: player LOG SEED [COUNT]\n", stderr);
		return 2;
	}
	player_path = argv[0];
	log_path = argv[1];
	if (strcmp(log_path, "-") != 0)
		log_open();
	signals_install();
	exceptions_install();
	check(setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0);
	// Loads the unwinder now. Ending a thread would otherwise load it, perhaps during a fork.
	backtrace(&frame, 1);

	uint32_t seed = number(argv[2]);
	// An actor that has executed this program again: LOG SEED RANDOM BUDGET LIMITED STATUS.
	if (argc == 7) {
		play(&(struct actor){number(argv[3]), seed, number(argv[4]),
				     .limited = number(argv[5])});
		return (int)number(argv[6]);
	}
	if (!strcmp(log_path, "-"))
		return play_until_input_ends(seed);
	if (argc == 3) {
		int status = play_seed(seed);

		log_print_summary(seed, W_EXITCODE(status, 0));
		return status;
	}
	for (uint64_t left = number(argv[3]); left; left--, seed++) {
		pid_t child = fork();

		if (child == 0)
			exit(play_seed(seed));
		log_print_summary(seed, wait_status(child, 0));
	}
	return 0;
}
