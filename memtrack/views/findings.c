#include "views/findings.h"

#include "views/amount.h"
#include "views/findings_lines.h"
#include "views/growth_text.h"
#include "views/habit_text.h"
#include "views/holders_text.h"
#include "views/kills.h"
#include "views/place_text.h"
#include "views/report.h"
#include "views/rss_parts.h"
#include "views/summary.h"

enum {
	FEWEST_WORTH_A_LIST = 1000, // allocations
	FEWEST_WORTH_A_SENTENCE = 50000,
	LEAST_WORTH_ADVICE = 1 << 20, // bytes
};

#define BRIEF_JOB_NS (2 * NS_PER_SECOND)

static void find_failures(struct findings *findings)
{
	const struct failure_list *list = &findings->evidence->failures;
	const struct profile *profile = findings->profile;
	struct whereabouts where = {NO_PROCESS};

	if (!list->count)
		return;
	vec_for_each (process, &profile->processes)
		if (process->pid == list->failures->pid && process->totals.failed_allocations)
			where.process = (uint32_t)(process - profile->processes.items);

	struct own_frames own = own_frames_find(&list->tree, list->nodes[0], NULL);
	struct blamed_line line = {own.standing, own.past_wrappers, own.innermost};

	findings_say(
		findings, TONE_BAD, false,
		TEXT("A request for %s failed %s%s.", BYTES(list->failures->largest_size),
		     place_of_line(findings->document, &findings->outline, &list->tree, line, true),
		     place_of_process(findings->document, profile, where)));
	findings_add_section(findings, evidence_of_failures(findings->evidence,
							    findings_most_entries(findings)));
}

// No list by bytes has them.
static void say_empty_losses(struct findings *findings)
{
	const struct profile *profile = findings->profile;
	const char *place = "";

	findings->just_named.process = NO_PROCESS;
	for (size_t i = 0; i < profile->habits.count && findings->evidence->has_stacks && !*place;
	     i++)
		if (profile->habits.items[i].lost.process != NO_PROCESS)
			place = TEXT(", such as one allocated %s",
				     findings_place_of(findings, findings->evidence->graph.nodes[i],
						       true, profile->habits.items[i].lost));
	findings_say(findings, TONE_BAD, false,
		     TEXT("The program lost %s of 0 B%s.",
			  amount_of(profile->totals.unreachable_allocations, "block").text, place));
}

static void find_losses(struct findings *findings)
{
	const struct profile *profile = findings->profile;
	wide lost = findings_total_of(findings, METRIC_UNREACHABLE);

	if (lost)
		findings_say_lines(
			findings, TONE_BAD,
			TEXT("The program lost %s in %s",
			     findings_figure(findings, lost, METRIC_UNREACHABLE),
			     amount_of(profile->totals.unreachable_allocations, "block").text),
			METRIC_UNREACHABLE);
	else if (profile->totals.unreachable_allocations)
		say_empty_losses(findings);
	else if (profile_has(profile, METRIC_UNREACHABLE) && summary_rules_out_leaks(profile))
		findings_say(findings, TONE_GOOD, false, "No leak was found.");
	else if (profile_has(profile, METRIC_UNREACHABLE))
		findings_say(
			findings, TONE_PLAIN, false,
			"No leak was seen, but the check cannot rule one out; the totals say why.");
}

static bool has_ended_well(const struct growing_stack *stack)
{
	return stack->life->ending != LIFE_KILLED && stack->life->ending != LIFE_GOES_ON;
}

static void say_growth(struct findings *findings, const struct growing_sum *sum, bool is_first)
{
	const struct growing_stack *stack = &sum->sum;
	struct whereabouts where = {stack->life->process, stack->lives > 1};
	const char *place =
		findings->evidence->has_stacks
			? TEXT(" %s%s", stack->stacks > 1 ? "in the calls made " : "",
			       findings_place_of(findings, stack->node, sum->members == 1, where))
			: place_of_process(findings->document, findings->profile, where);
	const char *rate = TEXT("%s%s", profile_is_sampled(findings->profile) ? "about " : "",
				amount_rate(stack->bytes_per_second, UNIT_BYTES).text);
	const char *held_by =
		holders_held_by(findings->document, findings->profile, &findings->evidence->graph,
				(struct stack_choice){stack->node, stack->stacks > 1,
						      findings->evidence->blame, BLAME_LINE});

	if (*held_by)
		place = TEXT("%s, %s", place, held_by);
	if (stack->kind == GROWTH_UNDECIDED)
		findings_say(
			findings, TONE_PLAIN, !is_first,
			TEXT("The heap rises by %s%s; record for longer to see whether that only "
			     "replaces older blocks.",
			     rate, place));
	else
		findings_say(findings, is_first && !has_ended_well(stack) ? TONE_BAD : TONE_PLAIN,
			     !is_first,
			     TEXT("%s %s by %s%s.", is_first ? "The heap" : "It also",
				  stack->life->ending == LIFE_GOES_ON ? "grows" : "grew", rate,
				  place));
}

