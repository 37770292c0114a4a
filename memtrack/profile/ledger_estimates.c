// Estimates from a sampled trace, after Horvitz and Thompson. A block that had the chance p of
// being sampled stands for 1/p blocks. If it adds x to a total, it adds x * x * (1 - p) to the
// variance.
#include "profile/ledger_state.h"
#include "trace/sampling.h"

static double weight_of(const struct ledger *ledger, const struct block *block)
{
	return fmin(sample_weight(block->size, ledger_sample(ledger, block)->interval), 0x1p62);
}

static uint64_t thinned_bytes_of(const struct ledger *ledger, const struct block *block)
{
	return thinned_bytes(block->size, ledger_sample(ledger, block)->interval,
			     ledger->sample_bytes);
}

struct estimate ledger_estimate(const struct ledger *ledger, const struct block *block)
{
	double weight = weight_of(ledger, block), bytes = (double)block->size * weight;
	uint64_t held_back =
		ledger_sample(ledger, block)->is_on_probation ? thinned_bytes_of(ledger, block) : 0;

	return (struct estimate){
		.bytes = (bytes < 0x1p63 ? (uint64_t)llround(bytes) : block->size) - held_back,
		.held_back = held_back,
		.count = (uint64_t)weight + block->rounds_up,
		.variance = bytes * bytes * (1 - 1 / weight),
	};
}

static void save_share_of_peak(const struct ledger *ledger, struct site_estimate *site)
{
	if (site->peak_number != ledger->heap_peaks) {
		site->peak_number = ledger->heap_peaks;
		site->at_peak = site->live;
	}
}

static void add_to_peak_trials(struct ledger *ledger, const struct block *block,
			       struct estimate estimate)
{
	struct sample *sample = ledger_sample(ledger, block);

	sample->coins = peak_bias_toss(&ledger->peak_bias);
	peak_bias_move(&ledger->peak_bias, sample->coins, sqrt(estimate.variance));
	peak_bias_observe(&ledger->peak_bias,
			  ledger->profile->timeline.now[SERIES_HEAP] + estimate.bytes);
}

static void begin_probation(struct ledger *ledger, const struct block *block)
{
	uint64_t bytes = thinned_bytes_of(ledger, block);

	if (!bytes)
		return;
	ledger->profile->thinnest_interval =
		MAX(ledger->profile->thinnest_interval, ledger_sample(ledger, block)->interval);
	ledger_sample(ledger, block)->is_on_probation = probation_begin(
		&ledger->probation,
		(struct held_sample){block_index(&ledger->pool, block), ledger->last.space, bytes},
		ledger->profile->timeline.now[SERIES_HEAP], ledger->now_ns);
	ledger->next_tick_ns = MIN(ledger->next_tick_ns, probation_next_end_ns(&ledger->probation));
}

void ledger_end_probation(struct ledger *ledger, struct held_sample ended)
{
	const struct block *block = &ledger->pool.blocks.items[ended.block];
	uint32_t process = ledger->threads.items[block->thread].process;
	// A life that has ended must not begin again, as it would for an allocation.
	bool has_life = ledger->processes.items[process].life;

	if (ledger->listener && block->in_window)
		ledger_tell_release(ledger, block, ledger_estimate(ledger, block));
	ledger_sample(ledger, block)->is_on_probation = false;
	add_to_peak_trials(ledger, block,
			   (struct estimate){ended.bytes,
					     .variance = ledger_estimate(ledger, block).variance});
	ledger_raise_regions(ledger, block, ended.bytes);
	ledger_move_live(ledger, block->site, block->thread, ended.bytes, 0, has_life);
	if (ledger->phase == IN_WINDOW)
		ledger_raise_peaks(ledger, block->thread);
}

void ledger_end_probations(struct ledger *ledger, const struct address_space *space)
{
	probation_expire(&ledger->probation, space);
	for (struct held_sample ended; probation_end(&ledger->probation, 0, &ended);)
		ledger_end_probation(ledger, ended);
}

struct estimate ledger_estimate_new(struct ledger *ledger, struct block *block, uint32_t interval)
{
	while (ledger->samples.count < ledger->pool.blocks.count)
		vec_push(&ledger->samples, {0});
	*ledger_sample(ledger, block) = (struct sample){interval};
	begin_probation(ledger, block);

	struct site_estimate *site = &ledger->estimates.items[block->site];
	struct variances *variances = &ledger->profile->stack_variances.items[block->site];
	struct size_class *class = &ledger->profile->sizes[size_class_of(block->size)];
	double weight = weight_of(ledger, block);

	// Counts are whole. Carrying each fraction over to the site's next block leaves no bias.
	site->carry += weight - floor(weight);
	block->rounds_up = interval && site->carry >= 0.5;
	site->carry -= block->rounds_up;

	struct estimate estimate = ledger_estimate(ledger, block);

