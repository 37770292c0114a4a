#include "trace/encoder.h"

#define HOT static inline __attribute__((always_inline))

void encoder_init(struct encoder *encoder)
{
	// An event stores at most two numbers in a field. Pages that are never used cost nothing.
	for (unsigned column = 0; column <= COLUMN_HEADS; column++)
		encoder->start[column] =
			xmalloc((size_t)TRACE_MAX_CHUNK_EVENTS * 2 * MAX_VARINT_BYTES);
	encoder_start_chunk(encoder);
}

void encoder_free(struct encoder *encoder)
{
	for (unsigned column = 0; column <= COLUMN_HEADS; column++)
		free(encoder->start[column]);
	vec_free(&encoder->details);
}

void encoder_start_chunk(struct encoder *encoder)
{
	memcpy(encoder->next, encoder->start, sizeof(encoder->next));
	encoder->details.count = 0;
}

void encoder_restart(struct encoder *encoder)
{
	memset(&encoder->predictor, 0, sizeof(encoder->predictor));
}

// Stores the value if `wanted`. Neither that nor the value's length can be predicted by the CPU,
// so the bytes are always written and only the cursors' steps depend on them.
HOT void put_if(struct encoder *encoder, enum field field, uint64_t value, bool wanted)
{
	uint8_t **next = &encoder->next[(size_t)field * COLUMNS_PER_FIELD];
	uint8_t *first = next[0], *second = next[1];
	bool has_second = value >= 1 << 7, has_rest = value >= 1 << 14;

	next[0] = first + wanted;
	next[1] = second + (wanted & has_second);
	*first = (uint8_t)(value | (unsigned)has_second << 7);
	*second = (uint8_t)(value >> 7 | (unsigned)has_rest << 7);
	if (wanted & has_rest)
		next[2] = varint_store(next[2], value >> 14);
}

HOT void put(struct encoder *encoder, enum field field, uint64_t value)
{
	put_if(encoder, field, value, true);
}

HOT unsigned put_thread(struct encoder *encoder, const struct trace_event *event)
{
	struct predictor *predictor = &encoder->predictor;
	struct thread_id previous = predictor->previous_thread;

	if (event->pid == predictor->thread.pid && event->tid == predictor->thread.tid)
		return 0;
	if (event->pid == previous.pid && event->tid == previous.tid) {
		put(encoder, FIELD_THREAD, 0);
	} else {
		put(encoder, FIELD_THREAD,
		    zigzag((uint64_t)event->pid - predictor->thread.pid) + 1);
		put(encoder, FIELD_THREAD, zigzag((uint64_t)event->tid - event->pid));
	}
	predictor_switch_thread(predictor, (struct thread_id){event->pid, event->tid});
	return HEAD_THREAD;
}

HOT unsigned put_function(struct encoder *encoder, uint32_t *predicted, uint32_t fn)
{
	if (fn == *predicted)
		return 0;
	*predicted = fn;
	put(encoder, FIELD_FUNCTION, fn);
	return HEAD_FUNCTION;
}

HOT void put_freed_block(struct encoder *encoder, uint64_t addr)
{
	struct predictor *predictor = &encoder->predictor;
	uint32_t index = *encoder_recent_slot(encoder, addr);

	if (predictor->recent[index].addr == addr) {
		put(encoder, FIELD_FREE_AGE, predictor_look_back(predictor, index) + 1);
		predictor_freed(predictor, index);
	} else {
		put(encoder, FIELD_FREE_AGE, 0);
		put(encoder, FIELD_FREE_DELTA, pack_distance(addr - predictor->freed_addr));
		predictor->freed_addr = addr;
	}
}

