#include "profile/diff.h"

#include <math.h>

// A stray name in a list of blame does less harm than a gate that fails for nothing, so blame
// makes a smaller allowance for the number of stacks.
#define BLAME_LENIENCY 10

// Millionths of a profile's samples, so that shares can be compared as whole numbers.
#define WHOLE_SHARE 1e6

// One figure's value in each run, and the variance that sampling gives it there.
struct readings {
	wide values[SIDES][MAX_RUNS];
	double variances[SIDES][MAX_RUNS];
};

static struct change summarise(const struct diff *diff, const struct readings *readings)
{
	struct change change = {0};

	for (enum side side = 0; side < SIDES; side++) {
		size_t count = diff->runs[side].count;
		wide sum = 0;

		for (size_t i = 0; i < count; i++)
			sum += readings->values[side][i];
		for (size_t i = 0; i < count; i++) {
			double distance = (double)(readings->values[side][i] * (wide)count - sum) /
					  (double)count;

			change.scatter += distance * distance;
			change.noise += readings->variances[side][i] / (double)(count * count);
		}
		// Rounding up keeps a leak in only some of the runs from becoming nothing.
		*(side == SIDE_BASE ? &change.base : &change.head) =
			count > 1 ? (sum + (sum > 0 ? (wide)count - 1 : 0)) / (wide)count : sum;
	}
	return change;
}

struct change diff_figure(const struct diff *diff, uint64_t (*figure)(const struct profile *run))
{
	struct readings readings = {0};

	for (enum side side = 0; side < SIDES; side++)
		for (size_t i = 0; i < diff->runs[side].count; i++)
			readings.values[side][i] = figure(diff->runs[side].items[i]);
	return summarise(diff, &readings);
}

static uint64_t peak_rss(const struct profile *run)
{
	return run->totals.peak_rss_bytes;
}

struct change diff_total(const struct diff *diff, size_t subject)
{
	struct readings readings = {0};

	if (subject >= METRIC_KINDS)
		return diff_figure(diff, peak_rss);
	for (enum side side = 0; side < SIDES; side++) {
		for (size_t i = 0; i < diff->runs[side].count; i++) {
			const struct profile *run = diff->runs[side].items[i];

			readings.values[side][i] =
				cost_of(&run->totals.costs, (enum metric)subject);
			readings.variances[side][i] = run->variances.of[subject];
		}
	}
	return summarise(diff, &readings);
}

// Each run's sites, in the order of their nodes, and how far the matching has got in them.
struct run_sites {
	call_sites sites[SIDES][MAX_RUNS];
	size_t next[SIDES][MAX_RUNS];
};

static int compare_nodes(const void *left, const void *right)
{
	const struct call_site *a = left, *b = right;

	return (a->node > b->node) - (a->node < b->node);
}

struct cost_change diff_compare(const struct diff *diff, const struct run_costs *costs)
{
	struct cost_change result = {0};
	struct readings readings;

	for_each_metric (metric) {
		for (enum side side = 0; side < SIDES; side++) {
			for (size_t i = 0; i < diff->runs[side].count; i++) {
				readings.values[side][i] = cost_of(costs->of[side][i], metric);
				readings.variances[side][i] = costs->variances[side][i][metric];
			}
		}

		struct change change = summarise(diff, &readings);

		result.base.of[metric] = (uint64_t)change.base;
		result.head.of[metric] = (uint64_t)change.head;
		result.scatter[metric] = (float)change.scatter;
		result.noise[metric] = (float)change.noise;
	}
	return result;
}

bool diff_differs(const struct diff *diff, const struct cost_change *change)
{
	for_each_metric (metric)
		if (change->base.of[metric] != change->head.of[metric] && diff_has(diff, metric))
			return true;
	return false;
}

static void match_stack(struct diff *diff, struct run_sites *all, uint32_t node)
{
	static const struct call_site nothing;
	struct run_costs costs;
	bool is_in_any = false;

	for (enum side side = 0; side < SIDES; side++) {
		for (size_t i = 0; i < diff->runs[side].count; i++) {
			const call_sites *sites = &all->sites[side][i];
			size_t *next = &all->next[side][i];
			bool has = *next < sites->count && sites->items[*next].node == node;
			const struct call_site *site = has ? &sites->items[(*next)++] : &nothing;

			costs.of[side][i] = &site->costs;
			memcpy(costs.variances[side][i], site->variance, sizeof(site->variance));
			is_in_any |= has;
		}
	}
	if (!is_in_any)
		return;

	struct cost_change change = diff_compare(diff, &costs);

	change.node = node;
	vec_push(&diff->sites[SIDE_BASE], (struct call_site){.node = node, .costs = change.base});
	vec_push(&diff->sites[SIDE_HEAD], (struct call_site){.node = node, .costs = change.head});
	if (diff_differs(diff, &change))
		vec_push(&diff->changes, change);
}

