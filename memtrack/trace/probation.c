#include "trace/probation.h"

#include "trace/sampling.h"

#define PROBATION_NS NS_PER_SECOND

enum {
	SAMPLES_IN_HEAP = 10
};

uint64_t thinned_bytes(uint64_t size, uint64_t interval, uint64_t usual_interval)
{
	if (!usual_interval || interval <= usual_interval)
		return 0;
	return (uint64_t)((double)size *
			  fmax(sample_weight(size, interval) - sample_weight(size, usual_interval),
			       0));
}

bool probation_begin(struct probation *probation, struct held_sample sample, uint64_t heap,
		     uint64_t now_ns)
{
	uint64_t bytes = sample.bytes, support = bytes;

	// A heavier sample is no better evidence than an equal one.
	vec_for_each (other, &probation->samples)
		support += MIN(other->bytes, bytes);
	if (heap < excess_over(bytes * SAMPLES_IN_HEAP, support)) {
		sample.end_ns = now_ns + PROBATION_NS;
		vec_push(&probation->samples, sample);
		probation->bytes += bytes;
		return true;
	}
	// Those of the same interval differ a little in their bytes.
	vec_for_each (other, &probation->samples)
		if (other->bytes <= bytes + bytes / 2)
			other->end_ns = MIN(other->end_ns, now_ns);
	return false;
}

void probation_expire(struct probation *probation, const void *owner)
{
	vec_for_each (sample, &probation->samples)
		if (!owner || sample->owner == owner)
			sample->end_ns = 0;
}

static void take_out(struct probation *probation, struct held_sample *sample)
{
	probation->bytes -= sample->bytes;
	vec_swap_remove(&probation->samples, sample);
}

void probation_cancel(struct probation *probation, uintptr_t block)
{
	vec_for_each (sample, &probation->samples)
		if (sample->block == block) {
			take_out(probation, sample);
			return;
		}
}

static struct held_sample *next_to_end(const struct probation *probation)
{
	struct held_sample *next = NULL;

	vec_for_each (sample, &probation->samples)
		if (!next || sample->end_ns < next->end_ns)
			next = sample;
	return next;
}

uint64_t probation_next_end_ns(const struct probation *probation)
{
	const struct held_sample *next = next_to_end(probation);

	return next ? next->end_ns : UINT64_MAX;
}

bool probation_end(struct probation *probation, uint64_t time_ns, struct held_sample *ended)
{
	struct held_sample *next = next_to_end(probation);

	if (!next || next->end_ns > time_ns)
		return false;
	*ended = *next;
	take_out(probation, next);
	return true;
}
