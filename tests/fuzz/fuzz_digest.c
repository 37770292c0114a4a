// `watch` reads back the last file in its folder, which may hold any events in any order. Each
// eight bytes of the input are one event, or a request to shrink the digest.
//
// SOURCES: trace/*.c record/watch/definitions.c record/watch/digest*.c record/watch/summary.c
// LIBRARIES: m xxhash zstd
#include "fuzz.h"
#include "record/watch/digest.h"
#include "trace/reader.h"

enum {
	STACKS = 8
};

static void take(struct digest *digest, const uint8_t *bytes, uint64_t time_ns)
{
	uint32_t pid = bytes[1] % 4 + (bytes[1] & 4 ? FIRST_GROUP_PID : 0);
	const struct trace_history history = {bytes[4],
					      bytes[5],
					      bytes[6],
					      bytes[4],
					      bytes[5],
					      .samples = bytes[6],
					      .before_ms = bytes[7] & 15,
					      .after_ms = bytes[7] >> 4,
					      .unshown_bytes = bytes[5]};
	const struct trace_pressure pressure = {bytes[4] % TRACE_PRESSURE_STATES};
	enum trace_event_type type = bytes[0] % (TRACE_PRESSURE + 2);
	struct trace_event event = {type > TRACE_PRESSURE ? TRACE_UNCERTAINTY : type, pid, pid,
				    .time_ns = time_ns};
	size_t size;
	const char **text = trace_event_text(&event, &size);

	if (text)
		*text = bytes[4] & 1 ? "one" : "two";
	if (event.type == TRACE_EXEC || event.type == TRACE_TITLE)
		event.argv.size = bytes[4] & 2 ? sizeof("one") : 0;
	if (event.type <= TRACE_REALLOC)
		event = (struct trace_event){event.type,
					     pid,
					     pid,
					     .time_ns = time_ns,
					     .addr = bytes[4] % 16,
					     .old_addr = bytes[5] % 16,
					     .size = (uint64_t)bytes[6] << bytes[7] % 57};
	if (event.type == TRACE_UNCERTAINTY)
		event.uncertainty = (__typeof__(event.uncertainty)){
			bytes[4], (uint64_t)bytes[5] << bytes[7] % 57,
			(uint64_t)bytes[6] << bytes[7] % 57};
	if (event.type == TRACE_FORK)
		event.fork = (__typeof__(event.fork)){bytes[4] % 4, bytes[5] & 1};
	if (event.type == TRACE_HISTORY)
		event.history = &history;
	if (event.type == TRACE_PRESSURE)
		event.pressure = &pressure;
	if (event.type == TRACE_SUMMARY)
		event.size = bytes[4] % (TRACE_SUMMARY_ENDS + 1);
	event.stack = bytes[2] % STACKS;
	digest_take(digest, &event);
}

static void check_summary(struct digest *digest, struct definitions *definitions)
{
	byte_buffer file = {0};
	struct trace_writer *writer = trace_writer_new_in_memory(&file, &(struct trace_info){0});
	struct trace_event event;

	definitions_start_file(definitions, writer);
	digest_write_summary(digest, definitions, digest->now_ns);
	REQUIRE(!trace_writer_finish(writer, TRACE_ENDED_WHOLE, digest->now_ns));

	struct trace_reader *reader = trace_reader_new(fmemopen(file.items, file.count, "r"), NULL);

	while (trace_reader_next(reader, &event))
		continue;
	REQUIRE(!*trace_reader_outcome(reader)->incomplete);
	trace_reader_free(reader);
	vec_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct trace_frame frame = {"function"};
	struct digest digest = {.sample_bytes = 4096, .other_stack = STACKS - 1};
	struct definitions definitions;
	uint64_t time_ns = 0;

	definitions_init(&definitions);

	uint32_t location = definitions_location(
		&definitions, &(struct trace_location){"app", 0, &frame, 1}, false);

	for (uint32_t stack = TRACE_STACK_CUT; stack < STACKS - 1; stack++)
		definitions_stack(&definitions, stack, location);
	for (; size >= 8; data += 8, size -= 8) {
		if (data[0] == 0xff)
			digest_unlist(&digest);
		else if (data[0] >= 0xf0)
			digest_shrink(&digest, data[1], data[2] & 1);
		else
			take(&digest, data, time_ns += 1ULL << data[3] % 64);
	}
	check_summary(&digest, &definitions);
	digest_free(&digest);
	definitions_free(&definitions);
	return 0;
}
