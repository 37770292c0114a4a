// The same events go to one ordinary trace and to a rotated folder. Both must read alike.
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <sys/stat.h>

#include "profile/replay.h"
#include "record/watch/rotation.h"
#include "seeded.h"
#include "trace/writer.h"
#include "unit.h"

enum {
	INTERVAL = 4096,
	PROCESSES = 6,
	FIRST_PID = 100,
};

struct scene {
	uint64_t seed, events;
	uint32_t stacks, blocks; // that each process chooses among
	uint32_t events_per_exit;
	bool keeps_names; // there is room for every stack
};

struct play {
	const struct scene *scene;
	struct trace_writer *writer;
	uint64_t random, now_ns;
	uint32_t pids[PROCESSES], next_pid;
};

static char folder[64], plain[80], rotated[80];
static const struct trace_info info = {"preload", TRACE_HAS_HEAP | TRACE_HAS_STACKS, 4096,
				       .start_ns = 1000, .sample_bytes = INTERVAL};

static uint64_t measured_bytes;

static int measure(MAYBE_UNUSED const char *path, const struct stat *status, MAYBE_UNUSED int kind)
{
	measured_bytes += (uint64_t)status->st_size;
	return 0;
}

static uint64_t folder_bytes(void)
{
	measured_bytes = 0;
	assert_int_equal(ftw(rotated, measure, 2), 0);
	return measured_bytes;
}

static void put(struct play *play, uint32_t pid, struct trace_event event)
{
	event.pid = event.tid = pid;
	event.time_ns = play->now_ns += 2 + seeded_below(&play->random, 100000);
	trace_writer_event(play->writer, &event);
}

static uint32_t stack_numbered(struct play *play, struct map *known, uint32_t number)
{
	struct map_slot *slot = map_slot(known, number + 1ULL);
	AUTO_FREE char *name = xasprintf("f%u_%016lx", number, seeded_next(&(uint64_t){number}));
	struct trace_frame frame = {name, "app.c", number};

	if (!slot->value)
		slot->value = trace_writer_stack(
			play->writer, TRACE_STACK_ROOT,
			trace_writer_location(play->writer,
					      &(struct trace_location){"/app", number, &frame, 1}));
	return (uint32_t)slot->value;
}

// The first process lasts. The others end or start another program, and some are killed.
static void replace_process(struct play *play, uint32_t *pid)
{
	static const struct trace_pressure kill = {TRACE_PRESSURE_KILLED, 1 << 20};
	uint32_t fate = seeded_below(&play->random, 4);

	if (*pid && !fate) {
		put(play, *pid, (struct trace_event){TRACE_EXEC, .argv = {"helper", 7}});
		return;
	}
	if (*pid && fate == 1)
		put(play, *pid, (struct trace_event){TRACE_PRESSURE, .pressure = &kill});
	if (*pid)
		put(play, *pid, (struct trace_event){TRACE_EXIT});
	*pid = play->next_pid++;
	put(play, *pid, (struct trace_event){TRACE_FORK, .fork = {FIRST_PID}});
}

