#include "record/heapscan/containers.h"

enum {
	WORD = sizeof(uint64_t)
};

// libstdc++'s std::deque.
struct deque {
	uint64_t map, map_size;
	struct deque_end {
		uint64_t place, first, last, node;
	} front, back;
};

void containers_claim(struct snapshot *snapshot, uint32_t block, uint64_t first, uint64_t end)
{
	if (MAX(first, end) / WORD < LAST_POINTER_WORD)
		vec_push(&snapshot->used,
			 {block, (uint32_t)(first / WORD), (uint32_t)(end / WORD)});
}

static bool is_deque_end(const struct deque *deque, const struct deque_end *end)
{
	return end->first <= end->place && end->place < end->last &&
	       (end->node - deque->map) / WORD < deque->map_size;
}

static bool recognise_deque(struct snapshot *snapshot, const struct graph *graph, uint32_t block,
			    const struct deque *deque)
{
	const struct deque_end *front = &deque->front, *back = &deque->back;

	if (deque->map_size != requested_size(&graph->blocks->items[block]) / WORD ||
	    !is_deque_end(deque, front) || !is_deque_end(deque, back))
		return false;

	uint32_t first = graph_find(graph, front->first), last = graph_find(graph, back->first);

	if (first == NO_BLOCK || last == NO_BLOCK || front->node > back->node)
		return false;
	containers_claim(snapshot, block, front->node - deque->map, back->node + WORD - deque->map);
	containers_claim(snapshot, first, front->place - front->first,
			 (first == last ? back->place : front->last) - front->first);
	if (first != last)
		containers_claim(snapshot, last, 0, back->place - back->first);
	return true;
}

// The last two are counts of elements.
static void claim_elements(struct snapshot *snapshot, uint32_t block, uint64_t size,
			   uint64_t capacity, uint64_t first, uint64_t count)
{
	if (!capacity || size % capacity || first >= capacity || count > capacity)
		return;
	if (count == capacity)
		containers_claim(snapshot, block, 0, size);
	else
		containers_claim(snapshot, block, first * (size / capacity),
				 (first + count) % capacity * (size / capacity));
}

// The order of the fields differs between versions of Rust, so each one that fits makes a claim.
static void recognise_rust(struct snapshot *snapshot, uint32_t block, uint64_t size,
			   const uint64_t *word, enum container container)
{
	if (container == CONTAINER_RUST_VEC) {
		claim_elements(snapshot, block, size, word[-1], 0, word[1]);
		claim_elements(snapshot, block, size, word[1], 0, word[2]);
	} else if (container == CONTAINER_RUST_DEQUE) {
		claim_elements(snapshot, block, size, word[-1], word[1], word[2]);
		if (powerof2(word[1]) && word[-1] < word[1])
			claim_elements(snapshot, block, size, word[1], word[-2],
				       (word[-1] - word[-2]) & (word[1] - 1));
	}
}

size_t containers_recognise(struct snapshot *snapshot, const struct graph *graph, uint32_t block,
			    struct word_in_view view)
{
	const size_t deque_rest = sizeof(struct deque) / WORD - 1;
	const struct heap_block *buffer = &graph->blocks->items[block];
	const uint64_t *word = view.word;

	if (view.after < 2)
		return 0;

	const struct stack_site site = stack_site_in(&snapshot->sites, buffer->stack);

	// A vector: its start, its end, and the end of its room. Without names, any block may be
	// one's.
	if ((site.container == CONTAINER_VECTOR || !site.has_lines) &&
	    word[2] - *word >= requested_size(buffer) && word[2] - *word <= buffer->size &&
	    word[1] >= *word && word[1] <= word[2]) {
		if (word[1] != word[2])
			containers_claim(snapshot, block, 0, word[1] - *word);
		return 2;
	}
	if (view.after >= deque_rest && recognise_deque(snapshot, graph, block, (const void *)word))
		return deque_rest;
	if (view.before >= 2)
		recognise_rust(snapshot, block, requested_size(buffer), word, site.container);
	return 0;
}
