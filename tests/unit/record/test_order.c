// Threads race through a model heap. However their reports interleave, the trace must never show a
// block being taken while it is live, or given up while it is not.
#include "memory_trace.h"
#include "record/order.h"
#include "seeded.h"
#include "unit.h"

enum {
	THREADS = 4,
	ADDRESSES = 6,
	STEPS = 400,
	SEEDS = 500
};

// A realloc takes its new block, gives up its old one, and only then reports.
enum phase {
	IDLE,
	MOVE_ANNOUNCED,
	MOVE_TOOK,
	MOVE_GAVE,
	ALLOC_TOOK
};

struct racer {
	enum phase phase;
	uint64_t block, new_block;
	struct move *move;
};

struct race {
	struct order order;
	uint64_t seed, time_ns;
	bool taken[ADDRESSES + 1];
	size_t reported, reallocs;
};

static uint64_t take_block(struct race *race)
{
	for (uint64_t address = 1; address <= ADDRESSES; address++)
		if (!TAKE(race->taken[address], true))
			return address;
	return 0;
}

static struct trace_event event_of(struct race *race, enum trace_event_type type, uint32_t tid,
				   uint64_t address, uint64_t old_address)
{
	return (struct trace_event){
		type, 1, tid, .time_ns = ++race->time_ns, .addr = address, .old_addr = old_address};
}

static void start_call(struct race *race, struct racer *racer, uint32_t tid)
{
	struct trace_event release = event_of(race, TRACE_FREE, tid, racer->block, 0);

	if (!racer->block) {
		racer->block = take_block(race);
		racer->phase = racer->block ? ALLOC_TOOK : IDLE;
	} else if (seeded_below(&race->seed, 4)) {
		racer->move = order_begin_move(&race->order, racer->block, &release);
		racer->phase = MOVE_ANNOUNCED;
	} else {
		order_event(&race->order, &release, 0);
		race->reported++;
		race->taken[TAKE(racer->block, 0)] = false;
	}
}

static void step(struct race *race, struct racer *racer, uint32_t tid)
{
	struct trace_event event;

	switch (TAKE(racer->phase, IDLE)) {
	case IDLE:
		start_call(race, racer, tid);
		break;
	case ALLOC_TOOK:
		event = event_of(race, TRACE_ALLOC, tid, racer->block, 0);
		order_event(&race->order, &event, racer->block);
		race->reported++;
		break;
	case MOVE_ANNOUNCED:
		racer->new_block = seeded_below(&race->seed, 5) ? take_block(race) : racer->block;
		if (racer->new_block)
			racer->phase = MOVE_TOOK;
		else
			order_end_move(&race->order, racer->move, NULL, 0);
		break;
	case MOVE_TOOK:
		race->taken[racer->block] = racer->block == racer->new_block;
		racer->phase = MOVE_GAVE;
		break;
	case MOVE_GAVE:
		event = event_of(race, TRACE_REALLOC, tid, racer->new_block, racer->block);
		order_end_move(&race->order, racer->move, &event, racer->new_block);
		racer->block = racer->new_block;
		race->reported++;
		race->reallocs++;
		break;
	}
}

static void check_trace(const char *path, const struct race *race)
{
	struct trace_reader *reader = trace_reader_open(path);
	bool live[ADDRESSES + 1] = {0};
	uint64_t block_of[THREADS + 1] = {0};
	size_t count = 0, reallocs = 0;

	for (struct trace_event event; trace_reader_next(reader, &event); count++) {
		uint64_t given = event.type == TRACE_ALLOC  ? 0
				 : event.type == TRACE_FREE ? event.addr
							    : event.old_addr;

		// Each thread's own events also keep their order.
		assert_int_equal(
			TAKE(block_of[event.tid], event.type == TRACE_FREE ? 0 : event.addr),
			given);
		if (given)
			assert_true(TAKE(live[given], false));
		if (event.type != TRACE_FREE)
			assert_false(TAKE(live[event.addr], true));
		reallocs += event.type == TRACE_REALLOC;
	}
	assert_int_equal(count, race->reported);
	assert_int_equal(reallocs, race->reallocs);
	trace_reader_free(reader);
}

static void keeps_frees_ahead_of_reuse(MAYBE_UNUSED void **state)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
		struct stacks stacks = {.writer = trace.writer};
		struct race race = {.order.stacks = &stacks, .seed = seed};
		struct racer racers[THREADS] = {0};

		for (int i = 0; i < STEPS; i++) {
			uint32_t index = seeded_below(&race.seed, THREADS);

			step(&race, &racers[index], index + 1);
		}
		for (uint32_t index = 0; index < THREADS; index++)
			while (racers[index].phase != IDLE)
				step(&race, &racers[index], index + 1);
		assert_int_equal(race.order.waiting.count, 0);
		assert_int_equal(trace_writer_finish(trace.writer, TRACE_ENDED_WHOLE, race.time_ns),
				 0);
		check_trace(trace.path, &race);
		order_free(&race.order);
		close(trace.fd);
	}
}

static void releases_the_block_of_a_thread_that_died(MAYBE_UNUSED void **state)
{
	struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
	struct stacks stacks = {.writer = trace.writer};
	struct race race = {.order.stacks = &stacks, .reported = 3};
	struct trace_event first = event_of(&race, TRACE_ALLOC, 1, 5, 0);
	struct trace_event release = event_of(&race, TRACE_FREE, 1, 5, 0);
	struct trace_event reuse = event_of(&race, TRACE_ALLOC, 2, 5, 0);

	order_event(&race.order, &first, 5);

	struct move *move = order_begin_move(&race.order, 5, &release);

	order_event(&race.order, &reuse, 5);
	order_end_move(&race.order, move, NULL, 0);
	assert_int_equal(trace_writer_finish(trace.writer, TRACE_ENDED_WHOLE, race.time_ns), 0);
	check_trace(trace.path, &race);
	order_free(&race.order);
	close(trace.fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keeps_frees_ahead_of_reuse),
		cmocka_unit_test(releases_the_block_of_a_thread_that_died),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
