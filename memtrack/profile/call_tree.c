#include "profile/call_tree.h"

#include <inttypes.h>

#include "profile/stable_name.h"

#define TRUNCATED "[truncated]"
#define NO_STACK "[no stack]"

struct frame_ids {
	uint32_t name, label, function;
};

// What is remembered while one profile is added.
struct builder {
	struct call_tree *tree;
	const struct trace_names *names;
	struct frame_ids **ids_of_location;
	uint32_t *node_of_stack;
	VEC(uint32_t) pending;
};

void call_tree_init(struct call_tree *tree, enum merge_by merge_by)
{
	*tree = (struct call_tree){.merge_by = merge_by};
	vec_push(&tree->nodes, (struct call_node){.name = string_table_id(&tree->names, "all")});
}

void call_tree_free(struct call_tree *tree)
{
	string_table_free(&tree->names);
	string_table_free(&tree->labels);
	string_table_free(&tree->functions);
	map_free(&tree->later_children);
	vec_free(&tree->nodes);
}

// Code without a symbol goes by its module, since its addresses differ from build to build.
char *call_frame_name(enum merge_by merge_by, const struct trace_location *location,
		      const struct trace_frame *frame)
{
	const char *module = trace_module_name(location);
	bool across_builds = merge_by == MERGE_ACROSS_BUILDS;
	const char *version = across_builds ? strstr(module, ".so.") : NULL;

	if (frame->function && *frame->function)
		return across_builds ? stable_name(frame->function) : xstrdup(frame->function);
	if (version)
		return xasprintf("[%.*s.so]", (int)(version - module), module);
	return xasprintf(*module == '[' ? "%s" : "[%s]", module);
}

static struct frame_ids identify(struct call_tree *tree, const struct trace_location *location,
				 const struct trace_frame *frame)
{
	AUTO_FREE char *name = call_frame_name(tree->merge_by, location, frame);
	uint32_t name_id = string_table_id(&tree->names, name);

	if (tree->merge_by != MERGE_BY_LINE)
		return (struct frame_ids){name_id, name_id, name_id};

	AUTO_FREE char *label = xasprintf("%u %u %d %" PRIx64 " %s\n%s", name_id, frame->line,
					  frame->inlined, frame->function ? 0 : location->offset,
					  location->module, frame->file ? frame->file : "");
	AUTO_FREE char *function = xasprintf("%u %s", name_id, frame->file ?: location->module);

	return (struct frame_ids){name_id, string_table_id(&tree->labels, label),
				  string_table_id(&tree->functions, function)};
}

// The index of this child, which is the next free one if it is new. Most nodes have one child, so
// only the later ones cost a lookup.
static uint32_t child_index(struct call_tree *tree, uint32_t parent, uint32_t label)
{
	uint32_t *first = &tree->nodes.items[parent].first_child;

	if (!*first)
		return *first = (uint32_t)tree->nodes.count;
	if (tree->nodes.items[*first].label == label)
		return *first;

	struct map_slot *slot = map_slot(&tree->later_children, (uint64_t)parent << 32 | label);

	slot->value = slot->value ?: tree->nodes.count;
	return (uint32_t)slot->value;
}

static uint32_t child(struct call_tree *tree, struct call_node wanted)
{
	uint32_t index = child_index(tree, wanted.parent, wanted.label);

	wanted.origin = tree->profile_count;
	if (index == tree->nodes.count)
		vec_push(&tree->nodes, wanted);

	struct call_node *node = &tree->nodes.items[index];

	if (node->origin == wanted.origin && node->frame && wanted.frame)
		node->several_places |= node->frame->line != wanted.frame->line ||
					(!node->frame->function &&
					 node->location->offset != wanted.location->offset);
	return index;
}

static uint32_t marker(struct call_tree *tree, const char *text)
{
	uint32_t name = string_table_id(&tree->names, text);
	struct call_node node = {
		.parent = CALL_ROOT, .name = name, .label = name, .function = name};

	if (tree->merge_by == MERGE_BY_LINE) {
		node.label = string_table_id(&tree->labels, text);
		node.function = string_table_id(&tree->functions, text);
	}
	return child(tree, node);
}