static void play_scene(const struct scene *scene, struct trace_writer *writer, bool is_rotated)
{
	struct play play = {scene, writer, scene->seed, info.start_ns, {FIRST_PID}, FIRST_PID + 1};
	uint32_t fn = trace_writer_string(writer, "malloc");
	CLEANUP(map_free) struct map stacks = {0};

	put(&play, FIRST_PID, (struct trace_event){TRACE_EXEC, .argv = {"app", 4}});
	for (uint64_t i = 0; i < scene->events; i++) {
		uint32_t *pid = &play.pids[seeded_below(&play.random, PROCESSES)];
		uint64_t addr = 16 * (1ULL + seeded_below(&play.random, scene->blocks));
		uint64_t other = 16 * (1ULL + seeded_below(&play.random, scene->blocks));
		// The heap swells and shrinks, so that its peak is in the middle.
		bool frees = seeded_below(&play.random, 8) < (i * 3 / scene->events == 1 ? 1U : 4U);
		uint32_t stack = seeded_below(&play.random, scene->stacks);

		if (!*pid ||
		    (*pid != FIRST_PID && !seeded_below(&play.random, scene->events_per_exit)))
			replace_process(&play, pid);
		put(&play, *pid, (struct trace_event){TRACE_FREE, .fn = fn, .addr = addr});
		if (!frees)
			put(&play, *pid,
			    (struct trace_event){
				    i % 4 ? TRACE_ALLOC : TRACE_REALLOC, .fn = fn,
				    .stack = stack_numbered(&play, &stacks, stack),
				    .sample_bytes = i % 16 ? 0 : 2 * INTERVAL, .addr = addr,
				    .size = seeded_below(&play.random, 20000), .old_addr = other});
		if (is_rotated && i % 512 == 0)
			assert_in_range(folder_bytes(), 1, SMALLEST_KEEP);
	}
	assert_int_equal(trace_writer_finish(writer, TRACE_ENDED_WHOLE, play.now_ns), 0);
}

// Returns the last file's number.
static uint64_t record_rotated(const struct scene *scene)
{
	struct shelf shelf;

	assert_true(shelf_open(&shelf, rotated, SMALLEST_KEEP, &(struct user){0}));

	struct rotation *rotation = rotation_new(&shelf, (struct rotation_listener){0});
	const struct trace_store *store = rotation_store(rotation);
	struct trace_writer *writer = store->begin(store->context, NULL, &info);

	if (scene)
		play_scene(scene, writer, true);
	else
		assert_int_equal(trace_writer_finish(writer, TRACE_ENDED_WHOLE, info.start_ns), 0);
	rotation_free(rotation);
	shelf_close(&shelf);
	return shelf.last_number;
}

static const char *name_of(const struct profile *profile, const struct stack_costs *stack)
{
	return trace_location(profile->names, trace_stack(profile->names, stack->stack).location)
		->frames->function;
}

static void assert_same_costs(const struct costs *actual, const struct costs *expected,
			      bool has_live)
{
	assert_int_equal(actual->of[METRIC_PEAK], expected->of[METRIC_PEAK]);
	assert_int_equal(actual->of[METRIC_LEAKED], expected->of[METRIC_LEAKED]);
	assert_int_equal(actual->of[METRIC_ALLOCATED], expected->of[METRIC_ALLOCATED]);
	if (has_live)
		assert_int_equal(actual->of[METRIC_LIVE], expected->of[METRIC_LIVE]);
}

static void assert_reads_alike(const char *path, const struct scene *scene, bool has_live)
{
	const struct filter filter = {.keeps_lives = true};
	AUTO_REPLAY struct replay *whole = replay_open(plain, &filter);
	AUTO_REPLAY struct replay *parts = replay_open(path, &filter);
	const struct profile *expected = replay_finish(whole), *actual = replay_finish(parts);
	uint64_t count = expected->totals.costs.of[METRIC_COUNT];

	assert_string_equal(actual->outcome->incomplete, "");
	assert_same_costs(&actual->totals.costs, &expected->totals.costs, has_live);
	assert_int_equal(actual->peak_ns, expected->peak_ns);
	assert_int_equal(actual->processes.items->totals.costs.of[METRIC_PEAK],
			 expected->processes.items->totals.costs.of[METRIC_PEAK]);
	// Counts are rounded for each stack, and at other moments.
	assert_in_range(actual->totals.costs.of[METRIC_COUNT], count - count / 100,
			count + count / 100);
	assert_true(!actual->kills.count == !expected->kills.count);
	for (size_t i = 1; i <= MIN(actual->kills.count, 8); i++) {
		const struct memory_kill *kill = &actual->kills.items[actual->kills.count - i];
		const struct memory_kill *same = &expected->kills.items[expected->kills.count - i];

		assert_int_equal(actual->processes.items[kill->process].pid,
				 expected->processes.items[same->process].pid);
		assert_int_equal(kill->heap_bytes, same->heap_bytes);
	}
	if (!scene->keeps_names)
		return;
	assert_int_equal(actual->stacks.count, expected->stacks.count);
	vec_for_each (stack, &actual->stacks)
		vec_for_each (same, &expected->stacks)
			if (!strcmp(name_of(actual, stack), name_of(expected, same)))
				assert_same_costs(&stack->costs, &same->costs, has_live);
}

