#include "record/order.h"

#include <string.h>

// Past this many, the oldest event stops waiting, so that memory stays bounded.
enum {
	MAX_WAITING = 1 << 19
};

struct move {
	uint64_t old_key;
	struct trace_event event; // the release, until the call ends
	struct move *after;
	unsigned int references;
	bool ended, written;
};

static void drop_move(struct move *move)
{
	while (move && !--move->references) {
		struct move *after = move->after;

		free(move);
		move = after;
	}
}

static void unlist_move(struct order *order, const struct move *move)
{
	struct map_slot *slot = map_find(&order->moves, move->old_key);

	if (slot && slot->pointer == move)
		map_remove_slot(&order->moves, slot);
}

static struct move *take_conflict(struct order *order, uint64_t new_key)
{
	struct map_slot *slot = new_key ? map_find(&order->moves, new_key) : NULL;

	if (!slot)
		return NULL;

	struct move *move = slot->pointer;

	map_remove_slot(&order->moves, slot);
	move->references++;
	return move;
}

static void put(const struct order *order, const struct trace_event *event)
{
	if (event->type != EVENT_NOTE)
		trace_writer_event(order->stacks->writer, event);
	if (order->observe)
		order->observe(order->observer, event);
}

static bool write_move(struct order *order, struct move *move, uint64_t latest_ns, bool force)
{
	if (!move || move->written)
		return true;
	if (!move->ended && !force)
		return false;
	move->event.time_ns = MIN(move->event.time_ns, latest_ns);
	if (!write_move(order, move->after, move->event.time_ns, force))
		return false;
	put(order, &move->event);
	move->written = true;
	order->overdue_moves += !move->ended;
	unlist_move(order, move);
	return true;
}

void order_flush(struct order *order, bool force)
{
	for (; order->written < order->waiting.count; order->written++) {
		struct waiting_event *next = &order->waiting.items[order->written];
		bool now = force || order->waiting.count - order->written > MAX_WAITING;

		if (!write_move(order, next->after, next->event.time_ns, now) ||
		    !write_move(order, next->self, UINT64_MAX, now))
			break;
		if (!next->self)
			put(order, &next->event);
		drop_move(next->after);
		drop_move(next->self);

		size_t size;
		const char **text = trace_event_text(&next->event, &size);

		if (text)
			free((char *)*text);
	}
	if (order->written && order->written * 4 >= order->waiting.count) {
		order->waiting.count -= order->written;
		memmove(order->waiting.items, order->waiting.items + order->written,
			order->waiting.count * sizeof(*order->waiting.items));
		order->written = 0;
	}
}

void order_event(struct order *order, const struct trace_event *event, uint64_t new_key)
{
	struct move *after = take_conflict(order, new_key);

	if (!after && !order->waiting.count) {
		put(order, event);
		return;
	}

	struct waiting_event waiting = {*event, after, NULL};
	size_t size;
	const char **text = trace_event_text(&waiting.event, &size);

	if (text)
		*text = size ? memcpy(xmalloc(size), *text, size) : NULL;
	vec_push(&order->waiting, waiting);
	order_flush(order, false);
}

struct move *order_begin_move(struct order *order, uint64_t old_key,
			      const struct trace_event *release)
{
	struct move *move = xmalloc(sizeof(*move));

	*move = (struct move){.old_key = old_key, .event = *release, .references = 1};
	map_slot(&order->moves, old_key)->pointer = move;
	return move;
}

void order_end_move(struct order *order, struct move *move, const struct trace_event *event,
		    uint64_t new_key)
{
	move->ended = true;
	order->overdue_moves -= move->written;
	if (!event || new_key == move->old_key)
		unlist_move(order, move);
	if (event && move->written) {
		// Its release could wait no longer, so only the allocation is left.
		struct trace_event rest = *event;

		rest.type = TRACE_ALLOC;
		if (event->type == TRACE_REALLOC)
			order_event(order, &rest, new_key);
	} else if (event) {
		// It stays listed until written: a move that is brought forward may need it to be
		// too.
		move->event = *event;
		move->after = take_conflict(order, new_key);
		move->references++;
		vec_push(&order->waiting, {.self = move});
	}
	drop_move(move);
	order_flush(order, false);
}

bool order_has_moves(const struct order *order, uint32_t pid)
{
	bool found = order->overdue_moves;

	map_for_each (slot, &order->moves)
		found |= ((const struct move *)slot->pointer)->event.pid == pid;
	// A move leaves that table when another thread is given its block.
	for (size_t i = order->written; i < order->waiting.count; i++)
		found |= order->waiting.items[i].after && order->waiting.items[i].event.pid == pid;
	return found;
}

void order_free(struct order *order)
{
	vec_free(&order->waiting);
	map_free(&order->moves);
}
