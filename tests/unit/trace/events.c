#include "events.h"

#include "unit.h"

void define_names(struct memory_trace *trace)
{
	assert_int_equal(trace_writer_string(trace->writer, "malloc"), 1);
	assert_int_equal(trace_writer_string(trace->writer, "calloc"), 2);
	for (uint32_t id = 2; id < EVENT_STACKS; id++)
		assert_int_equal(memory_trace_call(trace, id / 2, "function"), id);
}

static uint64_t any_width(uint64_t *random)
{
	uint64_t value = seeded_next(random);

	return value >> seeded_below(random, 64);
}

static uint64_t some_address(struct event_source *source)
{
	uint64_t *known = &source->addresses[seeded_below(&source->random, EVENT_ADDRESSES)];

	if (!seeded_below(&source->random, 8))
		*known = any_width(&source->random);
	else if (!seeded_below(&source->random, 4))
		*known += 32;
	return *known;
}

static void fill_call(struct event_source *source, struct trace_event *event)
{
	uint64_t *random = &source->random;

	if (event->type != TRACE_FREE && event->type != TRACE_MUNMAP)
		event->stack = seeded_below(random, EVENT_STACKS);
	if (event->type == TRACE_SAMPLE)
		return;
	event->fn = 1 + !seeded_below(random, 8);
	event->addr = some_address(source);
	if (event->type != TRACE_FREE)
		event->size = seeded_below(random, 2) ? 24 : any_width(random);
	if (event->type == TRACE_ALLOC || event->type == TRACE_REALLOC)
		event->sample_bytes = event->size % 5 ? 0 : (uint32_t)event->addr;
	if (event->type == TRACE_REALLOC)
		event->old_addr = some_address(source);
}

struct trace_event next_event(struct event_source *source)
{
	uint64_t *random = &source->random;
	struct trace_event event;

	memset(&event, 0, sizeof(event));
	event.type = seeded_below(random, seeded_below(random, 4) ? TRACE_MMAP : TRACE_EVENT_TYPES);
	if (event.type == TRACE_LOST) // it would make the trace incomplete
		event.type = TRACE_ALLOC;
	event.pid = seeded_below(random, 20) ? 7 : (uint32_t)any_width(random);
	event.tid = event.pid + !seeded_below(random, 3);
	source->time_ns +=
		seeded_below(random, 50) ? seeded_below(random, 300) - 20ULL : any_width(random);
	event.time_ns = source->time_ns;
	if (event.type <= TRACE_SAMPLE) {
		fill_call(source, &event);
	} else if (event.type == TRACE_USAGE) {
		event.usage.peak_rss_bytes =
			any_width(random) >> 2; // the format has 62 bits for it
		event.usage.peak_kind = seeded_below(random, TRACE_PEAK_OF_TREE + 1);
		event.usage.user_ns = any_width(random);
		event.usage.system_ns = any_width(random);
	} else if (event.type == TRACE_RSS || event.type == TRACE_FOOTPRINT ||
		   event.type == TRACE_RESIDENT) {
		event.stack = event.type == TRACE_RESIDENT ? seeded_below(random, EVENT_STACKS) : 0;
		event.rss.anon = any_width(random);
		event.rss.file = any_width(random);
		event.rss.shared = any_width(random);
	} else if (event.type == TRACE_RMAP) {
		event.rmap.member = seeded_below(random, 3);
		event.rmap.pages = (int64_t)seeded_next(random);
		event.rmap.addr = event.rmap.pages % 2 ? (uint64_t)event.rmap.pages << 12 : 0;
	} else if (event.type == TRACE_FORK) {
		event.fork.parent_pid = (uint32_t)any_width(random);
		event.fork.shares_memory = seeded_below(random, 2);
	} else if (event.type == TRACE_EXEC || event.type == TRACE_TITLE) {
		event.argv.bytes = "ls\0\0-l";
		event.argv.size = sizeof("ls\0\0-l");
	} else if (event.type == TRACE_EXIT) {
		event.status = (int)seeded_below(random, 256);
		event.signal = event.status > 128 ? event.status - 128 : 0;
	} else if (event.type == TRACE_FAILED || event.type == TRACE_READING) {
		event.size = any_width(random);
	} else if (event.type == TRACE_UNREACHABLE) {
		event.unreachable.addr = some_address(source);
		event.unreachable.indirect = seeded_below(random, 2);
		event.unreachable.in_cycle = seeded_below(random, 2);
		event.unreachable.is_inherited = seeded_below(random, 2);
		event.stack =
			event.unreachable.is_inherited ? seeded_below(random, EVENT_STACKS) : 0;
	} else if (event.type == TRACE_HISTORY) {
		static const struct trace_history history = {
			1, 2, 3, UINT64_MAX, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17};

		event.stack = seeded_below(random, EVENT_STACKS);
		event.history = &history;
	} else if (event.type == TRACE_PRESSURE) {
		static const struct trace_pressure pressure = {
			TRACE_PRESSURE_KILLED, UINT64_MAX, 1, 4, 5, 6, 7, 8, 9};

		event.pressure = &pressure;
	} else if (event.type >= TRACE_HOLDER && event.type <= TRACE_HOLDER_SCAN) {
		event.stack = seeded_below(random, EVENT_STACKS);
		event.holder.step = seeded_below(random, TRACE_SCAN_OCCASIONS);
		event.holder.other = (uint32_t)any_width(random);
		event.holder.bytes = any_width(random);
		event.holder.blocks = any_width(random);
	} else if (event.type == TRACE_SUMMARY) {
		event.size = seeded_below(random, TRACE_SUMMARY_ENDS + 1);
	} else if (event.type == TRACE_UNCERTAINTY) {
		event.uncertainty.thinnest_interval = any_width(random);
		event.uncertainty.hidden_bytes = any_width(random);
		event.uncertainty.bias_bytes = any_width(random);
	} else if (event.type == TRACE_RSS_PART) {
		event.part.kind = seeded_below(random, TRACE_RSS_PARTS);
		event.part.bytes = any_width(random);
	} else if (event.type == TRACE_REGION) {
		event.region.name = seeded_below(random, 2) ? "" : "parse";
		event.region.start = seeded_below(random, 2);
	} else {
		event.text = "it is static";
	}
	return event;
}

