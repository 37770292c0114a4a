#include "trace/decoder.h"

// Takes a number if it is `wanted`, and otherwise gives `predicted`. Neither that nor the number's
// length can be predicted by the CPU, so two bytes are always read, and only the cursors' steps
// depend on them. A cursor may so pass its end by a byte, which ends the decoding.
static inline uint64_t take_if(struct decoder *decoder, enum field field, bool wanted,
			       uint64_t predicted)
{
	struct cursor *columns = &decoder->columns[(size_t)field * COLUMNS_PER_FIELD];
	const uint8_t *first = columns[0].next, *second = columns[1].next;
	uint64_t has_second = wanted & *first >> 7;
	uint64_t value = (*first & 0x7fU) | ((uint64_t)*second << 7 & -has_second);

	columns[0].next = first += wanted;
	columns[1].next = second += has_second;
	if (__builtin_expect((first > columns[0].end) | (second > columns[1].end), false))
		decoder->malformed = true;
	if (value >= 1 << 14) {
		value = (value & 0x3fff) | cursor_varint(&columns[2]) << 14;
		decoder->malformed |= columns[2].overrun;
	}
	return predicted ^ ((value ^ predicted) & -(uint64_t)wanted);
}

static inline uint64_t take(struct decoder *decoder, enum field field)
{
	return take_if(decoder, field, true, 0);
}

static void take_thread(struct decoder *decoder)
{
	struct predictor *predictor = &decoder->predictor;
	struct thread_id thread = predictor->previous_thread;
	uint64_t code = take(decoder, FIELD_THREAD);

	if (code) {
		thread.pid = (uint32_t)(predictor->thread.pid + unzigzag(code - 1));
		thread.tid = (uint32_t)(thread.pid + unzigzag(take(decoder, FIELD_THREAD)));
	}
	predictor_switch_thread(predictor, thread);
}

static uint64_t take_freed_block(struct decoder *decoder)
{
	struct predictor *predictor = &decoder->predictor;
	uint64_t age = take(decoder, FIELD_FREE_AGE);

	if (!age)
		return predictor->freed_addr += unpack_distance(take(decoder, FIELD_FREE_DELTA));

	uint32_t index = predictor_look_back(predictor, age - 1);

	predictor_freed(predictor, index);
	return predictor->recent[index].addr;
}

static uint64_t take_new_block(struct decoder *decoder, enum address_source source, uint64_t size)
{
	struct predictor *predictor = &decoder->predictor;
	uint16_t bin = predictor_bin(predictor, size);
	uint64_t addr;

	if (source == ADDRESS_FREED) {
		addr = predictor_freed_addr(predictor, bin);
	} else if (source == ADDRESS_ADJACENT) {
		addr = predictor->adjacent_addr;
	} else if (source == ADDRESS_RECENT) {
		uint64_t age = take(decoder, FIELD_ALLOC_AGE);

		addr = predictor->recent[predictor_look_back(predictor, age)].addr;
	} else {
		addr = predictor->bins[bin].last_addr +
		       unpack_distance(take(decoder, FIELD_ALLOC_DELTA));
	}
	predictor_allocated(predictor, addr, size, bin, source);
	return addr;
}

static void take_allocation(struct decoder *decoder, unsigned head, struct trace_event *event)
{
	struct predictor *predictor = &decoder->predictor;
	struct predicted_site *previous = predictor_site(predictor, predictor->stack);

	previous->next_stack =
		(uint32_t)take_if(decoder, FIELD_STACK, head & HEAD_STACK, previous->next_stack);
	event->stack = predictor->stack = previous->next_stack;

	struct predicted_site *site = predictor_site(predictor, event->stack);

	site->size = take_if(decoder, FIELD_SIZE, head & HEAD_SIZE, site->size);
	if (head & HEAD_FUNCTION) {
		site->fn = (uint32_t)take(decoder, FIELD_FUNCTION);
		site->sample_bytes =
			(uint32_t)take_if(decoder, FIELD_FUNCTION, decoder->has_intervals, 0);
	}
	event->sample_bytes = site->sample_bytes ?: decoder->sample_bytes;
	event->size = site->size;
	event->fn = site->fn;
	event->addr = take_new_block(decoder, head >> HEAD_ADDRESS_SHIFT, event->size);
}

