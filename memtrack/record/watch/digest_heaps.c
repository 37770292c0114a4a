// The live bytes of each process and of all together, their peaks, and how sure those are. The
// reader finds the same from the samples themselves, in ledger_estimates.c.
#include <math.h>

#include "record/watch/digest.h"

void digest_note_peaks(struct digest *digest, struct digest_site *site)
{
	for_each_scope (scope)
		if (digest_heap(digest, site->process, scope)->peak_number > site->peaks_noted)
			site->at_peak[scope] = site->held;
	site->peaks_noted = digest->peak_count;
}

void digest_move_heaps(struct digest *digest, struct digest_process *process, int64_t bytes)
{
	for_each_scope (scope)
		digest_heap(digest, process, scope)->live += bytes;
}

static void set_peak(struct digest *digest, struct digest_heap *heap)
{
	heap->peak = heap->live;
	heap->peak_ns = digest->now_ns;
	heap->peak_number = ++digest->peak_count;
}

// What it adds to the trials of a peak's bias.
static double error_of(const struct digest_block *block)
{
	return block->held_back ? 0 : sqrt(digest_block_holding(block).variance);
}

// `held_back` is the change in those bytes.
static void raise_heaps(struct digest *digest, struct digest_block *block, int64_t bytes,
			int64_t held_back)
{
	double error = error_of(block);

	if (!block->held_back)
		block->coins = peak_bias_toss(&digest->heap.bias);
	for_each_scope (scope) {
		struct digest_heap *heap = digest_heap(digest, block->site->process, scope);

		heap->live += bytes;
		heap->held_back += held_back;
		peak_bias_move(&heap->bias, block->coins, error);
		if (digest->is_in_summary)
			continue;
		peak_bias_observe(&heap->bias, (uint64_t)MAX(heap->live, 0));
		heap->peak_with_held = MAX(heap->peak_with_held, heap->live + heap->held_back);
		if (heap->live > heap->peak)
			set_peak(digest, heap);
	}
}

static void begin_probation(struct digest *digest, struct digest_block *block)
{
	uint64_t bytes = thinned_bytes(block->size, block->interval, digest->sample_bytes);
	struct digest_process *process = block->site->process;

	if (!bytes)
		return;
	for_each_scope (scope) {
		struct digest_heap *heap = digest_heap(digest, process, scope);

		heap->thinnest_interval = MAX(heap->thinnest_interval, block->interval);
	}
	if (probation_begin(&digest->probation,
			    (struct held_sample){(uintptr_t)block, process, bytes},
			    (uint64_t)MAX(digest->heap.live, 0), digest->now_ns))
		block->held_back = (int64_t)bytes;
}

int64_t digest_enter_heaps(struct digest *digest, struct digest_block *block)
{
	block->peaks_before = digest->peak_count;
	begin_probation(digest, block);

	int64_t bytes = digest_block_holding(block).bytes;

	raise_heaps(digest, block, bytes, block->held_back);
	return bytes;
}

void digest_forget_sample(struct digest *digest, const struct digest_block *block)
{
	double error = error_of(block);

	if (block->held_back)
		probation_cancel(&digest->probation, (uintptr_t)block);
	for_each_scope (scope) {
		struct digest_heap *heap = digest_heap(digest, block->site->process, scope);

		heap->held_back -= block->held_back;
		peak_bias_move(&heap->bias, block->coins, -error);
	}
}

void digest_end_probations(struct digest *digest, uint64_t time_ns)
{
	for (struct held_sample ended; probation_end(&digest->probation, time_ns, &ended);) {
		struct digest_block *block = (struct digest_block *)ended.block;
		struct holding rise = digest_held_back(block);

		block->held_back = 0;
		digest->now_ns = MAX(digest->now_ns + !digest->is_in_summary, ended.end_ns);
		// Its full weight was no part of an earlier peak.
		block->peaks_before = digest->peak_count;
		if (block->is_listed) {
			block->site->listed_bytes += rise.bytes;
		} else {
			digest_note_peaks(digest, block->site);
			digest_add_period(digest, block->site,
					  digest_period_at(digest, digest->now_ns, rise));
		}
		raise_heaps(digest, block, rise.bytes, -rise.bytes);
	}
}

void digest_restore_peak(struct digest *digest, struct digest_heap *heap,
			 const struct trace_event *event)
{
	if (event->type == TRACE_SUMMARY) {
		set_peak(digest, heap);
		return;
	}
	heap->thinnest_interval =
		MAX(heap->thinnest_interval, event->uncertainty.thinnest_interval);
	heap->peak_with_held = (int64_t)((uint64_t)heap->peak + event->uncertainty.hidden_bytes);
	peak_bias_resume(&heap->bias, (uint64_t)MAX(heap->peak, 0), event->uncertainty.bias_bytes);
}