void assert_same_event(const struct trace_event *actual, const struct trace_event *expected)
{
	assert_int_equal(actual->type, expected->type);
	assert_int_equal(actual->pid, expected->pid);
	assert_int_equal(actual->tid, expected->tid);
	assert_int_equal(actual->time_ns, expected->time_ns);
	assert_int_equal(actual->fn, expected->fn);
	assert_int_equal(actual->stack, expected->stack);
	assert_int_equal(actual->sample_bytes, expected->sample_bytes);
	if (expected->type == TRACE_EXEC || expected->type == TRACE_TITLE) {
		assert_int_equal(actual->argv.size, expected->argv.size);
		assert_memory_equal(actual->argv.bytes, expected->argv.bytes, expected->argv.size);
	} else if (expected->type == TRACE_REGION) {
		assert_string_equal(actual->region.name, expected->region.name);
		assert_int_equal(actual->region.start, expected->region.start);
	} else if (expected->type == TRACE_UNSEEN || expected->type == TRACE_PARTLY_SEEN ||
		   expected->type == TRACE_THREAD_NAME || expected->type == TRACE_SCAN ||
		   expected->type == TRACE_SOURCE) {
		assert_string_equal(actual->text, expected->text);
	} else if (expected->type == TRACE_HISTORY) {
		assert_memory_equal(actual->history, expected->history, sizeof(*actual->history));
	} else if (expected->type == TRACE_PRESSURE) {
		assert_memory_equal(actual->pressure, expected->pressure,
				    sizeof(*actual->pressure));
	} else if (expected->type == TRACE_FORK) {
		assert_int_equal(actual->fork.parent_pid, expected->fork.parent_pid);
		assert_int_equal(actual->fork.shares_memory, expected->fork.shares_memory);
	} else if (expected->type == TRACE_RMAP) {
		assert_int_equal(actual->rmap.member, expected->rmap.member);
		assert_int_equal(actual->rmap.pages, expected->rmap.pages);
		assert_int_equal(actual->rmap.addr, expected->rmap.addr);
	} else if (expected->type == TRACE_EXIT) {
		assert_int_equal(actual->status, expected->status);
		assert_int_equal(actual->signal, expected->signal);
	} else {
		// These three numbers overlay those of the remaining types.
		assert_int_equal(actual->addr, expected->addr);
		assert_int_equal(actual->size, expected->size);
		assert_int_equal(actual->old_addr, expected->old_addr);
		if (expected->type == TRACE_USAGE)
			assert_int_equal(actual->usage.peak_kind, expected->usage.peak_kind);
	}
}
