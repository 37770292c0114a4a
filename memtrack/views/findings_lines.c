#include "views/findings_lines.h"

#include "views/amount.h"
#include "views/place_text.h"

enum {
	LINES_RANKED = 64,
	MOST_ENTRIES = 10,
};

void findings_say(struct findings *findings, enum tone tone, bool is_spare, const char *text)
{
	vec_push(&findings->outline.opening, (struct sentence){tone, text, is_spare});
}

size_t findings_most_entries(const struct findings *findings)
{
	const struct view *view = findings->document->view;

	return view->top_was_chosen ? view->top : MOST_ENTRIES;
}

void findings_add_section(struct findings *findings, struct section section)
{
	vec_push(&findings->outline.sections, section);
}

void findings_add_stacks(struct findings *findings, enum metric metric)
{
	if (!findings->document->view->full)
		findings_add_section(findings, evidence_by_metric(findings->evidence, metric,
								  findings_most_entries(findings)));
}

const char *findings_figure(struct findings *findings, wide value, enum metric metric)
{
	bool is_estimate = profile_is_sampled(findings->profile);

	return TEXT("%s%s", is_estimate ? "about " : "", amount(value, metrics[metric].unit).text);
}

wide findings_total_of(const struct findings *findings, enum metric metric)
{
	return cost_of(&findings->profile->totals.costs, metric);
}

const char *findings_place_of(struct findings *findings, uint32_t node, bool is_only_caller,
			      struct whereabouts where)
{
	struct evidence *evidence = findings->evidence;
	struct whereabouts before = TAKE(findings->just_named, where);

	map_slot(&findings->named_lines, blame_key(evidence->blame, node, BLAME_LINE));
	if (before.process == where.process && before.has_others == where.has_others)
		where.process = NO_PROCESS;
	return TEXT("%s%s",
		    place_of_line(findings->document, &findings->outline, &evidence->graph.tree,
				  blame_line(evidence->blame, node), is_only_caller),
		    place_of_process(findings->document, findings->profile, where));
}

const char *findings_place_of_culprit(struct findings *findings, const struct culprit *culprit)
{
	return findings_place_of(findings, culprit->node, !culprit->has_other_callers,
				 culprit->where);
}

// After an attach, a full cache looks as if it had grown.
static const char *turnover_remark(struct findings *findings, uint32_t node)
{
	struct evidence *evidence = findings->evidence;
	bool is_of_kind[GROWTH_KINDS] = {0};

	vec_for_each (stack, &evidence->growth.stacks)
		is_of_kind[stack->kind] |= blame_key(evidence->blame, stack->node, BLAME_LINE) ==
					   blame_key(evidence->blame, node, BLAME_LINE);
	return is_of_kind[GROWTH_TURNOVER] && !is_of_kind[GROWTH_REAL]
		       ? ", and probably only replaces older blocks"
		       : "";
}

const char *findings_share_of(struct findings *findings, const struct culprit *culprit,
			      enum metric metric, wide whole)
{
	wide cost = cost_of(&culprit->costs, metric);
	int percent = (int)((cost * 100 + whole / 2) / MAX(whole, 1));

	if (metric == METRIC_UNREACHABLE || metric == METRIC_GROWTH || !percent)
		return findings_figure(findings, cost, metric);
	return percent < 100 ? TEXT("%d%%", percent) : "nearly all";
}

const char *findings_share_clause(struct findings *findings, const struct culprit *culprit,
				  enum metric metric, const char *share)
{
	bool is_a_level = metric == METRIC_PEAK || metric == METRIC_LIVE ||
			  metric == METRIC_LEAKED || metric == METRIC_GROWTH;

	return TEXT("%s %s %s%s", share,
		    metrics[metric].unit == UNIT_COUNT ? "are made"
		    : metric == METRIC_PINNED          ? "is pinned by blocks allocated"
						       : "was allocated",
		    findings_place_of_culprit(findings, culprit),
		    is_a_level ? turnover_remark(findings, culprit->node) : "");
}

