// Collects each process's scans for holders, chooses one, and merges the chosen ones by name.
#include <inttypes.h>

#include "profile/call_tree.h"
#include "profile/folding.h"
#include "profile/ledger_state.h"
#include "profile/short_name.h"

#define NO_STACK "[no stack]"

// A failed scan matters only if no other has this share of the process's peak.
#define NEAR_PEAK 0.75

enum {
	SMALLEST_MISSED_PEAK = 64 << 10, // above the highest scan
};

struct scan_step {
	uint32_t parent, depth; // a root's depth is 0
	uint32_t name, site;
	uint32_t dearest_stack;
	uint64_t dearest_bytes;
};

struct scan_entry {
	uint32_t step, site, retainers;
	uint64_t bytes, blocks;
};

// Steps count from 1, as in the trace.
struct holder_scan {
	VEC(struct scan_step) steps;
	VEC(struct scan_entry) entries;
	VEC(struct holder_share) shares;
	uint64_t time_ns, bytes;
	enum trace_scan_occasion occasion;
	bool is_malformed;
};

struct holder_scans {
	struct holder_scan next;
	VEC(struct holder_scan) all; // in the order of time
	const char *problem;
};

static void scan_free(struct holder_scan *scan)
{
	vec_free(&scan->steps);
	vec_free(&scan->entries);
	vec_free(&scan->shares);
}

static struct scan_step *step_of(const struct holder_scan *scan, uint32_t number)
{
	return number && number <= scan->steps.count ? &scan->steps.items[number - 1] : NULL;
}

static bool add_step(struct holder_scan *scan, const struct trace_event *event)
{
	const struct scan_step *parent = step_of(scan, event->holder.step);

	if (parent ? parent->depth + 1 == TRACE_MAX_HOLDER_DEPTH : event->holder.step || !event->fn)
		return false;
	vec_push(&scan->steps,
		 {event->holder.step, parent ? parent->depth + 1 : 0, event->fn, event->stack});
	return true;
}

static bool add_entry(struct ledger *ledger, struct holder_scan *scan,
		      const struct trace_event *event)
{
	struct scan_step *step = step_of(scan, event->held.step);

	if (!step)
		return false;

	uint32_t site = ledger_site(ledger, event->stack, 0);

	if (event->held.bytes > step->dearest_bytes) {
		step->dearest_bytes = event->held.bytes;
		step->dearest_stack = event->stack;
	}
	if (site != NOT_SELECTED)
		vec_push(&scan->entries, {event->held.step, site, event->held.retainers,
					  event->held.bytes, event->held.blocks});
	return true;
}

static bool add_share(struct holder_scan *scan, const struct trace_event *event)
{
	vec_push(&scan->shares, {event->holder.step, event->holder.other, event->holder.bytes});
	return step_of(scan, event->holder.step) && step_of(scan, event->holder.other);
}

static void end_scan(struct profile *profile, struct holder_scans *scans,
		     const struct trace_event *event)
{
	struct holder_scan scan = TAKE(scans->next, (struct holder_scan){0});

	if (event->fn || scan.is_malformed) {
		scans->problem = trace_string(profile->recorded_names, event->fn)
					 ?: "the trace's record of its scan is malformed";
		scan_free(&scan);
		return;
	}
	scan.time_ns = event->time_ns;
	scan.bytes = event->holder_scan.bytes;
	scan.occasion = event->holder_scan.occasion;
	vec_push(&scans->all, scan);
	profile->holders.scan_count++;
	profile->holders.longest_pause_ns =
		MAX(profile->holders.longest_pause_ns, event->holder_scan.pause_ns);
}

void ledger_apply_holders(struct ledger *ledger, uint32_t index, const struct trace_event *event)
{
	struct process_state *state = &ledger->processes.items[index];

	if (!ledger->profile->processes.items[index].listed ||
	    !profile_has(ledger->profile, METRIC_HELD))
		return;
	state->holder_scans = state->holder_scans ?: xcalloc(1, sizeof(*state->holder_scans));

	struct holder_scan *next = &state->holder_scans->next;

	if (event->type == TRACE_HOLDER_SCAN)
		end_scan(ledger->profile, state->holder_scans, event);
	else
		next->is_malformed |= !(event->type == TRACE_HOLDER ? add_step(next, event)
					: event->type == TRACE_HELD ? add_entry(ledger, next, event)
								    : add_share(next, event));
}