static uint32_t add_frame(struct call_tree *tree, uint32_t parent, struct frame_ids ids,
			  const struct trace_location *location, uint32_t index)
{
	return child(tree, (struct call_node){.parent = parent,
					      .name = ids.name,
					      .label = ids.label,
					      .function = ids.function,
					      .frame = &location->frames[index],
					      .location = location});
}

static uint32_t add_location(struct builder *builder, uint32_t node, uint32_t id)
{
	const struct trace_location *location = trace_location(builder->names, id);
	struct frame_ids *ids = builder->ids_of_location[id];

	if (!ids) {
		builder->tree->has_interpreted |= location->kind == TRACE_FRAME_INTERPRETED;
		ids = builder->ids_of_location[id] = xcalloc(location->frame_count, sizeof(*ids));
		for (uint32_t i = 0; i < location->frame_count; i++)
			ids[i] = identify(builder->tree, location, &location->frames[i]);
	}
	for (uint32_t i = location->frame_count; i--;)
		node = add_frame(builder->tree, node, ids[i], location, i);
	return node;
}

static uint32_t add_stack(struct builder *builder, uint32_t stack)
{
	if (stack == TRACE_STACK_ROOT)
		return marker(builder->tree, NO_STACK);
	for (; stack > TRACE_STACK_CUT && !builder->node_of_stack[stack];
	     stack = trace_stack(builder->names, stack).caller)
		vec_push(&builder->pending, stack);

	uint32_t node = stack == TRACE_STACK_CUT ? marker(builder->tree, TRUNCATED)
						 : builder->node_of_stack[stack];

	while (builder->pending.count) {
		stack = builder->pending.items[--builder->pending.count];
		node = add_location(builder, node, trace_stack(builder->names, stack).location);
		builder->node_of_stack[stack] = node;
	}
	return node;
}

void call_tree_add_stacks(struct call_tree *tree, const struct trace_names *names, uint32_t *stacks,
			  size_t count)
{
	struct builder builder = {
		.tree = tree,
		.names = names,
		.ids_of_location = xcalloc(names->locations.count, sizeof(struct frame_ids *)),
		.node_of_stack = xcalloc(names->stacks.count, sizeof(uint32_t)),
	};

	for (size_t i = 0; i < count; i++)
		stacks[i] = add_stack(&builder, stacks[i]);
	for (size_t id = 0; id < names->locations.count; id++)
		free(builder.ids_of_location[id]);
	free(builder.ids_of_location);
	free(builder.node_of_stack);
	vec_free(&builder.pending);
	tree->profile_count++;
}

uint32_t call_tree_add_one(struct call_tree *tree, const struct trace_names *names, uint32_t stack)
{
	VEC(uint32_t) locations = {0};

	if (stack == TRACE_STACK_ROOT)
		return marker(tree, NO_STACK);
	for (; stack > TRACE_STACK_CUT; stack = trace_stack(names, stack).caller)
		vec_push(&locations, trace_stack(names, stack).location);

	uint32_t node = stack == TRACE_STACK_CUT ? marker(tree, TRUNCATED) : CALL_ROOT;

	while (locations.count) {
		const struct trace_location *location =
			trace_location(names, locations.items[--locations.count]);

		for (uint32_t i = location->frame_count; i--;)
			node = add_frame(tree, node, identify(tree, location, &location->frames[i]),
					 location, i);
	}
	vec_free(&locations);
	return node;
}