// Unless it is the fastest, growth that is over adds nothing to a loss or a peak at the same line.
static bool is_old_news(struct findings *findings, const struct growing_stack *stack)
{
	return has_ended_well(stack) &&
	       map_find(&findings->named_lines,
			blame_key(findings->evidence->blame, stack->node, BLAME_LINE));
}

static void find_growth(struct findings *findings)
{
	size_t named = 0;

	findings->just_named.process = NO_PROCESS;
	for (enum growth_kind kind = GROWTH_REAL; kind < GROWTH_TURNOVER; kind++) {
		growing_sums sums = evidence_sum_growth(findings->evidence, kind, BLAME_LINE);

		for (size_t i = 0; i < sums.count && named <= MOST_LINES_NAMED; i++)
			if (!named || !is_old_news(findings, &sums.items[i].sum))
				say_growth(findings, &sums.items[i], !named++);
		vec_free(&sums);
		findings_add_section(findings, evidence_of_growth(findings->evidence, kind,
								  findings_most_entries(findings)));
	}
}

// That growth could not be judged is worth saying only to those who look for it.
static void say_why_nothing_grows(struct findings *findings, bool was_asked)
{
	const struct growth *growth = &findings->evidence->growth;
	AUTO_FREE char *conclusion = growth_conclusion(findings->profile, growth);
	bool is_unjudged = growth->verdict != GROWTH_FOUND && growth->verdict != GROWTH_NONE &&
			   growth->verdict != GROWTH_OUTSIDE_HEAP;

	if (*conclusion && (was_asked || !is_unjudged || profile_still_runs(findings->profile)))
		findings_say(findings, TONE_PLAIN, false,
			     TEXT("%s%s", is_unjudged ? "Growth: " : "", conclusion));
}

// With its error, if it could well be zero.
static const char *total_figure(struct findings *findings, wide size, enum metric metric)
{
	double variance = profile_stated_variance(findings->profile, metric,
						  findings->profile->variances.of[metric], true);
	const char *figure = findings_figure(findings, size, metric);

	return findings_is_noise(findings, size, variance)
		       ? TEXT("%s %s", figure, amount_error(variance, UNIT_BYTES).text)
		       : figure;
}

static void find_change(struct findings *findings)
{
	wide change = findings_total_of(findings, METRIC_GROWTH);
	const struct window *window = &findings->profile->window;

	findings_say_lines(findings, TONE_STRONG,
			   TEXT("From %s to %s the heap %s by %s", DURATION(window->from_ns),
				window->has_end ? DURATION(window->to_ns) : "the end",
				change < 0 ? "shrank" : "grew",
				total_figure(findings, MAX(change, -change), METRIC_GROWTH)),
			   METRIC_GROWTH);
}

static void find_peak(struct findings *findings)
{
	wide peak = findings_total_of(findings, METRIC_PEAK);
	const char *figure = total_figure(findings, peak, METRIC_PEAK);

	if (!peak && !findings_total_of(findings, METRIC_COUNT))
		findings_say(findings, TONE_STRONG, false, "No allocation was recorded.");
	else
		findings_say_lines(
			findings, TONE_STRONG,
			TEXT("The heap %speaks at %s",
			     profile_is_attached(findings->profile) ? "since the attach " : "",
			     figure),
			METRIC_PEAK);
}

static void find_metric(struct findings *findings, enum metric metric)
{
	const struct profile *profile = findings->profile;
	const char *total = findings_figure(findings, findings_total_of(findings, metric), metric);

	if (metric == METRIC_UNREACHABLE)
		find_losses(findings);
	else if (metric == METRIC_GROWTH)
		find_change(findings);
	else if (metric == METRIC_PEAK)
		find_peak(findings);
	else if (metric == METRIC_HELD)
		findings_say_lines(findings, TONE_PLAIN, TEXT("The scan found %s", total), metric);
	else if (metric == METRIC_PINNED)
		findings_say_lines(findings, TONE_STRONG, TEXT("Pinned pages waste %s", total),
				   metric);
	else if (metric == METRIC_RESIDENT)
		findings_say_lines(findings, TONE_STRONG, TEXT("Live blocks fill %s of RSS", total),
				   metric);
	else if (metric == METRIC_MAPPED)
		findings_say_lines(findings, TONE_STRONG, TEXT("Mappings peak at %s", total),
				   metric);
	else if (metric == METRIC_LIVE && profile->window.has_end)
		findings_say_lines(
			findings, TONE_STRONG,
			TEXT("At %s the heap holds %s", DURATION(profile->window.to_ns), total),
			metric);
	else
		findings_say_lines(
			findings, TONE_STRONG,
			TEXT("The total of %s is %s", summary_metric_title(profile, metric), total),
			metric);
}

