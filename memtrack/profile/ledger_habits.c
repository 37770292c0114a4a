// The part of each stack's habits that is kept out of the loop over events.
//
// Blocks do not keep their times of birth. The sum of their lifetimes is that of the times of the
// frees less that of the allocations, where a block that is still live counts as freed now.
#include "profile/ledger_state.h"

// As with a gauge, a site saves its process when that first changes after a peak.
static void save_process_at_peak(struct ledger *ledger, size_t site)
{
	struct habits *habits = &ledger->profile->habits.items[site];

	if (TAKE(ledger->extras.items[site].peak_number, ledger->heap_peaks) != ledger->heap_peaks)
		habits->at_peak = (struct whereabouts){habits->latest.process,
						       ledger->extras.items[site].is_shared};
}

void ledger_note_process(struct ledger *ledger, uint32_t site, uint32_t process)
{
	struct whereabouts *latest = &ledger->profile->habits.items[site].latest;

	save_process_at_peak(ledger, site);
	ledger->extras.items[site].is_shared = ledger->sites.items[site].blocks;
	*latest = (struct whereabouts){process, latest->process != NO_PROCESS};
}

void ledger_restart_habits(struct ledger *ledger, uint64_t start_ns)
{
	vec_for_each (site, &ledger->sites)
		site->moments = -(wide)site->blocks * (int64_t)start_ns;
}

void ledger_read_habits(struct ledger *ledger)
{
	for (size_t i = 0; i < ledger->sites.count; i++) {
		const struct site *site = &ledger->sites.items[i];

		save_process_at_peak(ledger, i);
		ledger->profile->habits.items[i].held_ns =
			(double)(site->moments + (wide)site->blocks * (int64_t)ledger->now_ns);
	}
}
