#include <errno.h>
#include <fcntl.h>

#include "events.h"
#include "unit.h"

static struct trace_reader *finish_and_read(struct memory_trace *trace)
{
	assert_int_equal(trace_writer_finish(trace->writer, TRACE_ENDED_WHOLE, 0), 0);

	struct trace_reader *reader = trace_reader_open(trace->path);

	assert_non_null(reader);
	close(trace->fd);
	return reader;
}

static void assert_ends_whole(struct trace_reader *reader)
{
	struct trace_event event;

	assert_false(trace_reader_next(reader, &event));
	assert_string_equal(trace_reader_outcome(reader)->incomplete, "");
	trace_reader_free(reader);
}

static void every_event_comes_back_across_chunks(MAYBE_UNUSED void **state)
{
	enum {
		EVENTS = 3 * TRACE_MAX_CHUNK_EVENTS + 5
	};
	struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
	struct event_source written = {.random = 1}, expected = written;
	struct trace_event event, wanted;

	define_names(&trace);
	for (int i = 0; i < EVENTS; i++) {
		event = next_event(&written);
		trace_writer_event(trace.writer, &event);
	}

	struct trace_reader *reader = finish_and_read(&trace);

	for (int i = 0; i < EVENTS; i++) {
		wanted = next_event(&expected);
		assert_true(trace_reader_next(reader, &event));
		assert_same_event(&event, &wanted);
	}
	assert_ends_whole(reader);
}

static void a_chunk_of_the_widest_events_fits(MAYBE_UNUSED void **state)
{
	struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
	struct trace_event event = {.type = TRACE_REALLOC};
	uint64_t random = 2;

	for (int i = 0; i < TRACE_MAX_CHUNK_EVENTS; i++) {
		event.pid = (uint32_t)seeded_next(&random);
		event.tid = (uint32_t)seeded_next(&random);
		event.time_ns = seeded_next(&random);
		event.addr = seeded_next(&random);
		event.old_addr = seeded_next(&random);
		event.size = seeded_next(&random);
		trace_writer_event(trace.writer, &event);
	}

	struct trace_reader *reader = finish_and_read(&trace);
	struct trace_event last;

	for (int i = 0; i < TRACE_MAX_CHUNK_EVENTS; i++)
		assert_true(trace_reader_next(reader, &last));
	assert_same_event(&last, &event);
	assert_ends_whole(reader);
}

static void equal_strings_and_stacks_share_ids(MAYBE_UNUSED void **state)
{
	struct memory_trace trace = memory_trace_new(0);
	uint32_t stack = memory_trace_call(&trace, TRACE_STACK_ROOT, "main");
	uint32_t id = trace_writer_string(trace.writer, "mai");

	assert_int_equal(trace_writer_string(trace.writer, "mai"), id);
	assert_int_not_equal(trace_writer_string(trace.writer, "main"), id);
	assert_int_equal(trace_writer_stack(trace.writer, TRACE_STACK_ROOT, 1), stack);
	assert_int_not_equal(trace_writer_stack(trace.writer, TRACE_STACK_CUT, 1), stack);
	assert_ends_whole(finish_and_read(&trace));
}

static void what_exceeds_a_limit_is_shortened_to_fit(MAYBE_UNUSED void **state)
{
	enum {
		TOO_LONG = 2 * TRACE_MAX_ARGV_BYTES
	};
	struct memory_trace trace = memory_trace_new(0);
	AUTO_FREE char *name = memset(xcalloc(1, TOO_LONG), 'x', TOO_LONG - 1);
	struct trace_event event = {.type = TRACE_EXEC, .argv = {name, TOO_LONG}};
	uint32_t stack = memory_trace_call(&trace, TRACE_STACK_ROOT, name);

	for (int depth = 1; depth < TRACE_MAX_STACK_DEPTH + 3; depth++)
		stack = trace_writer_stack(trace.writer, stack, 1);
	trace_writer_event(trace.writer, &event);

	struct trace_reader *reader = finish_and_read(&trace);
	const struct trace_names *names = trace_reader_names(reader);

	assert_true(trace_reader_next(reader, &event));
	assert_int_equal(strlen(event.argv.bytes), TRACE_MAX_ARGV_BYTES);
	assert_int_equal(event.argv.size, TRACE_MAX_ARGV_BYTES + 1);
	assert_int_equal(strlen(trace_location(names, 1)->frames[0].function),
			 TRACE_MAX_NAME_BYTES);
	assert_false(trace_stack(names, stack - 3).truncated);
	assert_true(trace_stack(names, stack).truncated);
	assert_ends_whole(reader);
}

static void a_write_error_sticks(MAYBE_UNUSED void **state)
{
	struct trace_writer *writer =
		trace_writer_new(open("/dev/full", O_WRONLY), &(struct trace_info){.engine = ""});

	for (int i = 0; i < 3 * TRACE_MAX_CHUNK_EVENTS; i++)
		trace_writer_event(writer, &(struct trace_event){.addr = (uint64_t)i});
	assert_int_equal(trace_writer_flush(writer), -ENOSPC);
	assert_int_equal(trace_writer_finish(writer, TRACE_ENDED_WHOLE, 0), -ENOSPC);
}

