#include "views/evidence.h"

#include "profile/growth_source.h"
#include "views/amount.h"
#include "views/growth_text.h"
#include "views/habit_text.h"
#include "views/holders_text.h"
#include "views/summary.h"

enum {
	MOST_CALLERS_TRACED = 16 // each takes a pass over the stacks
};

static void find_growth_sources(struct evidence *evidence)
{
	const growing_stacks *stacks = &evidence->growth.stacks;
	size_t traced = 0;

	evidence->growth_sources = xcalloc(stacks->count + 1, sizeof(uint32_t));
	for (size_t i = 0; i < stacks->count; i++)
		if (stacks->items[i].stacks > 1 && traced++ < MOST_CALLERS_TRACED)
			evidence->growth_sources[i] =
				growth_source(evidence->blame, &evidence->graph, &evidence->growth,
					      &stacks->items[i]);
}

void evidence_init(struct evidence *evidence, struct document *document,
		   const struct profile *profile)
{
	*evidence = (struct evidence){document, profile, call_graph_new(profile, MERGE_BY_LINE),
				      .failures = failure_list_new(profile),
				      .has_stacks = profile->names->locations.count > 1};
	if (profile_has(profile, METRIC_PEAK))
		evidence->growth = growing_find(profile, &evidence->graph);
	evidence->blame = blame_new(profile, &evidence->graph);
	find_growth_sources(evidence);
}

void evidence_free(struct evidence *evidence)
{
	blame_free(evidence->blame);
	growth_free(&evidence->growth);
	free(evidence->growth_sources);
	failure_list_free(&evidence->failures);
	call_graph_free(&evidence->graph);
}

static enum blame_by grouping_of(const struct view *view)
{
	return view->full || view->top_was_chosen ? BLAME_STACK : BLAME_LINE_AND_CALLER;
}

static const char *kind_of_loss(struct document *document, const uint64_t *of)
{
	uint64_t all = of[METRIC_UNREACHABLE], indirect = of[METRIC_INDIRECT];

	if (of[METRIC_CYCLIC] == all)
		return "lost in a cycle";
	if (of[METRIC_CYCLIC])
		return document_format(document, "%s of it lost in a cycle",
				       BYTES(of[METRIC_CYCLIC]));
	if (!indirect || indirect == all)
		return indirect ? "lost indirectly" : "lost directly";
	return document_format(document, "%s lost directly, %s indirectly", BYTES(all - indirect),
			       BYTES(indirect));
}

static const char *facts_of(struct evidence *evidence, const struct culprit *culprit,
			    enum metric metric)
{
	struct document *document = evidence->document;

	switch (metric) {
	case METRIC_SAMPLES:
	case METRIC_MAPPED:
	case METRIC_RESIDENT_MAPPED:
		return "";
	case METRIC_UNREACHABLE:
		return kind_of_loss(document, culprit->costs.of);
	case METRIC_PINNED:
		return document_format(document, "held by %s of live blocks",
				       BYTES(culprit->costs.of[METRIC_RESIDENT]));
	default:
		return habit_facts(document, evidence->profile, culprit, metric != METRIC_COUNT);
	}
}

static const char *with_members(struct document *document, const char *detail, size_t stacks)
{
	return stacks > 1 ? document_format(document,
					    "%s; the sum of %s, of which this is the largest",
					    detail, amount_of(stacks, "stack").text)
			  : detail;
}

static const char *with_holders(struct evidence *evidence, const char *detail, uint32_t node,
				size_t stacks, bool with_callees)
{
	const struct stack_choice choice = {node, with_callees, stacks > 1 ? evidence->blame : NULL,
					    grouping_of(evidence->document->view)};
	const char *held_by =
		holders_held_by(evidence->document, evidence->profile, &evidence->graph, choice);

	return *held_by ? document_format(evidence->document, "%s; %s", detail, held_by) : detail;
}

static bool can_be_advised_on(enum metric metric)
{
	return metric == METRIC_PEAK || metric == METRIC_COUNT || metric == METRIC_ALLOCATED ||
	       metric == METRIC_TEMPORARY;
}

struct entry evidence_entry(struct evidence *evidence, const struct culprit *culprit,
			    enum metric metric, wide whole)
{
	struct document *document = evidence->document;
	wide cost = cost_of(&culprit->costs, metric);
	const char *facts = facts_of(evidence, culprit, metric);
	const char *detail = document_format(document, "%s%s%s",
					     cost < 0 ? "shrank" : amount_percent(cost, whole).text,
					     *facts ? "; " : "", facts);

	if (metric != METRIC_UNREACHABLE && metric != METRIC_PINNED)
		detail = with_holders(evidence, detail, culprit->node, culprit->stacks, false);
	if (profile_has_estimates(evidence->profile) && culprit->variance)
		detail = document_format(document, "%s; %s",
					 amount_error(culprit->variance, metrics[metric].unit).text,
					 detail);
	return (struct entry){
		&evidence->graph.tree,
		culprit->node,
		culprit->stacks,
		document_format(document, "%s", amount_in(cost, metric).text),
		with_members(document, detail, culprit->stacks),
		can_be_advised_on(metric) ? habit_advice(document, culprit) : NULL,
	};
}

// The smallest leak matters, but not what has less than a hundredth of anything else.
static bool is_negligible(const struct view *view, enum metric metric, wide cost, wide whole)
{
	return grouping_of(view) != BLAME_STACK && !view->metric_was_chosen &&
	       metric != METRIC_UNREACHABLE && MAX(cost, -cost) < whole / 100;
}

