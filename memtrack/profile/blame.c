#include "profile/blame.h"

#define SEVERAL UINT32_MAX

// A group of stacks goes by the node of its first.
struct groups {
	call_sites sums;
	uint32_t *group_of_node;
};

struct blame {
	const struct profile *profile;
	struct call_graph *graph;
	uint8_t *standings;
	// By label. Each is 0, a label, or SEVERAL:
	uint32_t *user_of_wrapper; // the line past the wrappers, for an innermost line
	uint32_t *caller_of_line;
	struct groups groups[BLAME_KINDS];
};

static uint32_t label_of(const struct blame *blame, uint32_t node)
{
	return blame->graph->tree.nodes.items[node].label;
}

static void note_label(uint32_t *seen, uint32_t label)
{
	*seen = !*seen || *seen == label ? label : SEVERAL;
}

struct blamed_line blame_line(struct blame *blame, uint32_t node)
{
	const struct call_tree *tree = &blame->graph->tree;
	struct own_frames own = own_frames_find(tree, node, blame->standings);
	struct blamed_line line = {own.standing, own.innermost, own.innermost};

	if (blame->user_of_wrapper[label_of(blame, own.innermost)] == SEVERAL)
		line.node = own.past_wrappers;
	line.is_shared = blame->caller_of_line[label_of(blame, line.node)] == SEVERAL ||
			 line.node != own.past_wrappers;

	struct own_frames outer =
		own_frames_find(tree, tree->nodes.items[line.node].parent, blame->standings);

	if (outer.standing >= MIN(own.standing, STANDING_OWN) &&
	    tree->nodes.items[outer.past_wrappers].frame)
		line.caller = outer.past_wrappers;
	return line;
}

static uint64_t key_of(const struct blame *blame, struct blamed_line line, enum blame_by by)
{
	return (label_of(blame, line.node) + 1ULL) << 31 |
	       (by == BLAME_LINE ? 0 : label_of(blame, line.caller));
}

uint64_t blame_key(struct blame *blame, uint32_t node, enum blame_by by)
{
	return by == BLAME_STACK ? node + 1ULL : key_of(blame, blame_line(blame, node), by);
}

static void join_group(struct groups *groups, struct map *index_of_key, uint64_t key,
		       const struct call_site *site)
{
	struct map_slot *slot = map_slot(index_of_key, key);

	if (!slot->value || !groups->sums.count) {
		vec_push(&groups->sums, (struct call_site){.node = site->node});
		slot->value = groups->sums.count;
	}

	struct call_site *sum = &groups->sums.items[slot->value - 1];

	costs_add(&sum->costs, &site->costs);
	groups->group_of_node[site->node] = sum->node;
}

static void group_by_lines(struct blame *blame)
{
	const struct call_graph *graph = blame->graph;
	struct groups *lines = &blame->groups[BLAME_LINE];
	struct groups *pairs = &blame->groups[BLAME_LINE_AND_CALLER];
	CLEANUP(map_free) struct map index_of_line = {0};
	CLEANUP(map_free) struct map index_of_pair = {0};

	vec_for_each (site, &graph->sites) {
		struct own_frames own = own_frames_find(&graph->tree, site->node, blame->standings);

		note_label(&blame->user_of_wrapper[label_of(blame, own.innermost)],
			   label_of(blame, own.past_wrappers));
	}
	lines->group_of_node = xcalloc(graph->tree.nodes.count, sizeof(uint32_t));
	pairs->group_of_node = xcalloc(graph->tree.nodes.count, sizeof(uint32_t));
	vec_for_each (site, &graph->sites) {
		struct blamed_line line = blame_line(blame, site->node);
		uint32_t label = label_of(blame, line.node), caller = label_of(blame, line.caller);

		if (caller)
			note_label(&blame->caller_of_line[label], caller);
		join_group(lines, &index_of_line, key_of(blame, line, BLAME_LINE), site);
		join_group(pairs, &index_of_pair, key_of(blame, line, BLAME_LINE_AND_CALLER), site);
	}
}

struct blame *blame_new(const struct profile *profile, struct call_graph *graph)
{
	struct blame *blame = xmalloc(sizeof(*blame));
	size_t labels = graph->tree.labels.strings.count + 1;

	*blame = (struct blame){profile, graph, xcalloc(labels, sizeof(uint8_t)),
				xcalloc(labels, sizeof(uint32_t)),
				xcalloc(labels, sizeof(uint32_t))};
	group_by_lines(blame);
	return blame;
}

void blame_free(struct blame *blame)
{
	for (enum blame_by by = 0; by < BLAME_KINDS; by++) {
		vec_free(&blame->groups[by].sums);
		free(blame->groups[by].group_of_node);
	}
	free(blame->standings);
	free(blame->user_of_wrapper);
	free(blame->caller_of_line);
	free(blame);
}

// What blame_rank knows while it fills in the dearest groups.
struct ranking {
	const struct groups *groups;
	uint32_t *place_of_group; // in the list, from 1
	struct culprits culprits;
};

static struct culprit *culprit_of(const struct ranking *ranking, uint32_t node)
{
	const uint32_t *group_of_node = ranking->groups->group_of_node;
	uint32_t place = ranking->place_of_group[group_of_node ? group_of_node[node] : node];