// Copies counted bytes, and ends them with a NUL that decoder->text.count does not count.
static const char *take_text(struct decoder *decoder, size_t limit)
{
	size_t size;
	const char *bytes = cursor_counted(&decoder->columns[COLUMN_DETAILS], &size);

	decoder->malformed |= size > limit;
	decoder->text.count = 0;
	buffer_put_raw(&decoder->text, bytes, size);
	buffer_put_raw(&decoder->text, "", 1);
	decoder->text.count = size;
	return (const char *)decoder->text.items;
}

static void take_argv(struct decoder *decoder, struct trace_event *event)
{
	event->argv.bytes = take_text(decoder, TRACE_MAX_ARGV_BYTES);
	event->argv.size = decoder->text.count;
	if (event->argv.size && event->argv.bytes[event->argv.size - 1])
		event->argv.size++; // a shortened last argument
}

static void take_scan_result(struct decoder *decoder, struct trace_event *event)
{
	struct cursor *in = &decoder->columns[COLUMN_DETAILS];

	switch (event->type) {
	case TRACE_UNREACHABLE: {
		event->unreachable.addr = cursor_varint(in);

		uint64_t bits = cursor_varint(in);

		event->unreachable.indirect = bits & 1;
		event->unreachable.in_cycle = bits & 2;
		event->unreachable.is_inherited = bits & 4;
		if (event->unreachable.is_inherited)
			event->stack = (uint32_t)cursor_varint(in);
		break;
	}
	case TRACE_RESIDENT:
		event->stack = (uint32_t)cursor_varint(in);
		event->resident.live = cursor_varint(in);
		event->resident.pinned = cursor_varint(in);
		event->resident.mapped = cursor_varint(in);
		break;
	case TRACE_RSS_PART:
		event->part.kind = (uint8_t)cursor_varint(in);
		event->part.bytes = cursor_varint(in);
		decoder->malformed |= event->part.kind >= TRACE_RSS_PARTS;
		break;
	case TRACE_HOLDER:
	case TRACE_HELD:
	case TRACE_SHARED:
	case TRACE_HOLDER_SCAN:
		event->fn = (uint32_t)cursor_varint(in);
		event->stack = (uint32_t)cursor_varint(in);
		event->holder.step = (uint32_t)cursor_varint(in);
		event->holder.other = (uint32_t)cursor_varint(in);
		event->holder.bytes = cursor_varint(in);
		event->holder.blocks = cursor_varint(in);
		decoder->malformed |= event->type == TRACE_HOLDER_SCAN &&
				      event->holder_scan.occasion >= TRACE_SCAN_OCCASIONS;
		break;
	case TRACE_READING:
		event->size = cursor_varint(in);
		break;
	default:
		decoder->malformed = true;
	}
}

static void take_usage(struct cursor *in, struct trace_event *event)
{
	uint64_t peak = cursor_varint(in);

	event->usage.peak_rss_bytes = peak % (1ULL << PEAK_KIND_SHIFT);
	event->usage.peak_kind =
		(enum trace_peak_kind)MIN(peak >> PEAK_KIND_SHIFT, TRACE_PEAK_OF_TREE);
	event->usage.user_ns = cursor_varint(in);
	event->usage.system_ns = cursor_varint(in);
}

static void take_exit(struct cursor *in, struct trace_event *event)
{
	uint64_t signal_and_status = cursor_varint(in);

	event->status = (int)(uint32_t)signal_and_status;
	event->signal = (uint8_t)(signal_and_status >> 32);
}

static void *take_figures(struct cursor *in, void *figures, size_t size)
{
	for (size_t i = 0; i < size / sizeof(uint64_t); i++)
		((uint64_t *)figures)[i] = cursor_varint(in);
	return figures;
}

static __attribute__((noinline)) void take_details(struct decoder *decoder,
						   struct trace_event *event)
{
	struct cursor *in = &decoder->columns[COLUMN_DETAILS];

