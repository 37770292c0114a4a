// A summary's marks of where the heap was highest: that of each process, and that of all together.
// The totals are exact at those moments. Between them, the heap may seem a little higher than it
// ever was.
#include "profile/ledger_state.h"

static bool sees_whole_processes(const struct ledger *ledger)
{
	return ledger->phase == IN_WINDOW && !filter_narrows_processes(ledger->profile->filter);
}

// Whether the heap of that pid, or with 0 that of all, is just what the filter selects.
static bool is_whole_selection(const struct ledger *ledger, uint32_t pid)
{
	return pid == ledger->profile->filter->pid && !ledger->profile->filter->process;
}

static void take_peak(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;
	uint64_t live = profile->timeline.now[SERIES_HEAP];

	// Several processes may have had the pid.
	if (TAKE(ledger->is_past_peak, true) && live <= profile->totals.costs.of[METRIC_PEAK])
		return;
	profile->totals.costs.of[METRIC_PEAK] = live;
	profile->peak_ns = ledger->now_ns;
	ledger->heap_peaks++;
}

static void mark_peak(struct ledger *ledger, uint32_t pid)
{
	uint32_t process = pid ? ledger_find_process(ledger, pid) : NO_PROCESS;

	if (process != NO_PROCESS)
		ledger->processes.items[process].marked_peak =
			ledger->processes.items[process].live;
	if (is_whole_selection(ledger, pid))
		take_peak(ledger);
}

static void cap(struct costs *costs, uint64_t peak)
{
	costs->of[METRIC_PEAK] = MIN(costs->of[METRIC_PEAK], peak);
}

static void cap_at_peaks(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;
	uint64_t peak = profile->totals.costs.of[METRIC_PEAK];

	profile->summary_has_peak = TAKE(ledger->is_past_peak, false);
	if (profile->summary_has_peak)
		for (size_t i = 0; i < profile->timeline.count; i++)
			profile->timeline.points[i][SERIES_HEAP] =
				MIN(profile->timeline.points[i][SERIES_HEAP], peak);
	for (size_t i = 0; i < profile->processes.count; i++)
		cap(&profile->processes.items[i].totals.costs,
		    TAKE(ledger->processes.items[i].marked_peak, 0) ?: peak);
	for (size_t i = 0; i < profile->threads.count; i++)
		cap(&profile->threads.items[i].costs,
		    profile->processes.items[ledger->threads.items[i].process]
			    .totals.costs.of[METRIC_PEAK]);
}

void ledger_apply_summary_mark(struct ledger *ledger, const struct trace_event *event)
{
	if (event->size == TRACE_SUMMARY_PEAK && sees_whole_processes(ledger)) {
		mark_peak(ledger, event->pid);
	} else if (event->size == TRACE_SUMMARY_ENDS) {
		cap_at_peaks(ledger);
		if (ledger->profile->processes.count)
			ledger->profile->summary_end_ns = event->time_ns;
	}
}

static bool is_of_selection(const struct ledger *ledger, uint32_t pid)
{
	uint32_t process = ledger_find_process(ledger, pid);

	if (!pid || !ledger->profile->filter->process)
		return is_whole_selection(ledger, pid);
	return process != NO_PROCESS && ledger->processes.items[process].selected;
}

void ledger_apply_uncertainty(struct ledger *ledger, const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	uint64_t peak = profile->totals.costs.of[METRIC_PEAK];

	// Of the processes that were added up by program, only the whole recording's event tells.
	if (event->pid == profile->filter->pid)
		profile->thinnest_interval =
			MAX(profile->thinnest_interval, event->uncertainty.thinnest_interval);
	if (!sees_whole_processes(ledger) || !is_of_selection(ledger, event->pid))
		return;
	ledger->peak_with_held =
		MAX(ledger->peak_with_held,
		    profile->timeline.now[SERIES_HEAP] + event->uncertainty.hidden_bytes);
	if (profile->peak_ns == ledger->now_ns)
		peak_bias_resume(&ledger->peak_bias, peak, event->uncertainty.bias_bytes);
}
