// Each stack is judged alone first. Those that do not rise are then added up towards the root, and
// judged again at each caller at which several meet. So a leak that is spread over hundreds of
// stacks, each too seldom used to show a trend, is found at the innermost caller of enough of them.
#include "profile/rising.h"

#include <math.h>

#include "profile/balance.h"
#include "profile/trend.h"

// A stack that changes in fewer steps than this may rise too seldom to be found alone.
enum {
	FEWEST_BUSY_STEPS = 24
};

// Stacks that are judged as a whole.
struct pile {
	struct trail trail;
	double bytes, blocks; // that they allocated, for the mean size
	double misplaced;     // by a summary's steps
	struct gain gain;
	uint32_t stacks;
	uint32_t parts; // the piles that it was made of since it was last judged
};

// The ups and downs of a busy stack can hide a slow rise of many others, so there is a second pile
// without it. Busy stacks that fall stay in that pile, since the others may be replacing them.
struct group {
	struct pile all, seldom;
};

// A node that this life has a stack at or below.
struct branch {
	uint32_t node;
	struct pile own;    // the stack that ends here
	struct group below; // the stacks that go on
	uint32_t callees;   // the first of the functions that it calls, counting from 1
};

// One function under one caller, with all its lines.
struct callee {
	struct group group;
	uint32_t node; // its line with the most stacks
	uint32_t most_stacks;
	uint32_t next;
};

struct walk {
	struct rising_search *search;
	const struct life *life;
	struct rising result;
	VEC(struct branch) branches;
	VEC(struct callee) callees;
	struct map callee_numbers; // by the key of a function
	struct balances balances;
};

// What is judged: a node's own stack, all below a node, or all below a function's lines.
static uint64_t key_of_stack(uint32_t node)
{
	return 1ULL << 63 | node;
}

static uint64_t key_of_line(uint32_t node)
{
	return 3ULL << 62 | node;
}

static uint64_t key_of_function(const struct call_node *node)
{
	return (node->parent + 1ULL) << 32 | node->function;
}

static uint32_t label_of(const struct rising_search *search, uint32_t node)
{
	return search->graph->tree.nodes.items[node].label;
}

static void pile_free(struct pile *pile)
{
	trail_free(&pile->trail);
	*pile = (struct pile){0};
}

static void pile_add(struct pile *sum, const struct pile *pile)
{
	if (!pile->stacks)
		return;
	trail_sum(&sum->trail, &pile->trail);
	sum->bytes += pile->bytes;
	sum->blocks += pile->blocks;
	sum->misplaced += pile->misplaced;
	gain_add(&sum->gain, &pile->gain);
	sum->stacks += pile->stacks;
	sum->parts++;
}

static void pile_move(struct pile *sum, struct pile *pile)
{
	if (sum->stacks || !pile->stacks) {
		pile_add(sum, pile);
		pile_free(pile);
	} else {
		*sum = TAKE(*pile, (struct pile){0});
		sum->parts = 1;
	}
}

static void group_move(struct group *sum, struct group *group)
{
	pile_move(&sum->all, &group->all);
	pile_move(&sum->seldom, &group->seldom);
}

static void group_free(struct group *group)
{
	pile_free(&group->all);
	pile_free(&group->seldom);
}

static double mean_size(const struct pile *pile)
{
	return fmax(pile->bytes / fmax(pile->blocks, 1), 1);
}

// What one block, or one sample, adds to the pile's trail.
static double size_of_step(const struct walk *walk, const struct pile *pile)
{
	return fmax(mean_size(pile), (double)walk->search->profile->info->sample_bytes);
}

static double per_second(const struct life *life, double per_step)
{
	return per_step * 1e9 / (double)life->scale.step_ns;
}

// A quick shutdown does not show as a stall, but its frees would count as a fall.
static size_t step_before_shutdown(const struct walk *walk)
{
	return walk->result.ends.busy * 31 / 32;
}

// Destructors may run while other threads still work. If most of a trail is freed in the last fifth
// of the work, this is the step before that; otherwise 0.
static size_t step_before_destruction(const struct full_trail *trail, size_t last)
{
	size_t top = 0;

	for (size_t step = 0; step <= last; step++)
		if (trail->live[step] >= trail->live[top])
			top = step;
	return top >= last - last / 5 && trail->live[TIMELINE_STEPS - 1] < trail->live[top] / 2
		       ? top
		       : 0;
}

// A summary's long steps can show a rise at the wrong time, or hide the fall of the older entries
// that it replaces. A fall that slows down hides up to four times as much as a steady one.
static bool may_be_blur(const struct walk *walk, const struct pile *pile, uint64_t live)
{
	const struct profile *profile = walk->search->profile;

	return profile_is_blurred(profile) &&
	       (double)excess_over(live, pile->trail.first) * (double)profile_wall_ns(profile) <
		       4 * fmax(pile->misplaced, walk->search->misplaced_by_label[pile->gain.line]);
}

