// Each thread has its own ring, and their messages are merged by time.
//
// A free is sent before its call, and an allocation is stamped after its own. So if an allocation's
// time is before the start of this round, the free that made its address available was in its ring
// by then, and is read in this round at the latest. No thread has to be waited for.
//
// The kernel's records are merged in by time too. With --mmap or --rss the tracer follows every
// process, and reports its births, execs and death in place of the library.
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "sources/preload/collector.h"

enum {
	PREFETCH_DISTANCE = 1024,
	FORESIGHT = 640, // bytes
	SHORTEST_MESSAGE = MESSAGE_UP_TO(address)
};

static void publish_tail(struct stream *stream)
{
	struct ring *ring = stream->ring;

	if (stream->published_tail == stream->tail)
		return;
	stream->published_tail = stream->tail;
	// Pairs with the load in has_read_up_to(), in library/delivery.c.
	__atomic_store_n(&ring->tail, stream->tail, __ATOMIC_SEQ_CST);
	if (__atomic_exchange_n(&ring->is_awaited, false, __ATOMIC_SEQ_CST))
		syscall(SYS_futex, &ring->tail, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static size_t offset_in(const struct stream *stream, uint64_t position)
{
	return position & (stream->capacity - 1);
}

static const struct message *message_at_tail(const struct stream *stream)
{
	return (const struct message *)(stream->bytes + offset_in(stream, stream->tail));
}

// Fetches what the message at `position` will look up, while the one before it is handled. These
// are only hints, so it does not matter if the message has no such fields.
static void look_ahead(struct collector *collector, const struct stream *stream, uint64_t position)
{
	const struct message *message =
		(const struct message *)(stream->bytes + offset_in(stream, position));

	if (MIN(stream->head - position, stream->capacity - offset_in(stream, position)) <
	    sizeof(*message))
		return;
	trace_writer_expect(collector->writer, message->address);
	map_prefetch(&stream->memory->stacks, message->kind == MESSAGE_FREE ? 0 : message->stack);
}

// A program that frees a large table jumps all over the observer's copy of its heap.
static void foresee_frees(const struct recording_observer *observer, struct stream *stream)
{
	const uint64_t end = MIN(stream->tail + FORESIGHT, stream->head);

	for (stream->foreseen = MAX(stream->foreseen, stream->tail); stream->foreseen < end;) {
		const size_t offset = offset_in(stream, stream->foreseen);
		const struct message *message = (const struct message *)(stream->bytes + offset);

		if (message->kind == MESSAGE_FREE && stream->capacity - offset >= SHORTEST_MESSAGE)
			observer->expect_free(observer->context, message->address);
		stream->foreseen += MAX(message->length & ~7U, 8);
	}
}

// Finds the next message that is due in this round. If there is none, the stream is done with.
static bool advance(struct collector *collector, struct stream *stream)
{
	while (stream->tail != stream->head) {
		const struct message *message = message_at_tail(stream);
		size_t length = __atomic_load_n(&message->length, __ATOMIC_RELAXED);
		bool pads = message->kind == MESSAGE_PADDING;

		if (length % 8 || length < (pads ? 8 : SHORTEST_MESSAGE) ||
		    length > MIN(stream->head - stream->tail,
				 stream->capacity - offset_in(stream, stream->tail))) {
			lifecycle_lost(collector->recording, 1, RING_OVERWRITTEN);
			stream->tail = stream->head;
		} else if (pads) {
			stream->tail += length;
		} else if (message->time_ns >= collector->round_ns &&
			   message->time_ns - collector->round_ns < NS_PER_SECOND) {
			collector->has_later_messages = true;
			break;
		} else {
			prefetch(stream->bytes +
				 offset_in(stream, MIN(stream->tail + PREFETCH_DISTANCE,
						       stream->head - 1)));
			look_ahead(collector, stream, stream->tail + length);
			if (collector->observer->expect_free && message->kind == MESSAGE_FREE)
				foresee_frees(collector->observer, stream);
			stream->length = length;
			stream->sort_key =
				message->time_ns * 2 + (message->kind >= MESSAGE_ALLOC &&
							message->kind != MESSAGE_HEAP_CALL);
			return true;
		}
	}
	publish_tail(stream);
	return false;
}

static void sift_down(struct stream **heap, size_t count, size_t at)
{
	for (size_t child; (child = at * 2 + 1) < count; at = child) {
		child += child + 1 < count && heap[child + 1]->sort_key < heap[child]->sort_key;
		if (heap[at]->sort_key <= heap[child]->sort_key)
			break;
		heap[at] = TAKE(heap[child], heap[at]);
	}
}

static void gather_streams(struct collector *collector)
{
	collector->heap.count = 0;
	vec_for_each (memory, &collector->memories) {
		memory_map_new_rings(collector, *memory);
		memory_report_losses(collector, *memory);
		vec_for_each (entry, &(*memory)->streams) {
			struct stream *stream = *entry;

			stream->head =
				__atomic_load_n(&stream->ring->head, __ATOMIC_ACQUIRE) & ~7ULL;
			if (stream->head - stream->tail > stream->capacity) {
				lifecycle_lost(collector->recording, 1, RING_OVERWRITTEN);
				stream->tail = stream->head;
			}
			stream->is_due = advance(collector, stream);
			if (stream->is_due)
				vec_push(&collector->heap, stream);
		}
	}
	for (size_t i = collector->heap.count / 2; i--;)
		sift_down(collector->heap.items, collector->heap.count, i);
}

// A child can be born and end within one round, after its ring's head was noted.
static bool may_hold_more_of(const struct stream *stream, const struct client *client)
{
	if (stream->client == client)
		return stream->is_due ||
		       stream->tail !=
			       (__atomic_load_n(&stream->ring->head, __ATOMIC_ACQUIRE) & ~7ULL);
	return stream->is_due && (!stream->client || client->memory->users == 1);
}

// An exit goes straight after its process's last message, so that what the parent allocates after
// waiting for it does not count towards one peak with it.
static void end_if_read_out(struct collector *collector, struct client *client, uint64_t time_ns)
{
	if (!client || !client->has_ended)
		return;
	if (client->memory)
		vec_for_each (stream, &client->memory->streams)
			if (may_hold_more_of(*stream, client)) {
				collector->has_ended_processes = true;
				return;
			}
	client->exit_ns = MAX(time_ns, collector->previous_round_ns);
	client_remove(collector, client);
}

static void end_processes(struct collector *collector, uint64_t time_ns)
{
	client_for_each (client, collector)
		end_if_read_out(collector, client, time_ns);
}

size_t merge_rings(struct collector *collector)
{
	const struct tracer_source *tracer = collector->sources->tracer;
	uint64_t tracers_next_ns = tracer ? 0 : UINT64_MAX;
	size_t count = 0;

	recording_stacks(collector->recording)->batch++;
	collector->writer = recording_stacks(collector->recording)->writer;
	collector->observer = recording_observer(collector->recording);
	collector->has_later_messages = false;
	gather_streams(collector);
	if (collector->has_ended_processes)
		end_processes(collector, 0);
	for (struct stream **heap = collector->heap.items; collector->heap.count; count++) {
		struct stream *stream = heap[0];

		if (stream->sort_key / 2 > tracers_next_ns)
			tracers_next_ns =
				ASK(tracer, read_until,
				    MIN(stream->sort_key / 2, collector->round_ns), false);

		bool awaited =
			message_handle(collector, stream, message_at_tail(stream), stream->length);

		stream->tail += stream->length;
		if (awaited || stream->tail - stream->published_tail >= stream->capacity / 4)
			publish_tail(stream);
		if (!advance(collector, stream)) {
			heap[0] = heap[--collector->heap.count];
			stream->is_due = false;
			end_if_read_out(collector, stream->client, stream->sort_key / 2);
		}
		sift_down(heap, collector->heap.count, 0);
	}
	if (tracer)
		ASK(tracer, read_until, collector->round_ns, true);
	if (TAKE(collector->has_ended_processes, false))
		end_processes(collector, collector->round_ns);
	return count;
}