static void find_residency(struct findings *findings)
{
	const struct profile *profile = findings->profile;
	const uint64_t *parts = profile->residency.parts;

	if (!profile_has(profile, METRIC_RESIDENT))
		return;
	outline_add_table(&findings->outline, report_residency);
	if (!profile->residency.process_count)
		return;

	AUTO_FREE char *conclusion = rss_parts_conclusion(profile);
	enum metric largest = METRIC_RESIDENT;

	findings_say(findings, TONE_STRONG, false, TEXT("%s", conclusion));
	if (profile_has(profile, METRIC_PINNED) &&
	    parts[TRACE_PART_PINNED] > parts[TRACE_PART_LIVE])
		largest = METRIC_PINNED;
	if (findings_total_of(findings, METRIC_RESIDENT_MAPPED) >
	    findings_total_of(findings, largest))
		largest = METRIC_RESIDENT_MAPPED;
	if (findings_total_of(findings, largest) >= profile->residency.rss / 10)
		find_metric(findings, largest);
}

static bool is_worth_advice(struct findings *findings, const struct culprit *culprit,
			    enum metric metric, wide whole)
{
	const uint64_t *of = culprit->costs.of;

	return of[metric] >= whole / 10 &&
	       (of[METRIC_COUNT] >= FEWEST_WORTH_A_LIST ||
		of[METRIC_ALLOCATED] >= LEAST_WORTH_ADVICE) &&
	       (habit_advice(findings->document, culprit) ||
		(habit_is_chain(culprit) && findings_is_own(findings, culprit)));
}

// Names the dearest line by the metric whose allocations follow a pattern, unless the section has
// it already. Its entry goes to the front, so that the tightest report shows it.
static void find_waste(struct findings *findings, enum metric metric, struct section *section,
		       uint32_t *named)
{
	struct evidence *evidence = findings->evidence;
	AUTO_CULPRITS struct culprits culprits =
		blame_rank(evidence->blame, metric, BLAME_LINE_AND_CALLER, MOST_LINES_NAMED);

	vec_for_each (culprit, &culprits.list) {
		if (!is_worth_advice(findings, culprit, metric, culprits.whole) ||
		    (*named && blame_key(evidence->blame, *named, BLAME_LINE) ==
				       blame_key(evidence->blame, culprit->node, BLAME_LINE)))
			continue;

		const char *advice = habit_advice(findings->document, culprit);
		bool is_listed = false;

		findings->just_named.process = NO_PROCESS;
		findings_say(findings, TONE_PLAIN, *named || !advice,
			     TEXT("Memory churns %s: %s.%s%s",
				  findings_place_of_culprit(findings, culprit),
				  habit_facts(findings->document, findings->profile, culprit, true),
				  advice ? " " : "", advice ?: ""));
		*named = culprit->node;
		vec_for_each (entry, &section->entries)
			is_listed |= entry->node == culprit->node;
		if (!is_listed && !findings->document->view->top_was_chosen)
			vec_push(&section->entries,
				 evidence_entry(evidence, culprit, METRIC_COUNT,
						findings_total_of(findings, METRIC_COUNT)));
		return;
	}
}

static void say_busiest_line(struct findings *findings)
{
	AUTO_CULPRITS struct culprits culprits =
		blame_rank(findings->evidence->blame, METRIC_COUNT, BLAME_LINE, 1);
	const struct culprit *first = culprits.list.items;

	if (!first ||
	    first->costs.of[METRIC_COUNT] < MAX(culprits.whole * 3 / 4, FEWEST_WORTH_A_SENTENCE) ||
	    !findings_is_own(findings, first) || findings_is_chance(findings, first, METRIC_COUNT))
		return;
	findings->just_named.process = NO_PROCESS;
	findings_say(findings, TONE_PLAIN, true,
		     TEXT("Of %s allocations, %s.",
			  findings_figure(findings, culprits.whole, METRIC_COUNT),
			  findings_share_clause(findings, first, METRIC_COUNT,
						findings_share_of(findings, first, METRIC_COUNT,
								  culprits.whole))));
}

