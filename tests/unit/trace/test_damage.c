// Whatever happens to a file, the reader gives true events only, and says that some are missing.
#include <fcntl.h>

#include "events.h"
#include "unit.h"

enum {
	CHUNKS = 4,
	EVENTS_PER_CHUNK = 12,
	SEED = 5,
	REFUSED = -1
};

static uint8_t whole[1 << 14];
static size_t whole_size, header_end, chunk_ends[CHUNKS];

static int write_trace(MAYBE_UNUSED void **state)
{
	struct memory_trace trace = memory_trace_new(TRACE_HAS_HEAP);
	struct event_source source = {.random = SEED};

	header_end = memory_trace_size(&trace);
	define_names(&trace);
	for (int chunk = 0; chunk < CHUNKS; chunk++) {
		for (int i = 0; i < EVENTS_PER_CHUNK; i++) {
			struct trace_event event = next_event(&source);

			trace_writer_event(trace.writer, &event);
		}
		trace_writer_flush(trace.writer);
		chunk_ends[chunk] = memory_trace_size(&trace);
	}
	trace_writer_finish(trace.writer, TRACE_ENDED_WHOLE, 0);
	whole_size = (size_t)pread(trace.fd, whole, sizeof(whole), 0);
	return close(trace.fd);
}

static struct trace_reader *open_quietly(uint8_t *bytes, size_t size)
{
	AUTO_CLOSE int saved = dup(STDERR_FILENO);
	AUTO_CLOSE int null = open("/dev/null", O_WRONLY);

	if (saved < 0 || null < 0)
		abort();
	dup2(null, STDERR_FILENO);

	struct trace_reader *reader = trace_reader_new(fmemopen(bytes, size, "r"), "trace");

	dup2(saved, STDERR_FILENO);
	return reader;
}

// Returns the number of events, each of which must be the one written, or REFUSED.
static int read_back(uint8_t *bytes, size_t size, bool is_whole)
{
	struct trace_reader *reader = open_quietly(bytes, size);
	struct event_source source = {.random = SEED};
	int count = 0;

	if (!reader)
		return REFUSED;
	for (struct trace_event event; trace_reader_next(reader, &event); count++) {
		struct trace_event expected = next_event(&source);

		assert_same_event(&event, &expected);
	}
	assert_int_equal(!trace_reader_outcome(reader)->incomplete[0], is_whole);
	trace_reader_free(reader);
	return count;
}

static int events_before(size_t offset)
{
	int count = 0;

	for (int chunk = 0; chunk < CHUNKS; chunk++)
		count += chunk_ends[chunk] <= offset ? EVENTS_PER_CHUNK : 0;
	return offset < header_end ? REFUSED : count;
}

static void every_prefix_gives_its_whole_chunks(MAYBE_UNUSED void **state)
{
	for (size_t size = 1; size <= whole_size; size++)
		assert_int_equal(read_back(whole, size, size == whole_size), events_before(size));
}

static void a_flipped_bit_in_any_byte_costs_only_the_chunks_from_there(MAYBE_UNUSED void **state)
{
	uint64_t random = SEED;

	for (size_t offset = 0; offset < whole_size; offset++) {
		uint8_t bit = (uint8_t)(1 << seeded_below(&random, 8));

		whole[offset] ^= bit;
		assert_int_equal(read_back(whole, whole_size, false), events_before(offset));
		whole[offset] ^= bit;
	}
}

static void a_missing_chunk_is_noticed(MAYBE_UNUSED void **state)
{
	uint8_t spliced[sizeof(whole)];
	uint8_t *end = mempcpy(spliced, whole, chunk_ends[0]);

	end = mempcpy(end, whole + chunk_ends[1], whole_size - chunk_ends[1]);
	assert_int_equal(read_back(spliced, (size_t)(end - spliced), false), EVENTS_PER_CHUNK);
}

static void bytes_after_the_ending_are_noticed(MAYBE_UNUSED void **state)
{
	assert_int_equal(read_back(whole, whole_size + 1, false), CHUNKS * EVENTS_PER_CHUNK);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_prefix_gives_its_whole_chunks),
		cmocka_unit_test(a_flipped_bit_in_any_byte_costs_only_the_chunks_from_there),
		cmocka_unit_test(a_missing_chunk_is_noticed),
		cmocka_unit_test(bytes_after_the_ending_are_noticed),
	};

	return cmocka_run_group_tests(tests, write_trace, NULL);
}
