#include "trace/peak_bias.h"

#include <math.h>

#include "util/splitmix.h"

// The same trace must give the same figures, so the coins are a hash of a count.
uint16_t peak_bias_toss(struct peak_bias *bias)
{
	return (uint16_t)(splitmix(++bias->tosses * SPLITMIX_STEP) >> 48);
}

void peak_bias_move(struct peak_bias *bias, uint16_t coins, double error)
{
	for (int trial = 0; trial < PEAK_TRIALS; trial++)
		bias->noise[trial] += coins >> trial & 1 ? error : -error;
}

static void observe(struct peak_bias *bias, uint64_t live, bool is_first)
{
	for (int trial = 0; trial < PEAK_TRIALS; trial++) {
		for (int side = 0; side < 2; side++) {
			double noise = side ? bias->noise[trial] : -bias->noise[trial];
			struct trial_peak *peak = &bias->peaks[trial][side];

			if (is_first || (double)live + noise > peak->bytes)
				*peak = (struct trial_peak){(double)live + noise, noise};
		}
	}
}

void peak_bias_observe(struct peak_bias *bias, uint64_t live)
{
	observe(bias, live, false);
}

void peak_bias_restart(struct peak_bias *bias, uint64_t live)
{
	observe(bias, live, true);
}

void peak_bias_resume(struct peak_bias *bias, uint64_t peak, uint64_t bias_bytes)
{
	double noise = (double)bias_bytes / M_SQRT2;

	for (int trial = 0; trial < PEAK_TRIALS; trial++)
		for (int side = 0; side < 2; side++)
			bias->peaks[trial][side] = (struct trial_peak){(double)peak + noise, noise};
}

// A trial's peak is chosen by two equal noises, and picks up the square root of 2 times as much as
// from one. Half of that is the added noise's.
double peak_bias_bytes(const struct peak_bias *bias)
{
	double sum = 0;

	for (int trial = 0; trial < PEAK_TRIALS; trial++)
		sum += bias->peaks[trial][0].noise + bias->peaks[trial][1].noise;
	return fmax(sum, 0) / (2 * PEAK_TRIALS) * M_SQRT2;
}