static int compare_shares(const void *left, const void *right)
{
	const struct share_change *a = left, *b = right;
	double first = fabs(a->head_percent - a->base_percent);
	double second = fabs(b->head_percent - b->base_percent);

	if (first != second)
		return first < second ? 1 : -1;
	return (a->node > b->node) - (a->node < b->node);
}

// A two-proportion z-test on a function's samples in all runs, and the spread of its share.
static void match_share(struct diff *diff, function_costs (*costs)[MAX_RUNS], size_t name,
			struct margins margins)
{
	double own[SIDES] = {0}, all[SIDES] = {0};
	const struct call_node *node = NULL;
	struct readings readings;

	for (enum side side = 0; side < SIDES; side++) {
		for (size_t i = 0; i < diff->runs[side].count; i++) {
			const struct function_cost *function = &costs[side][i].items[name];
			double total =
				(double)diff->runs[side].items[i]->totals.costs.of[METRIC_SAMPLES];

			own[side] += (double)function->self;
			all[side] += total;
			node = function->self ? function->node : node;
			readings.values[side][i] =
				(wide)(WHOLE_SHARE * (double)function->self / fmax(total, 1));
			readings.variances[side][i] = 0;
		}
	}
	if (!all[SIDE_BASE] || !all[SIDE_HEAD])
		return;

	double before = own[SIDE_BASE] / all[SIDE_BASE], after = own[SIDE_HEAD] / all[SIDE_HEAD];
	double pooled = (own[SIDE_BASE] + own[SIDE_HEAD]) / (all[SIDE_BASE] + all[SIDE_HEAD]);
	struct change change = summarise(diff, &readings);

	change.noise = WHOLE_SHARE * WHOLE_SHARE * pooled * (1 - pooled) *
		       (1 / all[SIDE_BASE] + 1 / all[SIDE_HEAD]);
	if (before != after)
		vec_push(&diff->shares, (struct share_change){node, 100 * before, 100 * after,
							      change_stands_out(&change, margins)});
}

static void match_shares(struct diff *diff, const struct run_sites *all)
{
	struct margins margins = diff_margins(diff, 1);
	function_costs costs[SIDES][MAX_RUNS];

	for (enum side side = 0; side < SIDES; side++)
		for (size_t i = 0; i < diff->runs[side].count; i++)
			costs[side][i] = call_tree_functions(&diff->tree, &all->sites[side][i],
							     METRIC_SAMPLES, GROUP_BY_NAME);
	for (size_t name = 0; name <= diff->tree.names.strings.count; name++)
		match_share(diff, costs, name, margins);
	if (diff->shares.count)
		qsort(diff->shares.items, diff->shares.count, sizeof(*diff->shares.items),
		      compare_shares);
	for (enum side side = 0; side < SIDES; side++)
		for (size_t i = 0; i < diff->runs[side].count; i++)
			vec_free(&costs[side][i]);
}

static void list_stacks_by_node(struct diff *diff, const uint32_t *nodes)
{
	diff->first_of_node = xcalloc(diff->tree.nodes.count, sizeof(uint32_t));
	diff->next_of_stack = xcalloc(diff->head->stacks.count, sizeof(uint32_t));
	for (uint32_t i = (uint32_t)diff->head->stacks.count; i--;)
		diff->next_of_stack[i] = TAKE(diff->first_of_node[nodes[i]], i + 1);
}

uint32_t diff_isolate_stack(const struct diff *diff, uint32_t node, struct call_tree *tree)
{
	uint32_t isolated = CALL_ROOT;

	for (uint32_t at = diff->first_of_node[node]; at; at = diff->next_of_stack[at - 1])
		isolated = call_tree_add_one(tree, diff->head->names,
					     diff->head->stacks.items[at - 1].stack);
	return isolated;
}

static void match_runs(struct diff *diff)
{
	const struct runs *runs = diff->runs;
	struct run_sites all = {0};

	diff->base = runs[SIDE_BASE].items[0];
	diff->head = runs[SIDE_HEAD].items[0];

	AUTO_FREE uint32_t *head_nodes = xcalloc(diff->head->stacks.count, sizeof(*head_nodes));

	call_tree_init(&diff->tree, diff->is_budget ? MERGE_BY_LINE : MERGE_ACROSS_BUILDS);
	// HEAD goes first, so that the files and lines shown are today's.
	for (enum side side = SIDES; side--;) {
		for (size_t i = 0; i < runs[side].count; i++) {
			call_sites *sites = &all.sites[side][i];

			*sites = call_tree_add(&diff->tree, runs[side].items[i],
					       side == SIDE_HEAD && !i ? head_nodes : NULL);
			qsort(sites->items, sites->count, sizeof(*sites->items), compare_nodes);
		}
	}
	list_stacks_by_node(diff, head_nodes);
	for (uint32_t node = 0; node < diff->tree.nodes.count; node++)
		match_stack(diff, &all, node);
	if (diff_has(diff, METRIC_SAMPLES))
		match_shares(diff, &all);
	diff_match_regions(diff);
	diff_match_holders(diff);
	for (enum side side = 0; side < SIDES; side++)
		for (size_t i = 0; i < runs[side].count; i++)
			vec_free(&all.sites[side][i]);
}