static void check_scene(struct scene scene)
{
	play_scene(&scene, trace_writer_new(creat(plain, 0600), &info), false);

	uint64_t last = record_rotated(&scene);
	AUTO_FREE char *newest = xasprintf("%s/%s", rotated, trace_file_name(last).text);

	assert_in_range(last, 10, UINT64_MAX);
	assert_reads_alike(rotated, &scene, true);
	assert_reads_alike(newest, &scene, true);

	// A recorder that carries on ends the processes, so those that ended last are others.
	record_rotated(NULL);

	AUTO_FREE char *resumed =
		xasprintf("%s/%s", rotated, trace_file_name(record_rotated(NULL)).text);

	assert_reads_alike(rotated, &scene, false);
	assert_reads_alike(resumed, &scene, false);
}

static void every_stack_has_the_same_figures(MAYBE_UNUSED void **state)
{
	check_scene((struct scene){1, 100000, 6, 100, 2000, true});
}

static void many_ended_processes_keep_their_totals(MAYBE_UNUSED void **state)
{
	check_scene((struct scene){2, 100000, 4, 100, 10, true});
}

static void blocks_that_do_not_fit_keep_their_totals(MAYBE_UNUSED void **state)
{
	check_scene((struct scene){3, 150000, 6, 20000, 100000, true});
}

static void stacks_that_do_not_fit_keep_their_totals(MAYBE_UNUSED void **state)
{
	check_scene((struct scene){4, 60000, 20000, 2000, 5000, false});
}

// One stack fills the summary with blocks. Many small ones each allocate at the start, and then
// only churn.
static void start_up_and_churn(struct play *play, struct map *stacks)
{
	enum {
		SMALL_STACKS = 300,
		BLOCKS = 20000,
		ROUNDS = 200
	};

	for (uint32_t i = 1; i <= BLOCKS; i++)
		put(play, FIRST_PID,
		    (struct trace_event){
			    TRACE_ALLOC,
			    .stack = stack_numbered(play, stacks, i <= SMALL_STACKS ? i : 0),
			    .addr = 16ULL * i, .size = 1 << 20});
	for (uint32_t i = 0; i < ROUNDS * SMALL_STACKS; i++) {
		play->now_ns += NS_PER_MS;
		put(play, FIRST_PID,
		    (struct trace_event){TRACE_ALLOC,
					 .stack =
						 stack_numbered(play, stacks, 1 + i % SMALL_STACKS),
					 .addr = 8, .size = 1 << 20});
		put(play, FIRST_PID, (struct trace_event){TRACE_FREE, .addr = 8});
	}
}

typedef void script(struct play *play, struct map *stacks);

static void play_script(script *script, struct trace_writer *writer)
{
	struct play play = {.writer = writer, .now_ns = info.start_ns};
	CLEANUP(map_free) struct map stacks = {0};

	put(&play, FIRST_PID, (struct trace_event){TRACE_EXEC, .argv = {"app", 4}});
	script(&play, &stacks);
	assert_int_equal(trace_writer_finish(writer, TRACE_ENDED_WHOLE, play.now_ns), 0);
}