call_sites call_tree_add(struct call_tree *tree, const struct profile *profile, uint32_t *nodes)
{
	size_t count = profile->stacks.count;
	AUTO_FREE uint32_t *own_nodes = nodes ? NULL : xcalloc(count, sizeof(*own_nodes));
	call_sites sites = {0};

	nodes = nodes ?: own_nodes;
	for (size_t i = 0; i < count; i++)
		nodes[i] = profile->stacks.items[i].stack;
	map_reserve(&tree->later_children, count);
	call_tree_add_stacks(tree, profile->names, nodes, count);

	AUTO_FREE uint32_t *site_of_node = xcalloc(tree->nodes.count, sizeof(*site_of_node));

	vec_reserve(&sites, count + 1);
	for (size_t i = 0; i < count; i++) {
		if (!site_of_node[nodes[i]]) {
			vec_push(&sites, (struct call_site){.node = nodes[i]});
			site_of_node[nodes[i]] = (uint32_t)sites.count;
		}

		struct call_site *site = &sites.items[site_of_node[nodes[i]] - 1];

		costs_add(&site->costs, &profile->stacks.items[i].costs);
		if (profile_has_estimates(profile))
			for_each_metric (metric)
				site->variance[metric] +=
					(float)profile->stack_variances.items[i].of[metric];
	}
	return sites;
}

bool call_tree_is_truncated(const struct call_tree *tree, uint32_t node)
{
	call_tree_for_each_caller (caller, tree, node)
		if (!caller->frame)
			return !strcmp(call_node_name(tree, caller), TRUNCATED);
	return false;
}

uint64_t *call_tree_inclusive(const struct call_tree *tree, const call_sites *sites,
			      enum metric metric)
{
	uint64_t *costs = xcalloc(tree->nodes.count, sizeof(*costs));

	vec_for_each (site, sites)
		costs[site->node] += positive_cost_of(&site->costs, metric);
	for (size_t node = tree->nodes.count - 1; node > CALL_ROOT; node--)
		costs[tree->nodes.items[node].parent] += costs[node];
	return costs;
}

static int dearer_first(wide a, wide b)
{
	return (a < b) - (a > b);
}

static int compare_sites(const void *left, const void *right, void *first)
{
	const struct call_site *a = left, *b = right;
	enum metric chosen = *(const enum metric *)first;
	int order = dearer_first(cost_of(&a->costs, chosen), cost_of(&b->costs, chosen));

	for (enum metric metric = 0; metric <= LAST_BASIC_METRIC && !order; metric++)
		order = dearer_first(a->costs.of[metric], b->costs.of[metric]);
	return order ? order : dearer_first(b->node, a->node);
}

void call_sites_sort(call_sites *sites, enum metric metric)
{
	if (sites->count)
		qsort_r(sites->items, sites->count, sizeof(*sites->items), compare_sites, &metric);
}

static void swap_sites(struct call_site *a, struct call_site *b)
{
	struct call_site first = *a;

	*a = *b;
	*b = first;
}

size_t call_sites_rank(call_sites *sites, enum metric metric, size_t count)
{
	enum {
		MOST_INSERTED = 100
	};
	struct call_site *items = sites->items;
	size_t costly = 0, kept = 0;

	for (size_t i = 0; i < sites->count; i++) {
		if (!items[i].costs.of[metric])
			continue;
		costly++;
		if (count > MOST_INSERTED) {
			swap_sites(&items[i], &items[kept++]);
			continue;
		}
		// A report shows a few of many stacks, so it pays to keep just those in order.
		if (kept == count && compare_sites(&items[i], &items[kept - 1], &metric) > 0)
			continue;
		kept += kept < count;
		swap_sites(&items[i], &items[kept - 1]);
		for (size_t at = kept - 1;
		     at && compare_sites(&items[at], &items[at - 1], &metric) < 0; at--)
			swap_sites(&items[at], &items[at - 1]);
	}
	call_sites_sort(&(call_sites){items, kept, kept}, metric);
	return costly;
}

static uint32_t group_of(const struct call_node *node, enum grouping grouping)
{
	return grouping == GROUP_BY_NAME       ? node->name
	       : grouping == GROUP_BY_FUNCTION ? node->function
					       : node->label;
}

