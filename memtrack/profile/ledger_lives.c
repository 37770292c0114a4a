#include "profile/ledger_state.h"

enum {
	// The shortest life that is judged has half of its steps.
	FIRST_STEP_NS = 2 * SHORTEST_LIFE_NS / TIMELINE_STEPS,
	// In all the lives that have ended. A point takes about 30 bytes.
	MAX_KEPT_POINTS = 4 << 20,
};

static uint32_t add_trail(struct open_life *open, uint32_t site)
{
	vec_push(&open->life.trails, (struct life_trail){.stack = site});
	return trail_book_add(&open->book);
}

static void start_steps(struct open_life *open, uint64_t start_ns)
{
	open->life.scale = (struct time_scale){start_ns, FIRST_STEP_NS};
	open->step_end_ns = life_step_end_ns(&open->life, 0);
	open->book.step = 0;
}

struct open_life *ledger_begin_life(struct ledger *ledger, uint32_t process)
{
	struct process_state *state = &ledger->processes.items[process];
	struct open_life *open = xmalloc(sizeof(*open));

	*open = (struct open_life){.life.process = process,
				   .book.step = NO_STEP,
				   .step_end_ns = UINT64_MAX,
				   .number = ++ledger->lives_begun};
	for (int total = 0; total < LIFE_TOTALS; total++)
		add_trail(open, 0);
	if (ledger->phase == IN_WINDOW)
		start_steps(open, MAX(MAX(ledger->profile->processes.items[process].start_ns,
					  state->last_life_end_ns),
				      ledger->profile->timeline.start_ns));
	return state->life = open;
}

struct site_in_life open_life_find(struct open_life *open, uint32_t site)
{
	struct map_slot *slot = map_slot(&open->cursor_of_site, site + 1ULL);

	slot->value = slot->value ?: add_trail(open, site);
	return (struct site_in_life){open->number, (uint32_t)slot->value};
}

static void write_totals(struct open_life *open)
{
	for (uint32_t total = 0; total < LIFE_TOTALS; total++)
		trail_book_set(&open->book, total, open->totals[total]);
}

void open_life_advance(struct open_life *open, uint64_t now_ns)
{
	struct time_scale *scale = &open->life.scale;
	uint64_t step = (now_ns - scale->start_ns) / scale->step_ns;
	unsigned doublings = 0;

	write_totals(open);
	while (step >> doublings >= TIMELINE_STEPS)
		doublings++;
	if (doublings)
		trail_book_coarsen(&open->book, doublings);
	scale->step_ns <<= doublings;
	open->book.step = (uint32_t)(step >> doublings);
	open->step_end_ns = life_step_end_ns(&open->life, open->book.step);
}

void ledger_restart_lives(struct ledger *ledger)
{
	vec_for_each (process, &ledger->processes) {
		struct open_life *open = process->life;

		if (!open)
			continue;
		write_totals(open);
		for (size_t i = 0; i < open->book.cursors.count; i++)
			open->life.trails.items[i].trail.first = open->book.cursors.items[i].live;
		start_steps(open, ledger->profile->timeline.start_ns);
	}
}

// NULL if the process has none.
static struct open_life *life_up_to_now(struct ledger *ledger, uint32_t process)
{
	struct open_life *open = ledger->processes.items[process].life;

	if (open && ledger->now_ns >= open->step_end_ns)
		open_life_advance(open, ledger->now_ns);
	return open;
}

void ledger_note_earlier_free(struct ledger *ledger, uint32_t process)
{
	struct open_life *open = life_up_to_now(ledger, process);

	if (open)
		open->totals[LIFE_EARLIER_FREES]++;
}

void ledger_note_resident(struct ledger *ledger, uint32_t process, uint64_t bytes)
{
	struct open_life *open = life_up_to_now(ledger, process);

	if (open)
		open->totals[LIFE_RESIDENT] = bytes;
}

static int longest_first(const void *left, const void *right)
{
	uint64_t a = life_length_ns(left), b = life_length_ns(right);

	return (a < b) - (a > b);
}

// A build may run many thousands of compilers. Halving keeps the cost of dropping them linear.
static void drop_shortest_lives(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	qsort(profile->lives.items, profile->lives.count, sizeof(struct life), longest_first);
	while (profile->lives.count > 1 && ledger->kept_points > MAX_KEPT_POINTS / 2) {
		struct life *life = &profile->lives.items[--profile->lives.count];

		ledger->kept_points -= life->points;
		profile->dropped_lives++;
		life_free(life);
	}
}

static void keep_life(struct ledger *ledger, struct open_life *open, enum life_ending ending)
{
	struct life *life = &open->life;
	const struct process *process = &ledger->profile->processes.items[life->process];

	life->end_ns = MAX(ledger->now_ns, open->step_end_ns - life->scale.step_ns);
	life->ending = ending;
	life->argv = process->argv;
	life->argv_size = process->argv_size;
	open_life_advance(open, life->end_ns);
	trail_book_close(&open->book);
	vec_for_each (entry, &open->book.journal)
		trail_add(&life->trails.items[entry->cursor].trail, journal_entry_point(entry));
	ledger->kept_points += life->points = open->book.journal.count + life->trails.count;
	vec_push(&ledger->profile->lives, TAKE(*life, (struct life){0}));
	if (ledger->kept_points > MAX_KEPT_POINTS)
		drop_shortest_lives(ledger);
}

void ledger_end_life(struct ledger *ledger, uint32_t process, enum life_ending ending)
{
	struct process_state *state = &ledger->processes.items[process];
	AUTO_FREE struct open_life *open = TAKE_PTR(state->life);

	state->last_life_end_ns = ledger->now_ns;
	if (!open)
		return;
	if (ledger->phase == IN_WINDOW &&
	    ledger->now_ns >= open->life.scale.start_ns + SHORTEST_LIFE_NS)
		keep_life(ledger, open, ending);
	else
		ledger->profile->short_lives += ledger->phase == IN_WINDOW;
	life_free(&open->life);
	trail_book_free(&open->book);
	map_free(&open->cursor_of_site);
}

void ledger_end_lives(struct ledger *ledger)
{
	for (uint32_t process = 0; process < ledger->processes.count; process++)
		ledger_end_life(ledger, process, LIFE_GOES_ON);
}