	return place ? &ranking->culprits.list.items[place - 1] : NULL;
}

static void add_sites(struct ranking *ranking, const struct blame *blame, enum metric metric)
{
	const call_sites *sites = &blame->graph->sites;
	const uint32_t *pair_of_node = blame->groups[BLAME_LINE_AND_CALLER].group_of_node;
	AUTO_FREE struct dearest {
		wide pair, stack;
	} *dearest = xcalloc(ranking->culprits.list.count + 1, sizeof(*dearest));
	AUTO_FREE wide *cost_of_pair = xcalloc(blame->graph->tree.nodes.count, sizeof(wide));

	vec_for_each (pair, &blame->groups[BLAME_LINE_AND_CALLER].sums)
		cost_of_pair[pair->node] = cost_of(&pair->costs, metric);

	vec_for_each (site, sites) {
		struct culprit *culprit = culprit_of(ranking, site->node);
		wide cost = cost_of(&site->costs, metric);

		if (culprit)
			costs_add(&culprit->costs, &site->costs);
		if (!cost)
			continue;
		ranking->culprits.stacks++;
		ranking->culprits.whole += MAX(cost, 0);
		if (!culprit)
			continue;

		struct dearest *most = &dearest[culprit - ranking->culprits.list.items];
		uint32_t pair = pair_of_node[site->node];
		wide pair_cost = cost_of_pair[pair];

		culprit->variance += site->variance[metric];
		if (culprit->stacks && !culprit->has_other_callers)
			culprit->has_other_callers = pair != pair_of_node[culprit->node];
		if (!culprit->stacks++ || pair_cost > most->pair ||
		    (pair_cost == most->pair && cost > most->stack)) {
			culprit->node = site->node;
			*most = (struct dearest){pair_cost, cost};
		}
	}
}

static struct whereabouts whereabouts_for(const struct habits *habits, enum metric metric)
{
	if (metric == METRIC_PEAK)
		return habits->at_peak;
	return metrics[metric].trace_flags & TRACE_HAS_LEAK_CHECK ? habits->lost : habits->latest;
}

static void add_habits(struct ranking *ranking, const struct blame *blame, enum metric metric)
{
	const struct profile *profile = blame->profile;

	for (size_t i = 0; i < profile->stacks.count; i++) {
		const struct stack_costs *stack = &profile->stacks.items[i];
		struct culprit *culprit = culprit_of(ranking, blame->graph->nodes[i]);

		if (!culprit)
			continue;

		const struct habits *habits = &profile->habits.items[i];
		struct whereabouts others = whereabouts_for(habits, metric);

		habits_add(&culprit->habits, habits);
		culprit->asked[stack_directness(profile->recorded_names, stack->stack)] +=
			stack->costs.of[METRIC_COUNT];
		if (!stack->costs.of[metric])
			continue;
		// The process that is named should be that of the stack that is shown.
		if (blame->graph->nodes[i] == culprit->node)
			others = TAKE(culprit->where, others);
		whereabouts_add(&culprit->where, others);
	}
}

static bool runs_same_program(const struct process *a, const struct process *b)
{
	return !strcmp(a->argv_size ? a->argv : "", b->argv_size ? b->argv : "");
}

// Costs are not kept for each stack in each process. So of the processes that run one program, the
// one to name is that which has most of the metric in all.
static void settle_process(const struct profile *profile, enum metric metric,
			   struct whereabouts *where)
{
	const struct process *processes = profile->processes.items;

	if (where->process == NO_PROCESS && profile->processes.count == 1)
		where->process = 0;
	if (!where->has_others)
		return;
	vec_for_each (process, &profile->processes) {
		const struct process *named = &processes[where->process];
		bool missed_the_peak = process->start_ns > profile->peak_ns ||
				       (process->exited && process->end_ns < profile->peak_ns);

		if (cost_of(&process->totals.costs, metric) >
			    cost_of(&named->totals.costs, metric) &&
		    !(metric == METRIC_PEAK && missed_the_peak) &&
		    runs_same_program(process, named))
			where->process = (uint32_t)(process - processes);
	}
}

struct culprits blame_rank(struct blame *blame, enum metric metric, enum blame_by by, size_t count)
{
	struct groups *groups = &blame->groups[by];
	call_sites *sums = by == BLAME_STACK ? &blame->graph->sites : &groups->sums;
	size_t costly =
		profile_has(blame->profile, metric) ? call_sites_rank(sums, metric, count) : 0;

	if (!costly)
		return (struct culprits){0};

	AUTO_FREE uint32_t *places = xcalloc(blame->graph->tree.nodes.count, sizeof(*places));
	struct ranking ranking = {groups, places};

	for (uint32_t i = 0; i < MIN(costly, count); i++) {
		vec_push(&ranking.culprits.list,
			 (struct culprit){.habits = no_habits, .where.process = NO_PROCESS});
		places[sums->items[i].node] = i + 1;
	}
	add_sites(&ranking, blame, metric);
	add_habits(&ranking, blame, metric);
	for (size_t i = 0; i < ranking.culprits.list.count && by != BLAME_STACK; i++)
		settle_process(blame->profile, metric, &ranking.culprits.list.items[i].where);
	return ranking.culprits;
}