// The nearest to the window or to --at. Of those within a window, the first with the most bytes.
static const struct holder_scan *choose(const struct profile *profile,
					const struct holder_scans *scans)
{
	const struct holder_scan *best = scans->all.items;

	vec_for_each (scan, &scans->all) {
		uint64_t own = ledger_window_distance(profile, scan->time_ns);
		uint64_t other = ledger_window_distance(profile, best->time_ns);

		if (own < other || (own == other && scan->bytes > best->bytes))
			best = scan;
	}
	return best;
}

// The one that is nearest to --from, or else to halfway through the process's time so far.
static const struct holder_scan *choose_earlier(const struct profile *profile,
						const struct process *process,
						const struct holder_scans *scans,
						const struct holder_scan *chosen)
{
	int64_t wanted_ns = (int64_t)(profile->window.from_ns
					      ? profile->info->start_ns + profile->window.from_ns
					      : process->start_ns / 2 + chosen->time_ns / 2);
	const struct holder_scan *best = NULL;

	for (const struct holder_scan *scan = scans->all.items; scan < chosen; scan++)
		if (!best || labs((int64_t)(scan->time_ns - (uint64_t)wanted_ns)) <=
				     labs((int64_t)(best->time_ns - (uint64_t)wanted_ns)))
			best = scan;
	return best;
}

// The container whose code lies between the allocator and the step's own line.
static enum container container_of(const struct profile *profile, const struct scan_step *step,
				   uint32_t parent)
{
	const struct holder *above = holder_at(&profile->holders, parent);
	const struct trace_location *site = trace_location(
		profile->recorded_names, trace_stack(profile->recorded_names, step->site).location);
	enum container container = CONTAINER_NONE;

	if (above->is_type && site && site->kind == TRACE_FRAME_INTERPRETED)
		return CONTAINER_OF_PYTHON;
	trace_for_each_caller (node, profile->recorded_names, step->dearest_stack) {
		struct location_role role =
			location_role(trace_location(profile->recorded_names, node.location),
				      profile->info->flags & TRACE_HAS_PYTHON);

		container = container_within(role.container, container);
		if (role.own)
			break;
	}
	return container;
}

static uint32_t merge_step(struct profile *profile, const struct scan_step *step, uint32_t parent)
{
	const char *name = trace_string(profile->recorded_names, step->name);
	const struct trace_location *location =
		trace_location(profile->names, trace_stack(profile->names, step->site).location);
	struct holder wanted = {parent, .is_type = name && parent, .location = location,
				.container = name ? CONTAINER_NONE
						  : container_of(profile, step, parent)};

	if (location)
		wanted.frame = location_role(location, profile->info->flags & TRACE_HAS_PYTHON).own
				       ?: location->frames;

	const struct fold_rules *rules = profile->filter->fold_rules;
	AUTO_FREE char *made = name        ? rules && rules->folds_runtime ? short_name(name) : NULL
			       : !location ? xstrdup(NO_STACK)
			       : wanted.frame->function || location->kind != TRACE_FRAME_NATIVE
				       ? call_frame_name(MERGE_BY_FUNCTION, location, wanted.frame)
				       : xasprintf("[%s+0x%" PRIx64 "]",
						   trace_module_name(location), location->offset);
	AUTO_FREE char *line =
		xasprintf("%d %s:%u", wanted.container, location ? wanted.frame->file ?: "" : "",
			  location ? wanted.frame->line : 0);

	wanted.name = made ?: name;
	return holders_step(&profile->holders, wanted, line);
}

// For each step of the scan, by its number, the profile's step. The caller frees them.
static uint32_t *merge_steps(struct profile *profile, const struct holder_scan *scan)
{
	uint32_t *merged = xcalloc(scan->steps.count + 1, sizeof(*merged));

	vec_for_each (step, &scan->steps)
		merged[step - scan->steps.items + 1] =
			merge_step(profile, step, merged[step->parent]);
	return merged;
}

