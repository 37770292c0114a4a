// Runs seeded programs of forks, execs, exits, allocations and mappings through the ledger, and
// through a model that keeps every block for ever and adds them all up again after each step.
// Step N happens N seconds into the trace.
#include "memory_trace.h"
#include "profile/replay.h"
#include "seeded.h"
#include "unit.h"

enum {
	SEEDS = 150,
	STEPS = 300,
	PIDS = 4,
	STACKS = 5,
	ADDRESSES = 10,
	PAGE = 4096
};
enum {
	FIRST_STACK = TRACE_STACK_CUT + 1,
	MOST = STEPS + PIDS
};

struct model_block {
	int space, process, stack;
	uint32_t tid;
	uint64_t addr, size;
	uint64_t birth;
	bool live, selected, in_window, is_threads_latest;
};

struct model_page {
	bool mapped;
	int process, stack;
};

struct model {
	uint64_t random;
	struct filter filter;
	struct memory_trace trace;
	uint64_t now, from, to; // in steps
	uint64_t ages[STEPS];   // of each block; known the second time that a seed is run

	int process_of_pid[PIDS + 1]; // -1 while the pid is free
	int space_of_process[MOST];   // -1 once it has ended
	int process_count, space_count, block_count;
	struct model_block blocks[STEPS];
	struct model_page pages[2 * MOST][ADDRESSES];

	struct totals total, of_process[MOST];
	struct costs of_stack[STACKS];
};

static bool in_window(const struct model *model)
{
	return model->now > model->from && model->now <= model->to;
}

static void charge(struct model *model, const struct model_block *block, enum metric metric,
		   uint64_t amount)
{
	model->total.costs.of[metric] += amount;
	model->of_process[block->process].costs.of[metric] += amount;
	model->of_stack[block->stack].of[metric] += amount;
}

static void note_peak(struct model *model, enum metric metric, const uint64_t *by_stack,
		      const uint64_t *by_process)
{
	uint64_t sum = 0;

	for (int i = 0; i < model->process_count; i++) {
		uint64_t *peak = &model->of_process[i].costs.of[metric];

		*peak = MAX(*peak, by_process[i]);
		sum += by_process[i];
	}
	if (sum <= model->total.costs.of[metric])
		return;
	model->total.costs.of[metric] = sum;
	for (int i = 0; i < STACKS; i++)
		model->of_stack[i].of[metric] = by_stack[i];
}

static void recount(struct model *model)
{
	uint64_t by_stack[2][STACKS] = {0}, by_process[2][MOST] = {0};

	for (struct model_block *b = model->blocks; b < model->blocks + model->block_count; b++) {
		by_stack[0][b->stack] += b->live && b->selected ? b->size : 0;
		by_process[0][b->process] += b->live && b->selected ? b->size : 0;
	}
	for (int i = 0; i < model->space_count * ADDRESSES; i++) {
		const struct model_page *page = &model->pages[i / ADDRESSES][i % ADDRESSES];

		by_stack[1][page->stack] += page->mapped * PAGE;
		by_process[1][page->process] += page->mapped * PAGE;
	}
	if (model->now < model->from || model->now > model->to)
		return;
	note_peak(model, METRIC_PEAK, by_stack[0], by_process[0]);
	note_peak(model, METRIC_MAPPED, by_stack[1], by_process[1]);
	for (struct model_block *b = model->blocks; b < model->blocks + model->block_count; b++) {
		uint64_t size = b->live && b->selected ? b->size : 0;

		if (model->now == model->from)
			charge(model, b, METRIC_GROWTH, -size);
		if (model->now == model->to) {
			charge(model, b, METRIC_GROWTH, size);
			charge(model, b, METRIC_LIVE, size);
		}
	}
}

static void end_life(struct model *model, struct model_block *block)
{
	uint64_t end = MIN(model->now, model->to);

	block->live = false;
	model->ages[block - model->blocks] = end - MIN(end, block->birth);
}

static struct model_block *live_block(struct model *model, int space, uint64_t addr)
{
	for (struct model_block *b = model->blocks; b < model->blocks + model->block_count; b++)
		if (b->live && b->space == space && b->addr == addr)
			return b;
	return NULL;
}

static void release(struct model *model, struct model_block *block)
{
	if (!block)
		return;
	end_life(model, block);
	if (!block->selected || !in_window(model))
		return;
	model->total.frees++;
	model->of_process[block->process].frees++;
	charge(model, block, METRIC_TEMPORARY, block->is_threads_latest && block->in_window);
}

