#include "profile/gate.h"

#include <math.h>
#include <signal.h>

#include "profile/own_code.h"
#include "util/log.h"

struct subject gate_subject(size_t subject)
{
	if (subject < METRIC_KINDS)
		return (struct subject){metrics[subject].name, metrics[subject].unit};
	return subject == SUBJECT_RSS ? (struct subject){"rss", UNIT_BYTES}
				      : (struct subject){"self", UNIT_SHARE};
}

bool gate_parse_rule(struct threshold *rule, const char *text, bool is_budget)
{
	struct subject subjects[DIFF_SUBJECTS];

	for (size_t i = 0; i < DIFF_SUBJECTS; i++)
		subjects[i] = gate_subject(i);
	if (!threshold_parse_scoped(rule, text, subjects, DIFF_SUBJECTS))
		return false;

	const char *name = subjects[rule->subject].name;
	bool is_metric = rule->subject < METRIC_KINDS;

	if (rule->scope == SCOPE_STACK && !is_metric)
		log_error("the rule '%s' cannot test each stack, since %s is not a stack's metric; "
			  "leave 'stack:' out",
			  text, name);
	else if (rule->scope == SCOPE_REGION &&
		 !(is_metric && region_has_metric((enum metric)rule->subject)))
		log_error("the rule '%s' cannot test each region, since regions have no figure for "
			  "%s; test peak, leaked, unreachable, allocated, count, temporary or "
			  "samples",
			  text, name);
	else if (is_budget && (rule->relative || rule->subject == SUBJECT_SELF))
		log_error("the rule '%s' needs a baseline; give a fixed amount, as in "
			  "'peak>10MiB', or compare two traces with `memtrack diff`",
			  text);
	else
		return true;
	return false;
}

static bool has_findings(const struct profile *profile, const struct threshold *rule)
{
	uint32_t needs = rule->subject < METRIC_KINDS ? metrics[rule->subject].trace_flags : 0;
	const struct process *unscanned = profile_unscanned(profile),
			     *unseen = profile_unseen(profile);
	const char *why_unscanned = unscanned ? unscanned->unscanned : NULL;

	if (needs & TRACE_HAS_HOLDERS) {
		unscanned = NULL;
		vec_for_each (process, &profile->processes)
			unscanned = unscanned ?: process->holders_problem ? process : NULL;
		why_unscanned = unscanned ? unscanned->holders_problem : NULL;
	}
	if (needs & (TRACE_HAS_LEAK_CHECK | TRACE_HAS_HOLDERS) && unscanned)
		log_error(
			"the rule '%s' cannot be judged, because process %u of %s was not scanned: "
			"%s; let it exit normally, or leave it out with --process",
			rule->text, unscanned->pid, profile->path, why_unscanned);
	else if (needs & (TRACE_HAS_LEAK_CHECK | TRACE_HAS_HOLDERS) && unseen)
		log_error("the rule '%s' cannot be judged, because %s lacks allocations of process "
			  "%u: "
			  "%s; or leave it out with --process",
			  rule->text, profile->path, unseen->pid,
			  unseen->unseen ?: unseen->partly_seen);
	else if (needs & TRACE_HAS_RESIDENCY && !profile->residency.process_count)
		log_error("%s has no reading of resident pages; record it for longer",
			  profile->path);
	else if (rule->scope == SCOPE_REGION && !profile->regions.list.count)
		log_error("the rule '%s' cannot be judged, because %s has no regions; record with "
			  "--regions or --pytest",
			  rule->text, profile->path);
	else if (rule->scope == SCOPE_STACK && rule->subject != METRIC_HELD &&
		 !(profile->info->flags & TRACE_HAS_STACKS))
		log_error(
			"the rule '%s' cannot be judged, because %s has no stacks; record without "
			"--no-stacks",
			rule->text, profile->path);
	else
		return true;
	return false;
}

static bool can_judge_run(const struct profile *profile, const struct threshold *rule)
{
	bool by_share = rule->subject == SUBJECT_SELF;

	if (!profile_is_complete(profile)) {
		log_error("the rule '%s' cannot be judged, because %s is incomplete: %s; record it "
			  "again",
			  rule->text, profile->path, profile->outcome->incomplete);
		return false;
	}
	if (rule->subject == SUBJECT_RSS) {
		if (!profile->totals.peak_rss_bytes)
			log_error("%s has no reading of RSS; record it again", profile->path);
		return profile->totals.peak_rss_bytes;
	}
	if (!profile_require(profile, by_share ? METRIC_SAMPLES : (enum metric)rule->subject))
		return false;
	if (profile->info->flags & TRACE_HAS_REGIONS && !profile->regions.list.count) {
		log_error(
			"%s was recorded with --regions but none was started, so it holds nothing "
			"to judge; mark a region, or record without --regions",
			profile->path);
		return false;
	}
	if (by_share && !profile->totals.costs.of[METRIC_SAMPLES]) {
		log_error("%s has no samples to judge '%s' by; run for longer, or raise --freq",
			  profile->path, rule->text);
		return false;
	}
	return has_findings(profile, rule);
}