void diff_init(struct diff *diff, const struct runs runs[SIDES])
{
	*diff = (struct diff){.runs = {runs[SIDE_BASE], runs[SIDE_HEAD]}};
	match_runs(diff);
}

void diff_init_budget(struct diff *diff, const struct profile *profile)
{
	*diff = (struct diff){.runs = {{{&diff->nothing}, 1}, {{profile}, 1}},
			      .is_budget = true,
			      .nothing = profile_emptied(profile)};
	match_runs(diff);
}

void diff_free(struct diff *diff)
{
	vec_for_each (region, &diff->regions) {
		if (region->alone)
			diff_free(region->alone);
		free(region->alone);
	}
	diff_free_holders(diff);
	vec_free(&diff->regions);
	vec_free(&diff->region_changes);
	call_tree_free(&diff->tree);
	vec_free(&diff->sites[SIDE_BASE]);
	vec_free(&diff->sites[SIDE_HEAD]);
	vec_free(&diff->changes);
	vec_free(&diff->shares);
	free(diff->first_of_node);
	free(diff->next_of_stack);
}

bool diff_has(const struct diff *diff, enum metric metric)
{
	for (enum side side = 0; side < SIDES; side++)
		diff_for_each_run (run, diff, side)
			if (!profile_has(*run, metric))
				return false;
	return true;
}

struct change cost_change_in(const struct cost_change *change, enum metric metric)
{
	return (struct change){cost_of(&change->base, metric), cost_of(&change->head, metric),
			       change->scatter[metric], change->noise[metric]};
}

struct margins diff_margins(const struct diff *diff, double tests)
{
	// A budget tests the figure as it is, even if that is an estimate.
	if (diff->is_budget)
		return (struct margins){0};
	return margins_for(diff->runs[SIDE_BASE].count, diff->runs[SIDE_HEAD].count, tests);
}

size_t cost_changes_uncertain(const cost_changes *changes, enum metric metric)
{
	size_t count = 0;

	vec_for_each (change, changes)
		count += change->scatter[metric] || change->noise[metric];
	return count;
}

struct ranking {
	enum metric metric;
	const struct threshold *rule;
	bool tests_each; // the rule does, rather than their total
	struct margins margins;
};

static wide weight(const struct cost_change *item, const struct ranking *ranking)
{
	struct change change = cost_change_in(item, ranking->metric);
	const struct threshold *rule = ranking->rule;

	if (!change_stands_out(&change, ranking->margins) ||
	    (ranking->tests_each && !threshold_trips(rule, change.base, change.head)))
		return 0;
	if (change.head >= change.base)
		return change.head - change.base;
	return rule ? 0 : change.base - change.head;
}

static int compare_changes(const void *left, const void *right, void *ranking)
{
	const struct cost_change *a = left, *b = right;
	wide first = weight(a, ranking), second = weight(b, ranking);

	if (first != second)
		return first < second ? 1 : -1;
	return (a->node > b->node) - (a->node < b->node);
}

static size_t rank(const struct diff *diff, cost_changes *changes, enum scope scope,
		   enum metric metric, const struct threshold *rule)
{
	double tests = (double)cost_changes_uncertain(changes, metric);
	bool tests_each = rule && rule->scope == scope;
	struct ranking ranking = {metric, rule, tests_each,
				  diff_margins(diff, tests_each ? tests : tests / BLAME_LENIENCY)};
	size_t count = 0;

	if (changes->count)
		qsort_r(changes->items, changes->count, sizeof(*changes->items), compare_changes,
			&ranking);
	vec_for_each (change, changes)
		count += weight(change, &ranking) > 0;
	return count;
}

size_t diff_rank(struct diff *diff, enum metric metric, const struct threshold *rule)
{
	return rank(diff, &diff->changes, SCOPE_STACK, metric, rule);
}

size_t diff_rank_regions(struct diff *diff, enum metric metric, const struct threshold *rule)
{
	return rank(diff, &diff->region_changes, SCOPE_REGION, metric, rule);
}