// Lists the pile if it rises up to any of the moments at which its work may have ended.
static bool list_if_rising(struct walk *walk, const struct pile *pile, uint32_t node,
			   bool is_caller)
{
	const struct life *life = walk->life;
	struct life_ends ends = walk->result.ends;
	struct full_trail trail;

	if (pile->trail.points.count < TREND_FEWEST_CHANGES)
		return false;
	trail_expand(&pile->trail, &trail);

	bool goes_on = life->ending == LIFE_GOES_ON;
	double block_size = size_of_step(walk, pile);
	size_t lasts[] = {
		ends.busy,
		ends.busy < ends.working ? ends.working : 0,
		ends.working < ends.last ? ends.last : 0,
		goes_on ? 0 : step_before_destruction(&trail, ends.working),
	};

	for (size_t i = 0; i < ARRAY_SIZE(lasts); i++) {
		size_t last = lasts[i];
		bool is_long = (last + 1) * life->scale.step_ns >= SHORTEST_LIFE_NS;
		double rate = is_long ? per_second(life, trend_rise(&trail, last, block_size)) : 0;
		uint64_t final = trail.live[TIMELINE_STEPS - 1];
		// A pause of a few steps is no news, unless the blocks are gone after it.
		bool ended_early =
			last < ends.last - ends.last / 16 || final < trail.live[last] / 2;

		if (!rate || (goes_on && final < trail.live[last] / 2) ||
		    may_be_blur(walk, pile, trail.live[last]))
			continue;

		size_t half = last / 2;
		double late_gain = (double)trail_gain(&trail, half, last);
		double late_rate = per_second(life, late_gain / (double)(last - half));
		bool slows_down = trend_slows(&trail, last, block_size);

		vec_push(&walk->result.stacks,
			 (struct growing_stack){
				 .node = node,
				 .stacks = is_caller ? pile->stacks : 1,
				 .line = label_of(walk->search, node),
				 .bytes_per_second = rate,
				 .blocks_per_second = late_rate / mean_size(pile),
				 .block_size = mean_size(pile),
				 .live = ended_early ? trail.live[last] : final,
				 .until_ns =
					 ended_early ? life_step_end_ns(life, last) : life->end_ns,
				 .ended_early = ended_early,
				 .frees_blocks = trail_often_dips(&pile->trail, last),
				 .slows_down = slows_down,
				 .kind_by_balance =
					 balances_judge(&walk->balances, &pile->gain, slows_down),
				 .life = life,
				 .lives = 1});
		return true;
	}
	return false;
}

static bool is_skipped(const struct walk *walk, uint64_t key)
{
	return walk->search->skips_listed && map_find(&walk->search->listed, key);
}

static void remember(struct walk *walk, uint64_t key)
{
	map_slot(&walk->search->listed, key);
}

// Leaves in the group what is not listed.
static void judge_group(struct walk *walk, struct group *group, uint32_t node, uint64_t key)
{
	bool is_smaller = group->seldom.stacks < group->all.stacks;

	if (is_skipped(walk, key)) {
		group_free(group);
	} else if ((group->seldom.parts > 1 && list_if_rising(walk, &group->seldom, node, true)) ||
		   (group->all.parts > 1 && is_smaller &&
		    list_if_rising(walk, &group->all, node, true))) {
		remember(walk, key);
		group_free(group);
	}
}

static bool note_if_falling(struct walk *walk, const struct branch *branch)
{
	struct full_trail trail;

	if (branch->own.trail.points.count < TREND_FEWEST_CHANGES)
		return false;
	trail_expand(&branch->own.trail, &trail);

	double rate = per_second(walk->life, trend_fall(&trail, step_before_shutdown(walk)));

	if (rate)
		vec_push(&walk->result.falling,
			 (struct falling_stack){label_of(walk->search, branch->node), rate,
						rate / mean_size(&branch->own)});
	return rate;
}

// Moves the branch's own stack, unless it is listed, to those below it.
static void judge_stack(struct walk *walk, struct branch *branch)
{
	if (!branch->own.stacks || is_skipped(walk, key_of_stack(branch->node)))
		return;
	if (list_if_rising(walk, &branch->own, branch->node, false)) {
		remember(walk, key_of_stack(branch->node));
		return;
	}
	branch->own.stacks = 1;
	if (note_if_falling(walk, branch) || branch->own.trail.points.count < FEWEST_BUSY_STEPS)
		pile_add(&branch->below.seldom, &branch->own);
	pile_move(&branch->below.all, &branch->own);
}

static struct branch *branch_at(struct walk *walk, uint32_t node)
{
	return &walk->branches.items[walk->search->slot_of_node[node] - 1];
}

static void pass_to_function(struct walk *walk, struct branch *branch)
{
	const struct call_node *node = &walk->search->graph->tree.nodes.items[branch->node];
	struct map_slot *slot = map_slot(&walk->callee_numbers, key_of_function(node));

	if (!slot->value) {
		slot->value = walk->callees.count + 1;
		vec_push(&walk->callees,
			 (struct callee){.next = TAKE(branch_at(walk, node->parent)->callees,
						      (uint32_t)slot->value)});
	}

	struct callee *callee = &walk->callees.items[slot->value - 1];

	if (branch->below.all.stacks > callee->most_stacks) {
		callee->most_stacks = branch->below.all.stacks;
		callee->node = branch->node;
	}
	group_move(&callee->group, &branch->below);
}