// The command if it crashed, or a process that was killed in its region; otherwise NULL. SIGTERM
// and its like are how a service is ended on purpose.
static const struct process *crashed_process(const struct profile *run)
{
	vec_for_each (process, &run->processes) {
		int signal = process->signal;
		bool is_crash = signal == SIGSEGV || signal == SIGABRT || signal == SIGBUS ||
				signal == SIGILL || signal == SIGFPE || signal == SIGKILL;

		if (is_crash && (process == run->processes.items ||
				 process->pid == run->regions.unfinished_pid))
			return process;
	}
	return NULL;
}

// A run that crashes early uses little memory. One that ends as the base's does may be meant to.
static bool ran_to_its_end(const struct diff *diff, const struct threshold *rule)
{
	const struct process *in_base = crashed_process(diff->base);

	diff_for_each_run (run, diff, SIDE_HEAD) {
		const struct process *crashed = crashed_process(*run);

		if (!crashed || (in_base && in_base->signal == crashed->signal) ||
		    (*run)->window.has_end)
			continue;
		log_error("the rule '%s' cannot be judged, because process %u of %s was killed by "
			  "signal %d before it had finished; mend that, or judge the part before "
			  "it with --to",
			  rule->text, crashed->pid, (*run)->path, crashed->signal);
		return false;
	}
	return true;
}

bool gate_can_judge(const struct diff *diff, const struct threshold *rule)
{
	for (enum side side = diff_first_side(diff); side < SIDES; side++) {
		diff_for_each_run (run, diff, side) {
			if (!can_judge_run(*run, rule))
				return false;
			if (rule->subject != METRIC_SAMPLES ||
			    (*run)->info->sample_hz == diff->base->info->sample_hz)
				continue;
			log_error(
				"the traces were sampled at %u and %u Hz, so their samples do not "
				"compare; record all with one --freq",
				diff->base->info->sample_hz, (*run)->info->sample_hz);
			return false;
		}
	}
	if (!ran_to_its_end(diff, rule))
		return false;
	// A name that --region gives, and that a trace lacks, has its own message.
	if (rule->scope != SCOPE_REGION || diff->compared_regions || diff->head->filter->region)
		return true;
	log_error("the rule '%s' cannot be judged, because %s and %s have no region in common; "
		  "record the same tests on both sides; pytest's names also depend on its rootdir",
		  rule->text, diff->base->path, diff->head->path);
	return false;
}

bool share_exceeds(const struct share_change *share, const struct threshold *rule)
{
	return threshold_trips_points(rule, share->head_percent - share->base_percent);
}

// Returns whether this change fails the rule.
static bool judge_change(struct ruling *ruling, const struct threshold *rule, struct change change,
			 struct margins margins)
{
	double margin = change_margin(&change, margins);

	ruling->margin = fmax(ruling->margin, margin);
	if (!threshold_trips(rule, change.base, change.head))
		return false;

	bool fails = !margin || change_stands_out(&change, margins);

	*(fails ? &ruling->fails : &ruling->is_within_noise) = true;
	return fails;
}

// Returns whether the rule fails on threads' blocks alone. One test with threads must not cast
// doubt on the others.
static bool judge_each(struct ruling *ruling, const struct diff *diff, const struct threshold *rule)
{
	bool by_region = rule->scope == SCOPE_REGION, fails_without_threads = false;
	const cost_changes *changes = by_region ? &diff->region_changes : &diff->changes;
	enum metric metric = (enum metric)rule->subject;
	struct margins margins =
		diff_margins(diff, (double)cost_changes_uncertain(changes, metric));

	vec_for_each (change, changes)
		if (judge_change(ruling, rule, cost_change_in(change, metric), margins) &&
		    by_region)
			fails_without_threads |= !diff->regions.items[change->region].is_threaded;
	return ruling->fails && !fails_without_threads;
}

static bool has_unnamed_own_code(const struct profile *profile)
{
	for (uint32_t id = 1; id < profile->names->locations.count; id++) {
		const struct trace_location *location = trace_location(profile->names, id);
		struct call_node node = {.frame = location->frames, .location = location};

		if (frame_lacks_name(&node) && frame_standing(&node) == STANDING_OWN)
			return true;
	}
	return false;
}

struct ruling gate_judge(const struct diff *diff, const struct threshold *rule)
{
	struct ruling ruling = {0};
	bool may_lack_runs = true;

	if (rule->subject == SUBJECT_SELF) {
		vec_for_each (share, &diff->shares)
			if (share_exceeds(share, rule))
				*(share->beyond_noise ? &ruling.fails : &ruling.is_within_noise) =
					true;
	} else if (rule->scope != SCOPE_TOTAL) {
		may_lack_runs = judge_each(&ruling, diff_tested_by(diff, rule), rule) ||
				rule->scope == SCOPE_STACK;
	} else {
		judge_change(&ruling, rule, diff_total(diff, rule->subject), diff_margins(diff, 1));
	}
	ruling.lacks_names =
		rule->scope == SCOPE_STACK && !diff->is_budget && has_unnamed_own_code(diff->head);
	ruling.is_within_noise &= !ruling.fails;
	ruling.lacks_runs = may_lack_runs && rule->subject == METRIC_PEAK && !diff->is_budget &&
			    !diff_has_several_runs(diff) &&
			    (profile_is_threaded(diff->base) || profile_is_threaded(diff->head));
	if (ruling.lacks_runs && diff->spares_threads)
		ruling.is_spared = TAKE(ruling.fails, false);
	return ruling;
}