struct section evidence_by_metric(struct evidence *evidence, enum metric metric, size_t count)
{
	const struct view *view = evidence->document->view;
	AUTO_CULPRITS struct culprits culprits =
		blame_rank(evidence->blame, metric, grouping_of(view), count);
	struct section section = {
		document_format(evidence->document, "Top stacks by %s",
				summary_metric_title(evidence->profile, metric)),
		culprits.stacks,
		.names_the_rest = metric == METRIC_UNREACHABLE,
	};

	vec_for_each (culprit, &culprits.list)
		if (evidence->has_stacks &&
		    (!section.entries.count ||
		     !is_negligible(view, metric, cost_of(&culprit->costs, metric),
				    culprits.whole)))
			vec_push(&section.entries,
				 evidence_entry(evidence, culprit, metric, culprits.whole));
	return section;
}

static int fastest_first(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	return (a->bytes_per_second < b->bytes_per_second) -
			       (a->bytes_per_second > b->bytes_per_second)
		       ?: (a->node > b->node) - (a->node < b->node);
}

growing_sums evidence_sum_growth(struct evidence *evidence, enum growth_kind kind, enum blame_by by)
{
	CLEANUP(map_free) struct map index_of_key = {0};
	growing_sums sums = {0};

	for (size_t i = 0; i < evidence->growth.stacks.count; i++) {
		struct growing_sum next = {evidence->growth.stacks.items[i], 1};
		struct growing_stack *stack = &next.sum;

		if (stack->kind != kind)
			continue;
		if (by != BLAME_STACK && evidence->growth_sources[i]) {
			stack->node = evidence->growth_sources[i];
			next.members = TAKE(stack->stacks, 1);
		}

		uint64_t key =
			blame_key(evidence->blame, stack->node, by) * 2 + (stack->stacks > 1);
		struct map_slot *slot = map_slot(&index_of_key, key);

		if (!slot->value || !sums.count) {
			vec_push(&sums, next);
			slot->value = sums.count;
			continue;
		}

		struct growing_sum *known = &sums.items[slot->value - 1];

		known->members += next.members;
		known->sum.bytes_per_second += stack->bytes_per_second;
		known->sum.live += stack->live;
		known->sum.stacks += stack->stacks > 1 ? stack->stacks : 0;
	}
	if (sums.count)
		qsort(sums.items, sums.count, sizeof(*sums.items), fastest_first);
	return sums;
}

static struct entry growth_entry(struct evidence *evidence, const struct growing_sum *sum)
{
	struct document *document = evidence->document;
	const struct growing_stack *stack = &sum->sum;
	AUTO_FREE char *remark = growth_remark(evidence->profile, stack);
	AUTO_FREE char *command = growth_command(evidence->profile, stack);
	AUTO_FREE char *processes = growth_processes(evidence->profile, stack);
	const char *detail = document_format(document, "%s live%s", BYTES(stack->live),
					     stack->ended_early ? "" : " at the end");

	if (command)
		detail = document_format(document, "%s in %s (%s)", detail, processes,
					 document_code(document, command));
	detail = with_holders(evidence, detail, stack->node, sum->members, stack->stacks > 1);
	if (*remark)
		detail = document_format(document, "%s; %s", detail, remark);
	return (struct entry){
		&evidence->graph.tree, stack->node, sum->members,
		document_format(document, "%s",
				amount_rate(stack->bytes_per_second, UNIT_BYTES).text),
		stack->stacks > 1 ? detail : with_members(document, detail, sum->members)};
}

struct section evidence_of_growth(struct evidence *evidence, enum growth_kind kind, size_t count)
{
	static const char *const titles[GROWTH_KINDS] = {
		[GROWTH_REAL] = "Still growing",
		[GROWTH_UNDECIDED] =
			"Rising; it cannot be told yet whether these only replace older blocks",
		[GROWTH_TURNOVER] = "Rising, but probably only replacing older blocks",
	};
	growing_sums sums =
		evidence_sum_growth(evidence, kind, grouping_of(evidence->document->view));
	struct section section = {titles[kind], .names_the_rest = kind == GROWTH_REAL};

	vec_for_each (sum, &sums) {
		section.stacks += sum->members;
		if (section.entries.count < count)
			vec_push(&section.entries, growth_entry(evidence, sum));
	}
	vec_free(&sums);
	return section;
}

struct section evidence_of_failures(struct evidence *evidence, size_t count)
{
	struct document *document = evidence->document;
	const struct profile *profile = evidence->profile;
	const struct failure_list *list = &evidence->failures;
	struct section section = {"Failed allocations, latest first", list->count};

	for (size_t i = 0; i < MIN(list->count, count); i++) {
		const struct failure *failure = &list->failures[i];
		const char *function = trace_string(profile->names, failure->fn) ?: "the allocator";
		const char *when =
			document_format(document, "%s gave process %u no memory at %s",
					document_code(document, function), failure->pid,
					DURATION(profile_elapsed(profile, failure->last_ns)));

		if (failure->calls > 1)
			when = document_format(document, "%s; the largest of %s that failed", when,
					       amount_of(failure->calls, "call").text);
		vec_push(&section.entries,
			 (struct entry){
				 &list->tree, list->nodes[i], 1,
				 document_format(document, "%s", BYTES(failure->largest_size)),
				 when});
	}
	return section;
}