	save_share_of_peak(ledger, site);
	if (!estimate.held_back)
		add_to_peak_trials(ledger, block, estimate);
	site->live += estimate.variance;
	if (ledger->probation.bytes)
		ledger->peak_with_held = MAX(ledger->peak_with_held,
					     ledger->profile->timeline.now[SERIES_HEAP] +
						     estimate.bytes + ledger->probation.bytes);
	if (block->in_window) {
		site->growth += estimate.variance;
		variances->of[METRIC_ALLOCATED] += estimate.variance;
		variances->of[METRIC_COUNT] += weight * (weight - 1);
		class->bytes_variance += estimate.variance;
		class->allocations_variance += weight * (weight - 1);
	}
	return estimate;
}

struct estimate ledger_estimate_gone(struct ledger *ledger, const struct block *block)
{
	struct site_estimate *site = &ledger->estimates.items[block->site];
	struct estimate estimate = ledger_estimate(ledger, block);

	save_share_of_peak(ledger, site);
	if (estimate.held_back)
		probation_cancel(&ledger->probation, block_index(&ledger->pool, block));
	else
		peak_bias_move(&ledger->peak_bias, ledger_sample(ledger, block)->coins,
			       -sqrt(estimate.variance));
	site->live -= estimate.variance;
	// Growth is made of the blocks that are live at only one of the window's edges.
	if (ledger->phase == IN_WINDOW)
		site->growth += block->in_window ? -estimate.variance : estimate.variance;
	return estimate;
}

void ledger_move_variance(struct ledger *ledger, uint32_t index, double change, double earlier_gone)
{
	struct site_estimate *site = &ledger->estimates.items[index];

	save_share_of_peak(ledger, site);
	site->live += change;
	// Earlier blocks that go are live at only one edge, so theirs adds to the growth's.
	site->growth += ledger->phase == IN_WINDOW ? change + 2 * earlier_gone : 0;
}

void ledger_add_roughness(struct ledger *ledger, uint32_t index, double live, double growth)
{
	ledger->estimates.items[index].rough_live += live;
	ledger->estimates.items[index].rough_growth += growth;
	ledger->profile->stack_variances.items[index].of[METRIC_LIVE] += live;
	ledger->profile->stack_variances.items[index].of[METRIC_GROWTH] += growth;
}

// How much of a site's variance at the peak is that of blocks which come and go.
static double changing_variance(const struct variances *variances)
{
	const double *of = variances->of;

	return fmax(fmin(of[METRIC_PEAK], of[METRIC_ALLOCATED] - of[METRIC_PEAK]), 0);
}

// The stated error of the peak is its root mean square error, so it includes the bias. That is
// shared among the sites whose blocks come and go. Their shares all err in the same direction.
static void add_peak_bias(struct ledger *ledger)
{
	double bias = peak_bias_bytes(&ledger->peak_bias), changing = 0;

	ledger->peak_covariance = bias * bias;
	vec_for_each (variances, &ledger->profile->stack_variances)
		changing += changing_variance(variances);
	vec_for_each (variances, &ledger->profile->stack_variances) {
		double share = changing ? bias * changing_variance(variances) / changing : 0;

		variances->of[METRIC_PEAK] += share * share;
		ledger->peak_covariance -= share * share;
	}
}

// Samples that were held back may have stood for a real, short rise. Two errors reach that high,
// and beyond it by two of those samples' own.
static void allow_for_probation(struct ledger *ledger)
{
	uint64_t peak = ledger->profile->totals.costs.of[METRIC_PEAK];
	double hidden = (double)excess_over(ledger->peak_with_held, peak);
	double error = hidden / 2 + sqrt(hidden * (double)ledger->profile->thinnest_interval);

	ledger->peak_covariance += error * error;
}

void ledger_read_variances(struct ledger *ledger)
{
	for (size_t i = 0; i < ledger->estimates.count; i++) {
		struct site_estimate *site = &ledger->estimates.items[i];
		struct variances *variances = &ledger->profile->stack_variances.items[i];

		save_share_of_peak(ledger, site);
		variances->of[METRIC_PEAK] = site->at_peak;
		variances->of[METRIC_LIVE] = site->live + site->rough_live;
		variances->of[METRIC_GROWTH] = site->growth + site->rough_growth;
	}
	add_peak_bias(ledger);
	allow_for_probation(ledger);
}

static double variance_at(struct edge_error error)
{
	return error.too_low * error.too_low + error.too_high * error.too_high;
}

void ledger_sum_variances(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	profile->variances =
		(struct variances){.of[METRIC_PEAK] = fmax(ledger->peak_covariance, 0)};
	vec_for_each (variances, &profile->stack_variances) {
		// Adding and subtracting can leave a little less than nothing.
		for_each_metric (metric)
			variances->of[metric] = fmax(variances->of[metric], 0);
		variances_add(&profile->variances, variances);
	}
	if (!profile->summary_has_peak)
		profile->variances.of[METRIC_PEAK] +=
			fmax(variance_at(ledger->cuts.at_start), variance_at(ledger->cuts.at_end));
}
