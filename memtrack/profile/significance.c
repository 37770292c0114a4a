#include "profile/significance.h"

#include <math.h>

#define FALSE_ALARM_CHANCE 0.001
// Chance alone exceeds this many standard errors once in 4,000 tries. It is stricter than the above
// because a sampled figure's own error is only an estimate.
#define NOISE_LIMIT 3.5

// The chance that Student's t exceeds `t`, by the finite series for whole degrees of freedom.
static double t_tail(double t, size_t freedom)
{
	double angle = atan(t / sqrt((double)freedom)), squared = cos(angle) * cos(angle);
	bool odd = freedom % 2;
	double term = odd ? cos(angle) : 1, sum = 0;

	for (size_t power = odd; power + 2 <= freedom; power += 2) {
		sum += term;
		term *= squared * (double)(power + 1) / (double)(power + 2);
	}
	return (1 - (odd ? (angle + sin(angle) * sum) * 2 / M_PI : sin(angle) * sum)) / 2;
}

static double t_with_tail(double tail, size_t freedom)
{
	double low = 1, high = 1e12;

	while (high > low * 1.0001) {
		double middle = sqrt(low * high);

		*(t_tail(middle, freedom) > tail ? &low : &high) = middle;
	}
	return high;
}

// A one-sided t-test with pooled variance, and Bonferroni's correction.
struct margins margins_for(size_t base_runs, size_t head_runs, double tests)
{
	size_t freedom = base_runs + head_runs - 2;
	struct margins margins = {0};

	tests = fmax(tests, 1);
	margins.of_noise = sqrt(NOISE_LIMIT * NOISE_LIMIT + 2 * log(tests));
	if (freedom)
		margins.of_spread =
			t_with_tail(FALSE_ALARM_CHANCE / tests, freedom) *
			sqrt((1 / (double)base_runs + 1 / (double)head_runs) / (double)freedom);
	return margins;
}

double change_margin(const struct change *change, struct margins margins)
{
	return fmax(margins.of_spread * sqrt(change->scatter),
		    margins.of_noise * sqrt(change->noise));
}

bool change_stands_out(const struct change *change, struct margins margins)
{
	return fabs((double)(change->head - change->base)) > change_margin(change, margins);
}