// Returns the path of a file that has it all as a summary, which has been read back once.
static char *summarize(script *script)
{
	struct shelf shelf;

	assert_true(shelf_open(&shelf, rotated, SMALLEST_KEEP, &(struct user){0}));

	struct rotation *rotation = rotation_new(&shelf, (struct rotation_listener){0});
	const struct trace_store *store = rotation_store(rotation);

	play_script(script, store->begin(store->context, NULL, &info));
	rotation_free(rotation);
	shelf_close(&shelf);
	return xasprintf("%s/%s", rotated, trace_file_name(record_rotated(NULL)).text);
}

static void long_steps_invent_no_growth_and_filters_say_what_they_lack(MAYBE_UNUSED void **state)
{
	// Start-up takes a second, and the churn over a minute.
	AUTO_FREE char *newest = summarize(start_up_and_churn);
	static const struct filter filters[] = {
		{.times = {.from = "3s", .to = "50s"}}, {.min_size = 1000}, {.min_age_ns = 1}};
	AUTO_REPLAY struct replay *later = replay_open(newest, &filters[0]);
	AUTO_REPLAY struct replay *large = replay_open(newest, &filters[1]);
	AUTO_REPLAY struct replay *old = replay_open(newest, &filters[2]);

	assert_int_equal(replay_finish(later)->totals.costs.of[METRIC_GROWTH], 0);
	assert_int_equal(replay_finish(large)->totals.costs.of[METRIC_LIVE], 20000ULL << 20);
	assert_int_equal(replay_finish(old)->undecided_live_bytes, 20000ULL << 20);
}

enum {
	MIB = 1 << 20,
	WORKER = FIRST_PID + 1,
};

static void put_block(struct play *play, struct map *stacks, uint32_t pid, uint32_t number,
		      uint64_t size)
{
	put(play, pid,
	    (struct trace_event){TRACE_ALLOC, .stack = stack_numbered(play, stacks, number),
				 .addr = 16ULL * number, .size = size});
}

static void put_free(struct play *play, uint32_t pid, uint32_t number)
{
	put(play, pid, (struct trace_event){TRACE_FREE, .addr = 16ULL * number});
}

// Small blocks are replaced at random, so that the heap stays level and the files rotate.
static void churn(struct play *play, struct map *stacks)
{
	for (uint32_t i = 0; i < 60000; i++) {
		uint64_t addr = 4096 + 16 * seeded_below(&play->random, 400);

		put(play, FIRST_PID, (struct trace_event){TRACE_FREE, .addr = addr});
		if (seeded_below(&play->random, 2))
			put(play, FIRST_PID,
			    (struct trace_event){TRACE_ALLOC,
						 .stack = stack_numbered(play, stacks, 0),
						 .addr = addr, .size = 64});
	}
}

static void a_worker_spikes(struct play *play, struct map *stacks)
{
	put(play, WORKER, (struct trace_event){TRACE_FORK, .fork = {FIRST_PID}});
	put_block(play, stacks, WORKER, 1, MIB);
	put_block(play, stacks, WORKER, 2, 30 * MIB);
	put_free(play, WORKER, 2);
	put_block(play, stacks, FIRST_PID, 3, 100 * MIB);
	churn(play, stacks);
}

static void a_process_keeps_a_brief_peak_of_its_own(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *newest = summarize(a_worker_spikes);
	static const struct filter filters[] = {{0}, {.pid = WORKER}};
	AUTO_REPLAY struct replay *all = replay_open(newest, &filters[0]);
	AUTO_REPLAY struct replay *worker = replay_open(newest, &filters[1]);

	assert_int_equal(replay_finish(all)->processes.items[1].totals.costs.of[METRIC_PEAK],
			 31 * MIB);
	assert_int_equal(replay_finish(worker)->totals.costs.of[METRIC_PEAK], 31 * MIB);
	assert_int_equal(worker->profile.totals.frees, 1);
	assert_int_equal(worker->profile.stacks.count, 2);
	vec_for_each (stack, &worker->profile.stacks)
		assert_int_equal(stack->costs.of[METRIC_PEAK], stack->costs.of[METRIC_ALLOCATED]);
}