// What an extension allocates is charged to the line of Python that called it.
static const struct call_node *charged_line(const struct call_tree *tree, uint32_t leaf)
{
	if (tree->has_interpreted)
		call_tree_for_each_caller (node, tree, leaf)
			if (node->location && node->location->kind == TRACE_FRAME_INTERPRETED)
				return node;
	return &tree->nodes.items[leaf];
}

static function_costs sum_groups(const struct call_tree *tree, const call_sites *sites,
				 enum metric metric, enum grouping grouping, bool with_callers)
{
	size_t count = MAX(tree->names.strings.count, tree->labels.strings.count) + 1;
	function_costs functions = {xcalloc(count, sizeof(struct function_cost)), count, count};
	AUTO_FREE const struct call_site **counted_in = xcalloc(count, sizeof(void *));
	AUTO_FREE wide *dearest_use = xcalloc(count, sizeof(*dearest_use));

	vec_for_each (site, sites) {
		const struct call_node *leaf = grouping == GROUP_BY_LINE
						       ? charged_line(tree, site->node)
						       : &tree->nodes.items[site->node];
		uint32_t own = group_of(leaf, grouping);
		wide cost = cost_of(&site->costs, metric);

		if (!cost)
			continue;
		functions.items[own].self += cost;
		if (cost > dearest_use[own]) {
			dearest_use[own] = cost;
			functions.items[own].node = leaf;
		}
		functions.items[own].node = functions.items[own].node ?: leaf;
		if (!with_callers)
			continue;
		call_tree_for_each_caller (node, tree, site->node) {
			uint32_t group = group_of(node, grouping);
			struct function_cost *function = &functions.items[group];

			if (counted_in[group] != site)
				function->inclusive += cost;
			counted_in[group] = site;
			if (!function->node)
				function->node = node;
		}
	}
	return functions;
}

function_costs call_tree_functions(const struct call_tree *tree, const call_sites *sites,
				   enum metric metric, enum grouping grouping)
{
	return sum_groups(tree, sites, metric, grouping, true);
}

function_costs call_tree_innermost(const struct call_tree *tree, const call_sites *sites,
				   enum metric metric, enum grouping grouping)
{
	return sum_groups(tree, sites, metric, grouping, false);
}

static int compare_functions(const void *left, const void *right, void *by_self)
{
	const struct function_cost *a = left, *b = right;
	int self = dearer_first(a->self, b->self);
	int inclusive = dearer_first(a->inclusive, b->inclusive);

	if (self || inclusive)
		return (*(const bool *)by_self && self) || !inclusive ? self : inclusive;
	return (a->node > b->node) - (a->node < b->node);
}

void function_costs_sort(function_costs *functions, bool by_self)
{
	size_t kept = 0;

	vec_for_each (function, functions)
		if (function->node)
			functions->items[kept++] = *function;
	functions->count = kept;
	qsort_r(functions->items, kept, sizeof(*functions->items), compare_functions, &by_self);
}

struct call_graph call_graph_new(const struct profile *profile, enum merge_by merge_by)
{
	struct call_graph graph = {0};

	call_tree_init(&graph.tree, merge_by);
	graph.nodes = xcalloc(profile->stacks.count, sizeof(*graph.nodes));
	graph.sites = call_tree_add(&graph.tree, profile, graph.nodes);
	if (profile->holders.stacks.count) {
		graph.first_held = xcalloc(graph.tree.nodes.count, sizeof(uint32_t));
		graph.next_held = xcalloc(profile->holders.stacks.count, sizeof(uint32_t));
	}
	for (uint32_t i = 0; i < profile->holders.stacks.count; i++)
		graph.next_held[i] =
			TAKE(graph.first_held[graph.nodes[profile->holders.stacks.items[i].stack]],
			     i + 1);
	return graph;
}

void call_graph_free(struct call_graph *graph)
{
	call_tree_free(&graph->tree);
	vec_free(&graph->sites);
	free(graph->nodes);
	free(graph->first_held);
	free(graph->next_held);
}