static bool is_only_lost_through_others(const struct culprit *culprit)
{
	const uint64_t *of = culprit->costs.of;

	return of[METRIC_INDIRECT] >= of[METRIC_UNREACHABLE] && !of[METRIC_CYCLIC];
}

bool findings_is_own(struct findings *findings, const struct culprit *culprit)
{
	return blame_line(findings->evidence->blame, culprit->node).standing >= STANDING_OWN;
}

bool findings_is_noise(const struct findings *findings, wide cost, double variance)
{
	return profile_is_sampled(findings->profile) && (double)cost * (double)cost < 4 * variance;
}

bool findings_is_chance(const struct findings *findings, const struct culprit *culprit,
			enum metric metric)
{
	return findings_is_noise(findings, cost_of(&culprit->costs, metric), culprit->variance);
}

// The blocks that are lost directly are the ones to free.
static void lead_with_direct_loss(struct culprits *culprits)
{
	vec_for_each (culprit, &culprits->list) {
		if (is_only_lost_through_others(culprit))
			continue;

		struct culprit direct = *culprit, *first = culprits->list.items;

		memmove(first + 1, first, (size_t)(culprit - first) * sizeof(*first));
		*first = direct;
		return;
	}
}

static void say_further_lines(struct findings *findings, const struct culprits *culprits,
			      enum metric metric)
{
	const struct culprit *first = culprits->list.items;
	const struct trace_location *unnamed = findings->outline.unnamed;
	bool is_loss = metric == METRIC_UNREACHABLE,
	     has_own_line = findings_is_own(findings, first);
	size_t named = 1;

	for (const struct culprit *next = first + 1; next < first + culprits->list.count; next++) {
		wide cost = cost_of(&next->costs, metric);
		bool is_first_own = !has_own_line && findings_is_own(findings, next) &&
				    (is_loss || cost >= culprits->whole / 100);
		bool is_large =
			named < MOST_LINES_NAMED && cost > (is_loss ? 0 : culprits->whole / 8);

		if ((!is_first_own && !is_large) || findings_is_chance(findings, next, metric))
			continue;
		named++;
		has_own_line |= is_first_own;
		findings_say(findings, TONE_PLAIN, cost <= cost_of(&first->costs, metric),
			     TEXT("Another %s%s.",
				  findings_share_clause(findings, next, metric,
							findings_share_of(findings, next, metric,
									  culprits->whole)),
				  is_loss && is_only_lost_through_others(next)
					  ? ", and only lost blocks point to it"
					  : ""));
	}
	findings->outline.unnamed = unnamed; // for a lesser line, that can wait until the end
}

void findings_say_lines(struct findings *findings, enum tone tone, const char *statement,
			enum metric metric)
{
	struct evidence *evidence = findings->evidence;
	AUTO_CULPRITS struct culprits culprits =
		blame_rank(evidence->blame, metric, BLAME_LINE, LINES_RANKED);
	const struct culprit *first = culprits.list.items;

	findings->just_named.process = NO_PROCESS;
	findings_add_stacks(findings, metric);
	if (metric == METRIC_UNREACHABLE)
		lead_with_direct_loss(&culprits);
	if (!evidence->has_stacks || !first || cost_of(&first->costs, metric) <= 0) {
		findings_say(findings, tone, false, TEXT("%s.", statement));
		return;
	}
	if (findings_is_chance(findings, first, metric)) {
		findings_say(findings, tone, false,
			     TEXT("%s; there are too few samples to say where. Record for longer, "
				  "or with a smaller --sample.",
				  statement));
		return;
	}

	wide cost = cost_of(&first->costs, metric);
	const char *share = cost == findings_total_of(findings, metric) && cost == culprits.whole
				    ? "all"
				    : findings_share_of(findings, first, metric, culprits.whole);

	if (metric != METRIC_GROWTH && metrics[metric].unit == UNIT_BYTES)
		share = TEXT("%s of it", share);
	findings_say(
		findings, tone, false,
		TEXT("%s; %s.", statement, findings_share_clause(findings, first, metric, share)));
	say_further_lines(findings, &culprits, metric);
}
