#include "harness/tolerance.h"

#include <math.h>

// A right sampler fails one comparison in ten million: this is ln(2 / 1e-7).
#define LOG_ODDS 16.8
// A block that is missed more rarely than this must be reported.
#define NEGLIGIBLE_CHANCE 1e-12

// Size classes are at most a quarter apart, and the smallest are 16 bytes apart. An aligned request
// may be rounded up to its alignment, which in the fixtures is at most a page.
uint64_t size_upper_bound(struct precision precision, const struct step *step, uint64_t size)
{
	if (!precision.rounded_sizes)
		return size;
	return size + size / 4 + 32 + (step && step->aligned ? getpagesize() : 0);
}

// A block is sampled with probability p = 1 - exp(-size / interval), and then weighs 1 / p.
void expected_sum_add(struct expected_sum *sum, struct precision precision, uint64_t size,
		      uint64_t value, uint64_t most)
{
	sum->value += value;
	sum->rounding += most - value;
	if (!precision.sample_bytes)
		return;
	double chance = -expm1(-(double)MAX(size, 1) / (double)precision.sample_bytes);

	if (1 - chance < NEGLIGIBLE_CHANCE)
		return;
	sum->variance += (double)most * (double)most * (1 - chance) / chance;
	sum->largest_step = MAX(sum->largest_step, (double)most / chance);
}

// Bernstein's inequality, which also holds where samples are too few for the normal curve. With
// many samples it comes to 5.8 standard errors.
uint64_t expected_sum_noise(const struct expected_sum *sum)
{
	double skew = LOG_ODDS * sum->largest_step / 3;

	return (uint64_t)ceil(skew + sqrt(skew * skew + 2 * LOG_ODDS * sum->variance));
}

bool expected_sum_allows(const struct expected_sum *sum, uint64_t actual)
{
	uint64_t noise = expected_sum_noise(sum);

	return actual + noise >= sum->value && actual <= sum->value + sum->rounding + noise;
}