static void fall_behind(struct play *play, struct map *stacks)
{
	for (uint32_t i = 1; i <= 4; i++)
		put(play, FIRST_PID,
		    (struct trace_event){TRACE_ALLOC, .stack = stack_numbered(play, stacks, 1),
					 .sample_bytes = 64 * MIB, .addr = 16ULL * i, .size = 64});
	for (uint32_t i = 1; i <= 4; i++)
		put_free(play, FIRST_PID, i);
	churn(play, stacks);
}

static double stated_error(const struct profile *profile, enum metric metric)
{
	return sqrt(profile_stated_variance(profile, metric, profile->variances.of[metric], true));
}

static void assert_errors_stay(script *script)
{
	static const struct filter filters[] = {{0}, {.pid = FIRST_PID}, {.process = "app"}};
	AUTO_FREE char *newest = summarize(script);

	play_script(script, trace_writer_new(creat(plain, 0600), &info));
	for (size_t i = 0; i < ARRAY_SIZE(filters); i++) {
		AUTO_REPLAY struct replay *whole = replay_open(plain, &filters[i]);
		AUTO_REPLAY struct replay *summary = replay_open(newest, &filters[i]);
		const struct profile *expected = replay_finish(whole),
				     *actual = replay_finish(summary);

		assert_int_equal(actual->thinnest_interval, expected->thinnest_interval);
		for_each_metric (metric) {
			double error = stated_error(expected, metric);

			assert_in_range(stated_error(actual, metric), error * 0.9, error * 1.1);
		}
	}
}

static void errors_stay_as_wide_as_thinning_made_them(MAYBE_UNUSED void **state)
{
	assert_errors_stay(fall_behind);
}

static void the_error_of_a_level_heaps_peak_keeps_its_bias(MAYBE_UNUSED void **state)
{
	assert_errors_stay(churn);
}

// 3,000 stacks take turns to allocate, once a millisecond. Every tenth block stays for good.
static void work_steadily(struct play *play, struct map *stacks)
{
	for (uint32_t i = 1; i <= 300000; i++) {
		play->now_ns = info.start_ns + i * NS_PER_MS;
		put(play, FIRST_PID,
		    (struct trace_event){TRACE_ALLOC,
					 .stack = stack_numbered(play, stacks, i % 3000),
					 .addr = 16ULL * i, .size = MIB});
		if (i % 10)
			put_free(play, FIRST_PID, i);
	}
}

static void assert_within_error(const struct profile *profile, enum metric metric, double truth)
{
	double error = stated_error(profile, metric);

	assert_in_range(profile->totals.costs.of[metric], fmax(truth - 2 * error, 0),
			truth + 2 * error);
}

static void a_window_inside_long_steps_is_within_its_errors(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *newest = summarize(work_steadily);

	for (int from = 10; from < 280; from += 45) {
		AUTO_FREE char *start = xasprintf("%ds", from), *end = xasprintf("%ds", from + 20);
		const struct filter filter = {.times = {.from = start, .to = end}};
		AUTO_REPLAY struct replay *replay = replay_open(newest, &filter);
		const struct profile *profile = replay_finish(replay);
		uint64_t count = 0;

		assert_within_error(profile, METRIC_COUNT, 20000);
		assert_within_error(profile, METRIC_ALLOCATED, 20000.0 * MIB);
		assert_within_error(profile, METRIC_GROWTH, 2000.0 * MIB);
		assert_within_error(profile, METRIC_LIVE, (from + 20) * 100.0 * MIB);
		vec_for_each (stack, &profile->stacks)
			count += stack->costs.of[METRIC_COUNT];
		assert_int_equal(count, profile->totals.costs.of[METRIC_COUNT]);
	}

	AUTO_REPLAY struct replay *whole = replay_open(newest, &(const struct filter){0});
	AUTO_REPLAY struct replay *named =
		replay_open(newest, &(const struct filter){.function = "f7_*"});

	assert_int_equal(replay_finish(whole)->totals.frees, 270000);
	assert_true(replay_finish(named)->has_undecided_blocks);
}

