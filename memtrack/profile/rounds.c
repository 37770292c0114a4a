#include "profile/rounds.h"

#include <math.h>

enum {
	MOST_EXACT_PAIRS = 100
};

const struct subject measures[MEASURE_KINDS] = {
	[MEASURE_WALL] = {"wall", UNIT_NANOSECONDS},
	[MEASURE_USER] = {"user", UNIT_NANOSECONDS},
	[MEASURE_SYSTEM] = {"system", UNIT_NANOSECONDS},
	[MEASURE_RSS] = {"rss", UNIT_BYTES},
};

struct gap {
	uint64_t size; // first, so that gaps sort as numbers do
	bool grew;
	size_t rank; // doubled, so that the mean rank of a tie is whole
};

static int compare_numbers(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static uint64_t median(const struct round *rounds, size_t count, enum side side,
		       enum measure measure)
{
	AUTO_FREE uint64_t *values = xcalloc(count, sizeof(*values));

	for (size_t i = 0; i < count; i++)
		values[i] = rounds[i].values[side][measure];
	qsort(values, count, sizeof(*values), compare_numbers);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static void rank(struct gap *gaps, size_t count)
{
	qsort(gaps, count, sizeof(*gaps), compare_numbers);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && gaps[end].size == gaps[first].size)
			end++;
		for (size_t i = first; i < end; i++)
			gaps[i].rank = first + 1 + end;
	}
}

// The chance that the ranks picked by tosses of a coin sum to at most `limit`.
static double chance_of_at_most(const struct gap *gaps, size_t count, size_t limit)
{
	double total = 0;

	if (count > MOST_EXACT_PAIRS) {
		double mean = (double)count * (double)(count + 1) / 2;

		for (size_t i = 0; i < count; i++)
			total += (double)gaps[i].rank * (double)gaps[i].rank / 4;
		return erfc((mean - (double)limit) / sqrt(2 * total)) / 2;
	}

	AUTO_FREE double *chance_of_sum = xcalloc(limit + 1, sizeof(*chance_of_sum));

	chance_of_sum[0] = 1;
	for (const struct gap *gap = gaps; gap < gaps + count; gap++)
		for (size_t sum = limit + 1; sum--;)
			chance_of_sum[sum] =
				(chance_of_sum[sum] +
				 (sum >= gap->rank ? chance_of_sum[sum - gap->rank] : 0)) /
				2;
	for (size_t sum = 0; sum <= limit; sum++)
		total += chance_of_sum[sum];
	return total;
}

struct comparison rounds_compare(const struct round *rounds, size_t count, enum measure measure)
{
	struct comparison result = {.medians = {median(rounds, count, SIDE_BASE, measure),
						median(rounds, count, SIDE_HEAD, measure)}};
	AUTO_FREE struct gap *gaps = xcalloc(count, sizeof(*gaps));
	size_t gap_count = 0, rank_sums[2] = {0};

	for (size_t i = 0; i < count; i++) {
		uint64_t base = rounds[i].values[SIDE_BASE][measure];
		uint64_t head = rounds[i].values[SIDE_HEAD][measure];

		if (base == head)
			continue;
		result.wins[head > base ? SIDE_BASE : SIDE_HEAD]++;
		gaps[gap_count++] = (struct gap){MAX(base, head) - MIN(base, head), head > base, 0};
	}
	rank(gaps, gap_count);
	for (size_t i = 0; i < gap_count; i++)
		rank_sums[gaps[i].grew] += gaps[i].rank;
	result.p_value =
		fmin(1, 2 * chance_of_at_most(gaps, gap_count, MIN(rank_sums[0], rank_sums[1])));
	result.stands_out = result.p_value < 0.05;
	return result;
}

bool comparison_trips(const struct comparison *comparison, const struct threshold *rule)
{
	return comparison->stands_out && threshold_trips(rule, comparison->medians[SIDE_BASE],
							 comparison->medians[SIDE_HEAD]);
}