HOT enum address_source put_new_block(struct encoder *encoder, uint64_t addr, uint64_t size)
{
	struct predictor *predictor = &encoder->predictor;
	uint16_t bin = predictor_bin(predictor, size);
	uint16_t *slot = encoder_recent_slot(encoder, addr);
	enum address_source source;

	if (addr == predictor_freed_addr(predictor, bin)) {
		source = ADDRESS_FREED;
	} else if (addr == predictor->adjacent_addr) {
		source = ADDRESS_ADJACENT;
	} else if (addr == predictor->recent[*slot].addr) {
		source = ADDRESS_RECENT;
		put(encoder, FIELD_ALLOC_AGE, predictor_look_back(predictor, *slot));
	} else {
		source = ADDRESS_DELTA;
		put(encoder, FIELD_ALLOC_DELTA,
		    pack_distance(addr - predictor->bins[bin].last_addr));
	}
	predictor_allocated(predictor, addr, size, bin, source);
	*slot = (uint16_t)predictor->newest;
	return source;
}

HOT unsigned put_allocation(struct encoder *encoder, const struct trace_event *event)
{
	struct predictor *predictor = &encoder->predictor;
	uint32_t stack = event->stack;
	uint64_t size = event->size;
	struct predicted_site *previous = predictor_site(predictor, predictor->stack);
	struct predicted_site *site = predictor_site(predictor, stack);
	bool new_stack = stack != previous->next_stack, new_size = size != site->size;
	unsigned head = new_stack * HEAD_STACK | new_size * HEAD_SIZE;

	previous->next_stack = predictor->stack = stack;
	site->size = size;
	put_if(encoder, FIELD_STACK, stack, new_stack);
	put_if(encoder, FIELD_SIZE, size, new_size);
	if ((event->fn != site->fn) | (event->sample_bytes != site->sample_bytes)) {
		head |= HEAD_FUNCTION;
		put(encoder, FIELD_FUNCTION, site->fn = event->fn);
		put(encoder, FIELD_FUNCTION, site->sample_bytes = event->sample_bytes);
	}
	return head | put_new_block(encoder, event->addr, size) << HEAD_ADDRESS_SHIFT;
}

static void put_text(byte_buffer *out, const char *text)
{
	buffer_put_counted(out, text, text ? strnlen(text, TRACE_MAX_NAME_BYTES) : 0);
}

#define PUT_NUMBERS(out, ...)                                                                      \
	do {                                                                                       \
		const uint64_t numbers[] = {__VA_ARGS__};                                          \
		for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)                                   \
			buffer_put_varint(out, numbers[i]);                                        \
	} while (0)

// A struct whose members are all 64-bit numbers.
static void put_figures(byte_buffer *out, const void *figures, size_t size)
{
	for (size_t i = 0; i < size / sizeof(uint64_t); i++)
		buffer_put_varint(out, ((const uint64_t *)figures)[i]);
}