// In the second of every four seconds, 2,048 stacks each hold a block.
static void swing_together(struct play *play, struct map *stacks)
{
	for (uint64_t round = 0; round < 20; round++) {
		play->now_ns = info.start_ns + (round * 4 + 1) * NS_PER_SECOND;
		for (uint32_t i = 1; i <= 2048; i++)
			put_block(play, stacks, FIRST_PID, i, MIB);
		play->now_ns = info.start_ns + (round * 4 + 2) * NS_PER_SECOND;
		for (uint32_t i = 1; i <= 2048; i++)
			put_free(play, FIRST_PID, i);
	}
}

static void swings_that_cancel_out_in_a_step_are_within_the_errors(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *newest = summarize(swing_together);
	const struct filter filter = {.times = {.from = "28.5s", .to = "29.5s"}};
	AUTO_REPLAY struct replay *replay = replay_open(newest, &filter);

	assert_within_error(replay_finish(replay), METRIC_LIVE, 2048.0 * MIB);
	assert_within_error(&replay->profile, METRIC_GROWTH, 2048.0 * MIB);
	assert_within_error(&replay->profile, METRIC_PEAK, 2048.0 * MIB);
}

// A queue is filled at once, and its older half is freed after ten seconds. The peak comes later.
static void drain_a_queue(struct play *play, struct map *stacks)
{
	const uint64_t base = 1 << 20;

	for (uint64_t i = 0; i < 200; i++)
		put(play, FIRST_PID,
		    (struct trace_event){TRACE_ALLOC, .stack = stack_numbered(play, stacks, 1),
					 .addr = base + 16 * i, .size = MIB});
	play->now_ns = info.start_ns + 10 * NS_PER_SECOND;
	for (uint64_t i = 0; i < 100; i++)
		put(play, FIRST_PID, (struct trace_event){TRACE_FREE, .addr = base + 16 * i});
	play->now_ns = info.start_ns + 20 * NS_PER_SECOND;
	put_block(play, stacks, FIRST_PID, 2, 500ULL * MIB);
	churn(play, stacks);
}

static void a_block_replaces_nothing_that_is_freed_much_later(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *newest = summarize(drain_a_queue);
	AUTO_REPLAY struct replay *replay =
		replay_open(newest, &(const struct filter){.times = {.to = "5s"}});

	assert_int_equal(replay_finish(replay)->totals.costs.of[METRIC_LIVE], 200 * MIB);
}

static int make_folder(MAYBE_UNUSED void **state)
{
	snprintf(folder, sizeof(folder), "/tmp/memtrack-rotation.XXXXXX");
	if (!mkdtemp(folder))
		return -1;
	snprintf(plain, sizeof(plain), "%s/plain", folder);
	snprintf(rotated, sizeof(rotated), "%s/rotated", folder);
	return 0;
}

static int remove_entry(const char *path, MAYBE_UNUSED const struct stat *status,
			MAYBE_UNUSED int kind, MAYBE_UNUSED struct FTW *place)
{
	return remove(path);
}

static int remove_folder(MAYBE_UNUSED void **state)
{
	return nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_stack_has_the_same_figures),
		TEST(many_ended_processes_keep_their_totals),
		TEST(blocks_that_do_not_fit_keep_their_totals),
		TEST(stacks_that_do_not_fit_keep_their_totals),
		TEST(long_steps_invent_no_growth_and_filters_say_what_they_lack),
		TEST(a_process_keeps_a_brief_peak_of_its_own),
		TEST(errors_stay_as_wide_as_thinning_made_them),
		TEST(the_error_of_a_level_heaps_peak_keeps_its_bias),
		TEST(a_window_inside_long_steps_is_within_its_errors),
		TEST(swings_that_cancel_out_in_a_step_are_within_the_errors),
		TEST(a_block_replaces_nothing_that_is_freed_much_later),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