static void a_location_keeps_its_kind_build_id_and_signatures(MAYBE_UNUSED void **state)
{
	struct memory_trace trace = memory_trace_new(0);
	struct trace_frame frame = {.function = "fill", .signature = "fill(int)"};
	struct trace_event event;

	trace_writer_location(
		trace.writer,
		&(struct trace_location){"app.py", 0, &frame, 1, TRACE_FRAME_INTERPRETED, "ab12"});

	struct trace_reader *reader = finish_and_read(&trace);

	assert_false(trace_reader_next(reader, &event));

	const struct trace_location *location = trace_location(trace_reader_names(reader), 1);

	assert_int_equal(location->kind, TRACE_FRAME_INTERPRETED);
	assert_string_equal(location->build_id, "ab12");
	assert_string_equal(location->frames[0].signature, "fill(int)");
	trace_reader_free(reader);
}

static void a_limited_trace_nearly_fills_its_limit_and_is_complete(MAYBE_UNUSED void **state)
{
	for (uint64_t limit = TRACE_SMALLEST_LIMIT; limit <= 1 << 20; limit *= 4) {
		struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
		struct event_source written = {.random = limit}, expected = written;
		struct trace_event event;

		trace_writer_limit_size(trace.writer, limit);
		define_names(&trace);
		for (int extra = 0; extra < 1000; extra += trace_writer_is_full(trace.writer)) {
			event = next_event(&written);
			trace_writer_event(trace.writer, &event);
		}
		assert_int_equal(trace_writer_finish(trace.writer, TRACE_ENDED_WHOLE, 0), 0);
		assert_in_range(memory_trace_size(&trace), limit - 2048, limit);

		struct trace_reader *reader = trace_reader_open(trace.path);

		while (trace_reader_next(reader, &event)) {
			struct trace_event wanted = next_event(&expected);

			assert_same_event(&event, &wanted);
		}
		assert_true(trace_reader_outcome(reader)->reached_size_limit);
		assert_ends_whole(reader);
		close(trace.fd);
	}
}

static void the_index_gives_the_end_and_a_place_to_start(MAYBE_UNUSED void **state)
{
	enum {
		RESTART = 1 << 22,
		EVENTS = RESTART + 1000
	};
	struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
	uint32_t stack = memory_trace_call(&trace, TRACE_STACK_ROOT, "main");
	struct trace_event event;
	uint64_t end_ns, number = RESTART;

	for (uint64_t i = 0; i < EVENTS; i++)
		trace_writer_event(trace.writer, &(struct trace_event){.stack = stack,
								       .time_ns = i,
								       .addr = 32 * i,
								       .size = 8});

	struct trace_reader *reader = finish_and_read(&trace);

	assert_true(trace_reader_indexed_end(reader, &end_ns));
	assert_int_equal(end_ns, EVENTS - 1);
	trace_reader_skip_to(reader, RESTART + 500);
	for (; trace_reader_next(reader, &event); number++)
		assert_same_event(&event, &(struct trace_event){.stack = stack,
								.time_ns = number,
								.addr = 32 * number,
								.size = 8});
	assert_int_equal(number, EVENTS);
	assert_ends_whole(reader);
}

// Sizes, stacks and times are as random as the churn workload's; addresses are a free list's.
static void churn_takes_at_most_four_bytes_an_event(MAYBE_UNUSED void **state)
{
	enum {
		PAIRS = 200000,
		LIVE = 256,
		STACKS = 1024
	};
	struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
	struct trace_event live[LIVE] = {0};
	uint64_t random = 3, time_ns = 0, next_in_class[256] = {0};

	for (int i = 0; i < STACKS; i++)
		memory_trace_call(&trace, TRACE_STACK_ROOT, "leaf");
	for (int i = 0; i < PAIRS; i++) {
		struct trace_event *event = &live[i % LIVE];
		uint64_t size = 8 + seeded_below(&random, 16U << seeded_below(&random, 8));
		uint64_t class = size / 16;

		event->type = TRACE_FREE;
		event->time_ns = time_ns += 1000 + seeded_below(&random, 128);
		trace_writer_event(trace.writer, event);
		*event = (struct trace_event){.type = TRACE_ALLOC, .size = size};
		event->stack = 2 + seeded_below(&random, STACKS);
		event->addr = class << 24 | (next_in_class[class]++ % LIVE) * (class + 1) * 16;
		event->time_ns = time_ns += 3000 + seeded_below(&random, 256);
		trace_writer_event(trace.writer, event);
	}
	assert_int_equal(trace_writer_finish(trace.writer, TRACE_ENDED_WHOLE, 0), 0);
	assert_in_range(memory_trace_size(&trace), PAIRS, 4 * 2 * PAIRS);
	close(trace.fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_event_comes_back_across_chunks),
		cmocka_unit_test(a_chunk_of_the_widest_events_fits),
		cmocka_unit_test(equal_strings_and_stacks_share_ids),
		cmocka_unit_test(what_exceeds_a_limit_is_shortened_to_fit),
		cmocka_unit_test(a_write_error_sticks),
		cmocka_unit_test(a_location_keeps_its_kind_build_id_and_signatures),
		cmocka_unit_test(a_limited_trace_nearly_fills_its_limit_and_is_complete),
		cmocka_unit_test(the_index_gives_the_end_and_a_place_to_start),
		cmocka_unit_test(churn_takes_at_most_four_bytes_an_event),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