// All the branches below it must have been judged.
static void judge_branch(struct walk *walk, struct branch *branch)
{
	const struct call_node *nodes = walk->search->graph->tree.nodes.items;

	for (uint32_t number = branch->callees; number;) {
		struct callee *callee = &walk->callees.items[number - 1];

		judge_group(walk, &callee->group, callee->node,
			    key_of_function(&nodes[callee->node]));
		group_move(&branch->below, &callee->group);
		number = callee->next;
	}
	if (branch->node != CALL_ROOT) {
		judge_stack(walk, branch);
		judge_group(walk, &branch->below, branch->node, key_of_line(branch->node));
		if (branch->below.all.stacks)
			pass_to_function(walk, branch);
	}
	pile_free(&branch->own);
	group_free(&branch->below);
}

// A stack's bytes move in steps of one recorded block. Where only some blocks were sampled, the
// variance of the count tells how many such steps there were.
static double recorded_blocks(const struct profile *profile, const struct stack_costs *stack)
{
	double count = (double)stack->costs.of[METRIC_COUNT];

	if (!count)
		return (double)stack->live_blocks;
	if (!(profile->info->flags & TRACE_HAS_POOL_SAMPLES))
		return count;

	size_t index = (size_t)(stack - profile->stacks.items);

	return count * count / (count + profile->stack_variances.items[index].of[METRIC_COUNT]);
}

static void add_stack(struct walk *walk, const struct life_trail *entry)
{
	const struct rising_search *search = walk->search;
	const struct stack_costs *stack = &search->profile->stacks.items[entry->stack];
	const uint64_t *costs = stack->costs.of;
	uint32_t leaf = search->graph->nodes[entry->stack];
	size_t points = entry->trail.points.count;

	// What was settled in the first eighth adds the same to every later step.
	if (stack->suppressed || !points ||
	    entry->trail.points.items[points - 1].step < walk->result.ends.working / 8)
		return;
	for (uint32_t node = leaf; !search->slot_of_node[node];
	     node = search->graph->tree.nodes.items[node].parent) {
		vec_push(&walk->branches, (struct branch){.node = node});
		search->slot_of_node[node] = (uint32_t)walk->branches.count;
	}

	struct pile pile = {.trail = entry->trail,
			    .bytes = (double)(costs[METRIC_ALLOCATED] ?: costs[METRIC_LIVE]),
			    .blocks = recorded_blocks(search->profile, stack),
			    .misplaced = stack->misplaced_byte_ns,
			    .stacks = 1};

	pile.gain = balances_add(&walk->balances, label_of(search, leaf), &pile.trail,
				 size_of_step(walk, &pile));
	pile_add(&branch_at(walk, leaf)->own, &pile);
}

static int callees_first(const void *left, const void *right)
{
	const struct branch *a = left, *b = right;

	return (a->node < b->node) - (a->node > b->node);
}

struct rising rising_find(struct rising_search *search, const struct life *life)
{
	struct walk walk = {.search = search, .life = life, .result.ends = life_find_ends(life)};

	walk.balances.last = step_before_shutdown(&walk);
	for (size_t i = LIFE_TOTALS; i < life->trails.count; i++)
		add_stack(&walk, &life->trails.items[i]);
	if (walk.branches.count)
		qsort(walk.branches.items, walk.branches.count, sizeof(struct branch),
		      callees_first);
	for (uint32_t i = 0; i < walk.branches.count; i++)
		search->slot_of_node[walk.branches.items[i].node] = i + 1;
	vec_for_each (branch, &walk.branches) {
		judge_branch(&walk, branch);
		search->slot_of_node[branch->node] = 0;
	}
	vec_free(&walk.branches);
	vec_free(&walk.callees);
	map_free(&walk.callee_numbers);
	balances_free(&walk.balances);
	return walk.result;
}

void rising_free(struct rising *rising)
{
	vec_free(&rising->stacks);
	vec_free(&rising->falling);
}

struct rising_search rising_search_new(const struct profile *profile,
				       const struct call_graph *graph)
{
	struct rising_search search = {
		.profile = profile,
		.graph = graph,
		.slot_of_node = xcalloc(graph->tree.nodes.count, sizeof(uint32_t)),
		.misplaced_by_label =
			xcalloc(graph->tree.labels.strings.count + 1, sizeof(double))};

	for (size_t i = 0; i < profile->stacks.count; i++)
		if (profile->stacks.items[i].misplaced_byte_ns)
			search.misplaced_by_label[label_of(&search, graph->nodes[i])] +=
				profile->stacks.items[i].misplaced_byte_ns;
	return search;
}

void rising_search_free(struct rising_search *search)
{
	free(search->slot_of_node);
	free(search->misplaced_by_label);
	map_free(&search->listed);
}
