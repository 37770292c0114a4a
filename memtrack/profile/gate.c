#include "profile/gate.h"

#include <math.h>

#include "util/log.h"

#define EACH_STACK "stack"

struct subject gate_subject(size_t subject)
{
	if (subject < METRIC_KINDS)
		return (struct subject){metrics[subject].name, metrics[subject].unit};
	return subject == SUBJECT_RSS ? (struct subject){"rss", UNIT_BYTES}
				      : (struct subject){"self", UNIT_SHARE};
}

bool gate_parse_rule(struct threshold *rule, const char *text)
{
	struct subject subjects[DIFF_SUBJECTS];

	for (size_t i = 0; i < DIFF_SUBJECTS; i++)
		subjects[i] = gate_subject(i);
	if (!threshold_parse_scoped(rule, text, EACH_STACK, subjects, DIFF_SUBJECTS))
		return false;
	if (!rule->is_scoped || rule->subject < METRIC_KINDS)
		return true;
	log_error("the rule '%s' cannot test each stack, since %s is not a stack's metric; leave "
		  "'" EACH_STACK ":' out",
		  text, subjects[rule->subject].name);
	return false;
}

static bool has_findings(const struct profile *profile, const struct threshold *rule)
{
	uint32_t needs = rule->subject < METRIC_KINDS ? metrics[rule->subject].trace_flags : 0;
	const struct process *unscanned = profile_unscanned(profile),
			     *unseen = profile_unseen(profile);

	if (needs & TRACE_HAS_LEAK_CHECK && unscanned)
		log_error(
			"the rule '%s' cannot be judged, because process %u of %s was not scanned: "
			"%s; let it exit normally, or leave it out with --process",
			rule->text, unscanned->pid, profile->path, unscanned->unscanned);
	else if (needs & TRACE_HAS_LEAK_CHECK && unseen)
		log_error("the rule '%s' cannot be judged, because %s lacks allocations of process "
			  "%u: "
			  "%s; or leave it out with --process",
			  rule->text, profile->path, unseen->pid,
			  unseen->unseen ?: unseen->partly_seen);
	else if (needs & TRACE_HAS_RESIDENCY && !profile->residency.process_count)
		log_error("%s has no reading of resident pages; record it for longer",
			  profile->path);
	else if (rule->is_scoped && !(profile->info->flags & TRACE_HAS_STACKS))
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

bool gate_can_judge(const struct diff *diff, const struct threshold *rule)
{
	for (enum side side = 0; side < SIDES; side++) {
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
	return true;
}

bool share_exceeds(const struct share_change *share, const struct threshold *rule)
{
	return threshold_trips_points(rule, share->head_percent - share->base_percent);
}

static void judge_change(struct ruling *ruling, const struct threshold *rule, struct change change,
			 struct margins margins)
{
	double margin = change_margin(&change, margins);

	ruling->margin = fmax(ruling->margin, margin);
	if (!threshold_trips(rule, change.base, change.head))
		return;
	if (!margin || change_stands_out(&change, margins))
		ruling->fails = true;
	else
		ruling->is_within_noise = true;
}

struct ruling gate_judge(const struct diff *diff, const struct threshold *rule)
{
	struct ruling ruling = {0};

	if (rule->subject == SUBJECT_SELF) {
		vec_for_each (share, &diff->shares)
			if (share_exceeds(share, rule))
				*(share->beyond_noise ? &ruling.fails : &ruling.is_within_noise) =
					true;
	} else if (rule->is_scoped) {
		enum metric metric = (enum metric)rule->subject;
		struct margins margins =
			diff_margins(diff, (double)diff_uncertain_stacks(diff, metric));

		vec_for_each (change, &diff->changes)
			judge_change(&ruling, rule, stack_change_in(change, metric), margins);
	} else {
		judge_change(&ruling, rule, diff_total(diff, rule->subject), diff_margins(diff, 1));
	}
	ruling.is_within_noise &= !ruling.fails;
	return ruling;
}

bool gate_lacks_runs(const struct diff *diff, const struct threshold *rule)
{
	return rule->subject == METRIC_PEAK && !diff_has_several_runs(diff) &&
	       (profile_is_threaded(diff->base) || profile_is_threaded(diff->head));
}