static void find_churn(struct findings *findings)
{
	struct section section = evidence_by_metric(findings->evidence, METRIC_COUNT,
						    findings_most_entries(findings));
	uint32_t named = CALL_ROOT;

	find_waste(findings, METRIC_ALLOCATED, &section, &named);
	find_waste(findings, METRIC_COUNT, &section, &named);
	if (!named && findings_total_of(findings, METRIC_COUNT) < FEWEST_WORTH_A_LIST &&
	    !findings->document->view->top_was_chosen)
		section.entries.count = 0;
	if (!named)
		say_busiest_line(findings);
	section.is_minor = !named;
	findings_add_section(findings, section);
}

enum growth_rank {
	GROWTH_FIRST,
	GROWTH_AFTER_LOSSES,
	GROWTH_AFTER_PEAK,
};

// Growth comes before a loss only if it is far more, and was not over. If the program ended well,
// it comes before the peak only if it was long, made most of that peak, and no pages were read.
static enum growth_rank rank_growth(const struct findings *findings)
{
	bool is_over = true, is_brief = true;
	wide grown = 0, peak = findings_total_of(findings, METRIC_PEAK);

	vec_for_each (stack, &findings->evidence->growth.stacks) {
		grown += stack->kind == GROWTH_REAL ? stack->live : 0;
		is_over &= has_ended_well(stack);
		is_brief &= life_length_ns(stack->life) < BRIEF_JOB_NS;
	}
	if (is_over &&
	    (is_brief || grown < peak / 2 || profile_has(findings->profile, METRIC_RESIDENT)))
		return GROWTH_AFTER_PEAK;
	return !is_over && grown > findings_total_of(findings, METRIC_UNREACHABLE) * 10
		       ? GROWTH_FIRST
		       : GROWTH_AFTER_LOSSES;
}

static void find_everything(struct findings *findings)
{
	const struct profile *profile = findings->profile;
	enum growth_rank rank = rank_growth(findings);
	wide peak = findings_total_of(findings, METRIC_PEAK),
	     mapped = findings_total_of(findings, METRIC_MAPPED);

	if (profile->window.from_ns)
		find_change(findings);
	else if (profile->window.has_end)
		find_metric(findings, METRIC_LIVE);
	if (rank == GROWTH_FIRST)
		find_growth(findings);
	find_losses(findings);
	if (rank == GROWTH_AFTER_LOSSES)
		find_growth(findings);
	findings_add_section(findings, evidence_of_growth(findings->evidence, GROWTH_TURNOVER,
							  findings_most_entries(findings)));
	find_residency(findings);
	if (mapped > 2 * peak)
		find_metric(findings, METRIC_MAPPED);
	if (!profile_has(profile, METRIC_PEAK))
		return;
	find_peak(findings);
	if (mapped > peak / 2 && mapped <= 2 * peak)
		find_metric(findings, METRIC_MAPPED);
	if (rank == GROWTH_AFTER_PEAK)
		find_growth(findings);
	find_churn(findings);
	say_why_nothing_grows(findings, false);
}

static void find_chosen_metric(struct findings *findings, enum metric metric)
{
	find_metric(findings, metric);
	if (metrics[metric].trace_flags & TRACE_HAS_RESIDENCY)
		outline_add_table(&findings->outline, report_residency);
	if (metric == METRIC_GROWTH) {
		find_growth(findings);
		say_why_nothing_grows(findings, true);
	}
}

struct outline findings_gather(struct evidence *evidence)
{
	struct findings findings = {evidence, evidence->document, evidence->profile};
	const struct view *view = evidence->document->view;

	kills_outline(evidence, &findings.outline, findings_most_entries(&findings));
	find_failures(&findings);
	if (!view->metric_was_chosen || view->metric == METRIC_HELD)
		holders_outline(findings.document, findings.profile, &findings.outline);
	if (view->metric == METRIC_SAMPLES) {
		outline_add_table(&findings.outline, report_functions);
		findings_add_stacks(&findings, METRIC_SAMPLES);
	} else if (view->metric_was_chosen || view->metric != METRIC_PEAK) {
		find_chosen_metric(&findings, view->metric);
	} else {
		find_everything(&findings);
	}
	if (!evidence->has_stacks && evidence->profile->stacks.count)
		findings_say(&findings, TONE_FAINT, false, "No stacks were recorded.");
	outline_add_table(&findings.outline, report_regions);
	outline_add_table(&findings.outline, report_processes);
	outline_add_table(&findings.outline, report_suppressions);
	map_free(&findings.named_lines);
	return findings.outline;
}