static bool selects(const struct model *model, const struct trace_event *event)
{
	const struct filter *filter = &model->filter;

	return (!filter->pid || filter->pid == event->pid) &&
	       (!filter->tid || filter->tid == event->tid) && event->size >= filter->min_size &&
	       (!filter->function || event->stack >= FIRST_STACK + 2);
}

static void allocate(struct model *model, int process, const struct trace_event *event)
{
	struct model_block *block = &model->blocks[model->block_count++];

	for (struct model_block *older = model->blocks; older < block; older++)
		if (older->process == process && older->tid == event->tid)
			older->is_threads_latest = false;
	*block = (struct model_block){model->space_of_process[process],
				      process,
				      (int)event->stack - FIRST_STACK,
				      event->tid,
				      event->addr,
				      event->size,
				      model->now,
				      true,
				      selects(model, event) &&
					      model->ages[block - model->blocks] * NS_PER_SECOND >=
						      model->filter.min_age_ns,
				      in_window(model),
				      true};
	if (!block->selected || !block->in_window)
		return;
	charge(model, block, METRIC_COUNT, 1);
	charge(model, block, METRIC_ALLOCATED, block->size);
}

static void leave_space(struct model *model, int process, bool leaks)
{
	int space = TAKE(model->space_of_process[process], -1);

	for (int other = 0; other < model->process_count; other++)
		if (model->space_of_process[other] == space)
			return;
	memset(model->pages[space], 0, sizeof(model->pages[space]));
	for (struct model_block *b = model->blocks; b < model->blocks + model->block_count; b++) {
		if (b->space != space || !b->live)
			continue;
		end_life(model, b);
		if (!b->selected || !b->in_window || !leaks)
			continue;
		charge(model, b, METRIC_LEAKED, b->size);
		model->total.leaked_allocations++;
		model->of_process[b->process].leaked_allocations++;
	}
}

static void start_process(struct model *model, struct trace_event *event)
{
	uint32_t parent_pid = 1 + seeded_below(&model->random, PIDS);
	int parent = model->process_of_pid[parent_pid];
	bool shares = parent >= 0 && seeded_below(&model->random, 2);

	event->type = parent < 0 ? TRACE_EXEC : TRACE_FORK;
	if (parent >= 0) {
		event->fork.parent_pid = parent_pid;
		event->fork.shares_memory = shares;
	}
	model->space_of_process[model->process_count] =
		shares ? model->space_of_process[parent] : model->space_count++;
	model->process_of_pid[event->pid] = model->process_count++;
}

static void call_allocator(struct model *model, int process, struct trace_event *event)
{
	int space = model->space_of_process[process];
	uint64_t addr = 16 * (1ULL + seeded_below(&model->random, ADDRESSES));
	uint64_t other = 16 * (1ULL + seeded_below(&model->random, ADDRESSES));
	unsigned choice = seeded_below(&model->random, 8);

	event->addr = addr;
	event->size = seeded_below(&model->random, 6) * 100ULL;
	if (choice < 2 && (other == addr || !live_block(model, space, addr))) {
		event->type = TRACE_REALLOC;
		event->old_addr = other;
		release(model, live_block(model, space, other));
		allocate(model, process, event);
	} else if (choice == 2 || live_block(model, space, addr)) { // perhaps of an inherited block
		event->type = TRACE_FREE;
		release(model, live_block(model, space, addr));
	} else {
		event->type = TRACE_ALLOC;
		allocate(model, process, event);
	}
}

static void change_mapping(struct model *model, int process, struct trace_event *event)
{
	uint32_t first = seeded_below(&model->random, ADDRESSES);
	uint32_t count = 1 + seeded_below(&model->random, ADDRESSES - first);

	event->type = seeded_below(&model->random, 2) ? TRACE_MMAP : TRACE_MUNMAP;
	event->addr = (1ULL + first) * PAGE;
	event->size = count * PAGE - seeded_below(&model->random, PAGE);
	for (uint32_t page = first; page < first + count; page++)
		model->pages[model->space_of_process[process]][page] =
			(struct model_page){event->type == TRACE_MMAP && selects(model, event),
					    process, (int)event->stack - FIRST_STACK};
}

static void step(struct model *model)
{
	struct trace_event event = {.pid = 1 + seeded_below(&model->random, PIDS),
				    .time_ns = model->now * NS_PER_SECOND};
	int process = model->process_of_pid[event.pid];
	unsigned choice = seeded_below(&model->random, 40);

	event.tid = event.pid + 10 * seeded_below(&model->random, 2);
	event.stack = FIRST_STACK + seeded_below(&model->random, STACKS);
	if (process < 0) {
		start_process(model, &event);
	} else if (choice == 0) {
		event.type = TRACE_EXEC;
		leave_space(model, process, false);
		model->space_of_process[process] = model->space_count++;
	} else if (choice < 3 &&
		   event.pid != 1) { // what is live once all have exited is tested apart
		event.type = TRACE_EXIT;
		leave_space(model, process, true);
		model->process_of_pid[event.pid] = -1;
	} else if (choice < 10) {
		change_mapping(model, process, &event);
	} else {
		call_allocator(model, process, &event);
	}
	trace_writer_event(model->trace.writer, &event);
	recount(model);
}

