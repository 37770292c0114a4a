// What each site held when its own process, and its own thread, peaked. A peak only rises, so its
// height serves as its number, and a site saves its bytes when it first changes after a new one.
#include <math.h>

#include "profile/ledger_state.h"

static void save(struct peak_share *share, uint64_t peak, uint64_t live, double variance)
{
	if (share->peak != peak)
		*share = (struct peak_share){peak, live, variance};
}

void ledger_save_own_peaks(struct ledger *ledger, uint32_t site)
{
	struct profile *profile = ledger->profile;
	uint32_t thread_index = profile->stacks.items[site].thread;

	if (thread_index == NO_THREAD || ledger->phase == AFTER_WINDOW)
		return;

	const struct thread_costs *thread = &profile->threads.items[thread_index];
	const uint64_t *of_process = profile->processes.items[thread->process].totals.costs.of;
	struct own_peaks *own = &profile->own_peaks.items[site];
	// The trail is set after this call, and the variance before it.
	uint64_t live = ledger->trails.cursors.items[site].live;

	save(&own->process, of_process[METRIC_PEAK], live, own->live_variance);
	save(&own->thread, thread->costs.of[METRIC_PEAK], live, own->live_variance);
	save(&own->mapped, of_process[METRIC_MAPPED], ledger->extras.items[site].mapped.live, 0);
	if (ledger->has_estimates)
		own->live_variance = fmax(ledger->estimates.items[site].live, 0);
}