static __attribute__((noinline)) void put_details(byte_buffer *out, const struct trace_event *event)
{
	buffer_put_varint(out, event->type);
	switch (event->type) {
	case TRACE_MMAP:
		PUT_NUMBERS(out, event->fn, event->addr, event->size, event->stack);
		break;
	case TRACE_MUNMAP:
		PUT_NUMBERS(out, event->fn, event->addr, event->size);
		break;
	case TRACE_SAMPLE:
		PUT_NUMBERS(out, event->stack);
		break;
	case TRACE_RSS:
	case TRACE_FOOTPRINT:
		PUT_NUMBERS(out, event->rss.anon, event->rss.file, event->rss.shared);
		break;
	case TRACE_RMAP:
		PUT_NUMBERS(out,
			    event->rmap.member | (event->rmap.addr ? TRACE_RMAP_HAS_ADDRESS : 0),
			    zigzag((uint64_t)event->rmap.pages));
		if (event->rmap.addr)
			PUT_NUMBERS(out, event->rmap.addr);
		break;
	case TRACE_FORK:
		PUT_NUMBERS(out, event->fork.parent_pid, event->fork.shares_memory);
		break;
	case TRACE_EXEC:
	case TRACE_TITLE:
		buffer_put_counted(out, event->argv.bytes,
				   MIN(event->argv.size, (size_t)TRACE_MAX_ARGV_BYTES));
		break;
	case TRACE_EXIT:
		PUT_NUMBERS(out, (uint64_t)(uint32_t)event->signal << 32 | (uint32_t)event->status);
		break;
	case TRACE_USAGE:
		PUT_NUMBERS(out,
			    event->usage.peak_rss_bytes | (uint64_t)event->usage.peak_kind
								  << PEAK_KIND_SHIFT,
			    event->usage.user_ns, event->usage.system_ns);
		break;
	case TRACE_REGION:
		PUT_NUMBERS(out, event->region.start);
		put_text(out, event->region.name);
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
	case TRACE_THREAD_NAME:
	case TRACE_SOURCE:
	case TRACE_SCAN:
		put_text(out, event->text);
		break;
	case TRACE_LOST:
		PUT_NUMBERS(out, event->lost);
		break;
	case TRACE_FAILED:
		PUT_NUMBERS(out, event->fn, event->size, event->stack);
		break;
	case TRACE_UNREACHABLE:
		PUT_NUMBERS(out, event->unreachable.addr,
			    (uint64_t)event->unreachable.indirect |
				    (uint64_t)event->unreachable.in_cycle << 1 |
				    (uint64_t)event->unreachable.is_inherited << 2);
		if (event->unreachable.is_inherited)
			PUT_NUMBERS(out, event->stack);
		break;
	case TRACE_RESIDENT:
		PUT_NUMBERS(out, event->stack, event->resident.live, event->resident.pinned,
			    event->resident.mapped);
		break;
	case TRACE_RSS_PART:
		PUT_NUMBERS(out, event->part.kind, event->part.bytes);
		break;
	case TRACE_READING:
	case TRACE_SUMMARY:
		PUT_NUMBERS(out, event->size);
		break;
	case TRACE_UNCERTAINTY:
		PUT_NUMBERS(out, event->uncertainty.thinnest_interval,
			    event->uncertainty.hidden_bytes, event->uncertainty.bias_bytes);
		break;
	case TRACE_HISTORY:
		PUT_NUMBERS(out, event->stack);
		put_figures(out, event->history, sizeof(*event->history));
		break;
	case TRACE_PRESSURE:
		put_figures(out, event->pressure, sizeof(*event->pressure));
		break;
	case TRACE_HOLDER:
	case TRACE_HELD:
	case TRACE_SHARED:
	case TRACE_HOLDER_SCAN:
		PUT_NUMBERS(out, event->fn, event->stack, event->holder.step, event->holder.other,
			    event->holder.bytes, event->holder.blocks);
		break;
	case TRACE_EVENT_TYPES:
	case TRACE_ALLOC:
	case TRACE_FREE:
	case TRACE_REALLOC:
		break;
	}
}

void encoder_add(struct encoder *encoder, const struct trace_event *event)
{
	struct predictor *predictor = &encoder->predictor;
	uint64_t elapsed = zigzag(event->time_ns - predictor->time_ns);
	unsigned head = put_thread(encoder, event);

	predictor->time_ns = event->time_ns;
	if (event->type == TRACE_FREE) {
		put(encoder, FIELD_OTHER_TIME, elapsed);
		head |= HEAD_FREE | put_function(encoder, &predictor->free_fn, event->fn);
		put_freed_block(encoder, event->addr);
	} else if (event->type == TRACE_ALLOC || event->type == TRACE_REALLOC) {
		put(encoder, FIELD_ALLOC_TIME, elapsed);
		if (event->type == TRACE_REALLOC) {
			head |= HEAD_REALLOC;
			put_freed_block(encoder, event->old_addr);
		}
		head |= put_allocation(encoder, event);
	} else {
		put(encoder, FIELD_OTHER_TIME, elapsed);
		head |= HEAD_OTHER;
		put_details(&encoder->details, event);
	}
	*encoder->next[COLUMN_HEADS]++ = (uint8_t)head;
}