	event->type = (uint8_t)cursor_varint(in);
	switch (event->type) {
	case TRACE_MMAP:
	case TRACE_MUNMAP:
		event->fn = (uint32_t)cursor_varint(in);
		event->addr = cursor_varint(in);
		event->size = cursor_varint(in);
		if (event->type == TRACE_MMAP)
			event->stack = (uint32_t)cursor_varint(in);
		break;
	case TRACE_SAMPLE:
		event->stack = (uint32_t)cursor_varint(in);
		break;
	case TRACE_RSS:
	case TRACE_FOOTPRINT:
		event->rss.anon = cursor_varint(in);
		event->rss.file = cursor_varint(in);
		event->rss.shared = cursor_varint(in);
		break;
	case TRACE_RMAP:
		event->rmap.member = (uint8_t)cursor_varint(in);
		event->rmap.pages = (int64_t)unzigzag(cursor_varint(in));
		event->rmap.addr =
			event->rmap.member & TRACE_RMAP_HAS_ADDRESS ? cursor_varint(in) : 0;
		event->rmap.member &= ~TRACE_RMAP_HAS_ADDRESS;
		decoder->malformed |= event->rmap.member > TRACE_RSS_SHARED;
		break;
	case TRACE_FORK:
		event->fork.parent_pid = (uint32_t)cursor_varint(in);
		event->fork.shares_memory = cursor_varint(in);
		break;
	case TRACE_EXEC:
	case TRACE_TITLE:
		take_argv(decoder, event);
		break;
	case TRACE_EXIT:
		take_exit(in, event);
		break;
	case TRACE_USAGE:
		take_usage(in, event);
		break;
	case TRACE_REGION:
		event->region.start = cursor_varint(in);
		event->region.name = take_text(decoder, TRACE_MAX_NAME_BYTES);
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
	case TRACE_THREAD_NAME:
	case TRACE_SOURCE:
	case TRACE_SCAN:
		event->text = take_text(decoder, TRACE_MAX_NAME_BYTES);
		break;
	case TRACE_LOST:
		event->lost = cursor_varint(in);
		break;
	case TRACE_FAILED:
		event->fn = (uint32_t)cursor_varint(in);
		event->size = cursor_varint(in);
		event->stack = (uint32_t)cursor_varint(in);
		break;
	case TRACE_HISTORY:
		event->stack = (uint32_t)cursor_varint(in);
		event->history = take_figures(in, &decoder->history, sizeof(decoder->history));
		break;
	case TRACE_SUMMARY:
		event->size = cursor_varint(in);
		decoder->malformed |= event->size > TRACE_SUMMARY_CLOCK;
		break;
	case TRACE_UNCERTAINTY:
		event->uncertainty.thinnest_interval = cursor_varint(in);
		event->uncertainty.hidden_bytes = cursor_varint(in);
		event->uncertainty.bias_bytes = cursor_varint(in);
		break;
	case TRACE_PRESSURE:
		event->pressure = take_figures(in, &decoder->pressure, sizeof(decoder->pressure));
		decoder->malformed |= event->pressure->state >= TRACE_PRESSURE_STATES;
		break;
	default:
		take_scan_result(decoder, event);
	}
	decoder->malformed |= in->overrun;
}

static void take_event(struct decoder *decoder, struct trace_event *event)
{
	struct predictor *predictor = &decoder->predictor;
	unsigned head = *decoder->columns[COLUMN_HEADS].next++;
	unsigned kind = head & HEAD_KIND_MASK;
	bool allocates = kind == HEAD_ALLOC || kind == HEAD_REALLOC;

	if (head & HEAD_THREAD)
		take_thread(decoder);
	predictor->time_ns +=
		unzigzag(take(decoder, allocates ? FIELD_ALLOC_TIME : FIELD_OTHER_TIME));
	*event = (struct trace_event){
		.pid = predictor->thread.pid,
		.tid = predictor->thread.tid,
		.time_ns = predictor->time_ns,
	};
	if (allocates) {
		event->type = kind == HEAD_ALLOC ? TRACE_ALLOC : TRACE_REALLOC;
		if (kind == HEAD_REALLOC)
			event->old_addr = take_freed_block(decoder);
		take_allocation(decoder, head, event);
	} else if (kind == HEAD_FREE) {
		if (head & HEAD_FUNCTION)
			predictor->free_fn = (uint32_t)take(decoder, FIELD_FUNCTION);
		event->type = TRACE_FREE;
		event->fn = predictor->free_fn;
		event->addr = take_freed_block(decoder);
	} else {
		take_details(decoder, event);
	}
}

__attribute__((flatten)) size_t decoder_read(struct decoder *decoder,
					     const struct trace_names *names,
					     struct trace_event *events, size_t limit)
{
	const struct cursor *heads = &decoder->columns[COLUMN_HEADS];

	limit = MIN(limit, (size_t)(heads->end - heads->next));
	for (size_t count = 0; count < limit; count++) {
		struct trace_event *event = &events[count];

		take_event(decoder, event);
		if (decoder->malformed || event->fn >= names->strings.count ||
		    event->stack >= names->stacks.count) {
			decoder->malformed = true;
			return count;
		}
		if (event->type > TRACE_REALLOC)
			return count + 1;
	}
	return limit;
}