static void count_scan(struct profile *profile, struct process *process,
		       const struct holder_scan *scan)
{
	struct holders *holders = &profile->holders;
	AUTO_FREE uint32_t *merged = merge_steps(profile, scan);

	vec_for_each (entry, &scan->entries) {
		struct holder *holder = &holders->steps.items[merged[entry->step]];

		holder->own_bytes += entry->bytes;
		holder->own_blocks += entry->blocks;
		for (uint32_t depth = step_of(scan, entry->step)->depth + 1; depth--;
		     holder = &holders->steps.items[holder->parent])
			holder->retained_bytes += entry->retainers >> depth & 1 ? entry->bytes : 0;
		vec_push(&holders->stacks,
			 {merged[entry->step], entry->site, entry->bytes, entry->blocks});
		profile->stacks.items[entry->site].costs.of[METRIC_HELD] += entry->bytes;
		process->totals.costs.of[METRIC_HELD] += entry->bytes;
		profile->totals.costs.of[METRIC_HELD] += entry->bytes;
	}
	vec_for_each (share, &scan->shares)
		vec_push(&holders->shares,
			 {merged[share->holder], merged[share->other], share->bytes});
	holders->process_count++;
}

static void count_earlier_scan(struct profile *profile, const struct holder_scan *scan)
{
	AUTO_FREE uint32_t *merged = merge_steps(profile, scan);

	vec_for_each (entry, &scan->entries)
		profile->holders.steps.items[merged[entry->step]].earlier_bytes += entry->bytes;
}

static bool ran_in_window(const struct profile *profile, const struct process *process)
{
	const struct window *window = &profile->window;

	return profile_elapsed(profile, process->end_ns) >=
		       (window->is_moment ? window->to_ns : window->from_ns) &&
	       (!window->has_end || profile_elapsed(profile, process->start_ns) <= window->to_ns);
}

// A container that moves to a larger buffer has both for a moment, so half of the peak will do.
static bool is_peak_between_scans(const struct profile *profile, uint64_t peak, uint64_t highest)
{
	return peak / 2 > highest &&
	       peak - highest >
		       MAX(SMALLEST_MISSED_PEAK, profile->totals.costs.of[METRIC_PEAK] / 4);
}

static void note_if_unscanned(const struct profile *profile, struct process *process,
			      const struct holder_scans *scans)
{
	const char *problem = scans->problem;
	const uint64_t peak = process->totals.costs.of[METRIC_PEAK];
	uint64_t highest = 0;

	vec_for_each (scan, &scans->all)
		highest = MAX(highest, scan->bytes);
	if (!problem && (scans->all.count ? scans->all.items[scans->all.count - 1].occasion <
						    TRACE_SCAN_BEFORE_EXIT
					  : process->totals.leaked_allocations))
		problem = profile->outcome->reached_size_limit
				  ? "the trace had reached --max-size; raise that, or end the run "
				    "sooner"
				  : "it ended, or ran another program, before it could be scanned";
	if (!problem && is_peak_between_scans(profile, peak, highest))
		problem = "the peak came and went between two scans; have the program pause there";
	if (problem && (double)highest < NEAR_PEAK * (double)peak)
		process->holders_problem = problem;
}

void ledger_finish_holders(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;
	struct holders *holders = &profile->holders;
	uint64_t largest = 0;
	bool has_process = false;

	if (!profile_has(profile, METRIC_HELD))
		return;
	vec_for_each (process, &profile->processes)
		has_process |= process->listed && ran_in_window(profile, process);
	for (uint32_t i = 0; i < ledger->processes.count; i++) {
		struct process *process = &profile->processes.items[i];
		AUTO_FREE struct holder_scans *scans =
			TAKE_PTR(ledger->processes.items[i].holder_scans)
				?: xcalloc(1, sizeof(*scans));
		// The recording's last moment comes a little after the last exit.
		bool counts = process->listed && (ran_in_window(profile, process) || !has_process);
		const struct holder_scan *chosen = counts ? choose(profile, scans) : NULL;
		const struct holder_scan *earlier =
			chosen ? choose_earlier(profile, process, scans, chosen) : NULL;

		if (counts)
			note_if_unscanned(profile, process, scans);
		if (chosen)
			count_scan(profile, process, chosen);
		if (earlier)
			count_earlier_scan(profile, earlier);
		if (chosen && chosen->bytes >= largest) {
			largest = chosen->bytes;
			holders->time_ns = chosen->time_ns;
			holders->earlier_ns = earlier ? earlier->time_ns : 0;
		}
		scan_free(&scans->next);
		vec_for_each (scan, &scans->all)
			scan_free(scan);
		vec_free(&scans->all);
	}
	holders_finish(holders);
}
