// The peak of a sampled trace is the highest of many noisy values, so it tends to be too high. This
// estimates by how much.
//
// Each of several trials adds as much noise again to the estimate of the live bytes: every sampled
// block counts its own standard error more or less, by the toss of a coin. Where a trial peaks, its
// added noise is positive on average, and that average shows how much a peak picks up from noise.
// It is zero for a heap that simply rises to one peak, and largest for one that stays level while
// its blocks are replaced. The method is Efron's covariance penalty, by parametric bootstrap.
#pragma once

#include "util/base.h"

enum {
	// Each is tried with both signs, so that the noise of blocks which stay cancels out.
	PEAK_TRIALS = 16
};

// A zeroed one is ready for use.
struct peak_bias {
	uint64_t tosses;
	double noise[PEAK_TRIALS];
	struct trial_peak {
		double bytes, noise;
	} peaks[PEAK_TRIALS][2];
};

// The coins of a new block: a bit for each trial.
uint16_t peak_bias_toss(struct peak_bias *bias);
// Adds a block's error, or takes it away if that is negative.
void peak_bias_move(struct peak_bias *bias, uint16_t coins, double error);
// Call it with the estimate of all live bytes after each rise.
void peak_bias_observe(struct peak_bias *bias, uint64_t live);
// Forgets the peaks so far.
void peak_bias_restart(struct peak_bias *bias, uint64_t live);
// Replaces the peaks so far by ones that give that bias.
void peak_bias_resume(struct peak_bias *bias, uint64_t peak, uint64_t bias_bytes);
double peak_bias_bytes(const struct peak_bias *bias);