static void assert_same_totals(const struct totals *actual, const struct totals *expected)
{
	for_each_metric (metric)
		assert_int_equal(actual->costs.of[metric], expected->costs.of[metric]);
	assert_int_equal(actual->frees, expected->frees);
	assert_int_equal(actual->leaked_allocations, expected->leaked_allocations);
}

static void compare(const struct model *model)
{
	AUTO_REPLAY struct replay *replay = replay_open(model->trace.path, &model->filter);
	struct costs of_stack[STACKS] = {0};
	struct trace_event event;

	// Reading the ledger on the way must change nothing.
	while (model->random % 2 && replay_next(replay, &event))
		ledger_read(replay->ledger);

	const struct profile *profile = replay_finish(replay);

	assert_true(profile_is_complete(profile));
	assert_same_totals(&profile->totals, &model->total);
	assert_int_equal(profile->processes.count, model->process_count);
	for (int i = 0; i < model->process_count; i++)
		assert_same_totals(&profile->processes.items[i].totals, &model->of_process[i]);
	vec_for_each (stack, &profile->stacks)
		costs_add(&of_stack[stack->stack - FIRST_STACK], &stack->costs);
	assert_memory_equal(of_stack, model->of_stack, sizeof(of_stack));
}

static void run_program(struct model *model)
{
	static const char *const functions[STACKS] = {"main", "run", "chosen", "under", "deeper"};
	uint32_t stack = TRACE_STACK_ROOT;

	model->trace = memory_trace_new(TRACE_HAS_HEAP | TRACE_HAS_MMAP);
	memset(model->process_of_pid, -1, sizeof(model->process_of_pid));
	for (int i = 0; i < STACKS; i++)
		stack = memory_trace_call(&model->trace, stack, functions[i]);
	for (model->now = 1; model->now <= STEPS; model->now++)
		step(model);
	for (int process = 0; process < model->process_count; process++)
		if (model->space_of_process[process] >= 0)
			leave_space(model, process, true);
	assert_int_equal(trace_writer_finish(model->trace.writer, TRACE_ENDED_WHOLE, 0), 0);
}

// Half of the seeds get a window, whose edges are typed from the start or from the end.
static void run_seeds(struct filter filter)
{
	uint64_t allocations = 0;

	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		AUTO_FREE struct model *model = xcalloc(1, sizeof(*model));
		uint64_t from = seed % 2 ? seed : 0, to = seed % 2 ? from + seed * 7 % 100 : STEPS;
		AUTO_FREE char *from_text = xasprintf("%d", (int)from);
		AUTO_FREE char *to_text = xasprintf("%ds", (int)to - (seed % 4 == 1 ? STEPS : 0));

		filter.times = from ? (struct window_request){.from = from_text, .to = to_text}
				    : (struct window_request){0};
		// The first run finds each block's age for the second.
		for (int run = 0; run < 2; run++) {
			struct model next = {
				.random = seed, .filter = filter, .from = from, .to = to};

			memcpy(next.ages, model->ages, sizeof(next.ages));
			*model = next;
			run_program(model);
			if (run)
				compare(model);
			close(model->trace.fd);
		}
		allocations += model->total.costs.of[METRIC_COUNT];
	}
	assert_true(allocations > SEEDS);
}

static void everything_matches_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){0});
}

static void large_blocks_match_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){.min_size = 300});
}

static void old_blocks_match_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){.min_age_ns = 10 * NS_PER_SECOND});
}

static void stacks_split_by_thread_match_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){.splits_threads = true});
}

static void one_process_matches_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){.pid = 2});
}

static void one_thread_matches_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){.tid = 13});
}

static void one_function_and_its_callees_match_the_model(MAYBE_UNUSED void **state)
{
	run_seeds((struct filter){.function = "chosen"});
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(everything_matches_the_model),
		cmocka_unit_test(large_blocks_match_the_model),
		cmocka_unit_test(old_blocks_match_the_model),
		cmocka_unit_test(stacks_split_by_thread_match_the_model),
		cmocka_unit_test(one_process_matches_the_model),
		cmocka_unit_test(one_thread_matches_the_model),
		cmocka_unit_test(one_function_and_its_callees_match_the_model),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
