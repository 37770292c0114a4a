#include "views/holders_text.h"

#include "views/amount.h"

#define ARROW " \xe2\x86\x92 "
#define TIMES " \xc3\x97 "
#define ELLIPSIS "\xe2\x80\xa6"
#define LOST "[lost]"

enum {
	FEWEST_ROWS = 5,
	MOST_STEPS = 9, // of a path, unless the report is full
	LONGEST_STEP = 100,
	MOST_NAMED = 3,    // other holders of the same blocks
	BRANCH_SHARE = 10, // a branch gets a row if it has one part in this many of the heap
	SMALLEST_SHARE = 1000,
};

char *holder_text(const struct holder *holder, bool with_place)
{
	const struct trace_frame *frame = holder->frame;
	const char *title = holder->is_type ? holder->name : container_title(holder->container);
	const char *function =
		frame && title && (holder->is_type || !frame->file) ? frame->function : NULL;
	AUTO_FREE char *line = frame && frame->file
				       ? xasprintf("%s:%u", basename(frame->file), frame->line)
				       : NULL;
	const bool has_place = with_place && (line || function),
		   has_count = holder->parent && holder->own_blocks > 1;

	return xasprintf("%s%s%s%s%s%s%s%s", has_count ? COUNT(holder->own_blocks) : "",
			 has_count ? TIMES : "", title ?: holder->name, has_place ? " (" : "",
			 has_place ? function ?: "" : "", has_place && function && line ? ", " : "",
			 has_place ? line ?: "" : "", has_place ? ")" : "");
}

char *holders_moment(const struct profile *profile)
{
	const struct holders *holders = &profile->holders;

	if (holders->process_count > 1)
		return xasprintf("in one scan of each of %s processes",
				 COUNT(holders->process_count));
	return xasprintf("at %s", DURATION(profile_elapsed(profile, holders->time_ns)));
}

static bool is_at_or_below(const struct holders *holders, uint32_t step, uint32_t above)
{
	while (step > above)
		step = holder_at(holders, step)->parent;
	return step == above;
}

stack_holders holders_sharing(const struct holders *holders, uint32_t step)
{
	CLEANUP(map_free) struct map seen = {0};
	stack_holders others = {0};

	map_slot(&seen, holders_root_of(holders, step))->value = true;
	for (size_t i = 0;
	     holder_shared_bytes(holder_at(holders, step)) && i < holders->shares.count; i++) {
		const struct holder_share *share = &holders->shares.items[i];

		if (is_at_or_below(holders, share->holder, step) &&
		    !TAKE(map_slot(&seen, holders_root_of(holders, share->other))->value, true))
			vec_push(&others, {holders_root_of(holders, share->other), share->bytes});
	}
	return others;
}

static const char *join_steps(struct document *document, const char *const *steps, size_t length)
{
	const bool is_cut = length > MOST_STEPS && !document->view->full;
	const char *text = "";

	for (size_t i = 0; i < length; i++) {
		const bool is_left_out =
			is_cut && i >= MOST_STEPS / 2 && i < length - MOST_STEPS / 2;

		if (!is_left_out || i == MOST_STEPS / 2)
			text = document_format(
				document, "%s%s%s", text, i ? ARROW : "",
				is_left_out ? ELLIPSIS
					    : document_short(document, steps[i], LONGEST_STEP));
	}
	return text;
}

// A long path has places only at its ends.
static const char *path_text(struct document *document, const struct holders *holders,
			     uint32_t step)
{
	uint32_t path[TRACE_MAX_HOLDER_DEPTH];
	const char *steps[TRACE_MAX_HOLDER_DEPTH];
	size_t length = holders_path(holders, step, path);

	for (size_t i = 0; i < length; i++) {
		AUTO_FREE char *text =
			holder_text(holder_at(holders, path[i]),
				    document->view->full || i < 3 || i + 1 == length);

		steps[i] = document_format(document, "%s", text);
	}
	return join_steps(document, steps, length);
}

static const char *root_name(struct document *document, const struct holders *holders,
			     uint32_t step)
{
	return document_code(document, holder_at(holders, holders_root_of(holders, step))->name);
}

// Frees the list. With `whole`, the first has its share of that.
static const char *list_roots(struct document *document, const struct holders *holders,
			      stack_holders roots, uint64_t whole)
{
	const size_t named = MIN(roots.count, MOST_NAMED);
	const char *text = "";

	for (size_t i = 0; i < named; i++) {
		text = document_format(document, "%s%s%s", text,
				       !i                     ? ""
				       : i + 1 == roots.count ? " and "
							      : ", ",
				       root_name(document, holders, roots.items[i].step));
		if (!i && whole && roots.count > 1)
			text = document_format(document, "%s (%s)", text,
					       amount_percent(roots.items->bytes, whole).text);
	}
	if (roots.count > named)
		text = document_format(document, "%s and %s", text,
				       amount_of(roots.count - named, "other").text);
	vec_free(&roots);
	return text;
}

const char *holders_held_by(struct document *document, const struct profile *profile,
			    const struct call_graph *graph, uint32_t node, bool with_callees)
{
	stack_holders roots = holders_of_node(profile, graph, node, with_callees);
	uint64_t whole = 0;

	vec_for_each (root, &roots)
		whole += root->bytes;
	// The few blocks that are on their way to a holder are not worth a name.
	while (roots.count > 1 && roots.items[roots.count - 1].bytes < whole / 100)
		roots.count--;
	if (!roots.count)
		return "";
	return document_format(document, "held by %s",
			       list_roots(document, &profile->holders, roots, whole));
}

static void add_row(struct document *document, const struct holders *holders, uint32_t step,
		    bool is_branch)
{
	const struct holder *holder = holder_at(holders, step);
	const uint64_t shared = holder_shared_bytes(holder);

	TABLE_CELLS(
		document, BYTES(holder->bytes),
		amount_percent(holder->bytes, holder_at(holders, HOLDERS_TOP)->bytes).text,
		document_format(document, "%s%s", is_branch ? "  of which " : "",
				path_text(document, holders, holders_main_path(holders, step))));
	if (is_branch || !shared ||
	    (shared < holder->bytes / SMALLEST_SHARE && !document->view->full))
		return;

	const char *others = list_roots(document, holders, holders_sharing(holders, step), 0);

	TABLE_CELLS(document, "", "",
		    document_format(document, "  %s of it is shared%s%s",
				    shared == holder->bytes ? "all" : BYTES(shared),
				    *others ? " with " : "", others));
}

// What leaves a main path, if it is large.
static void add_branches(struct document *document, const struct holders *holders, uint32_t step,
			 size_t *rows)
{
	const uint32_t end = holders_main_path(holders, step);

	holders_for_each_child (child, holders, step) {
		const bool continues = is_at_or_below(holders, end, child);

		if (!*rows || holder_at(holders, child)->bytes <=
				      holder_at(holders, HOLDERS_TOP)->bytes / BRANCH_SHARE)
			return;
		if (!continues) {
			add_row(document, holders, child, true);
			--*rows;
		}
		add_branches(document, holders, child, rows);
	}
}

static size_t count_roots(const struct holders *holders)
{
	size_t count = 0;

	holders_for_each_child (root, holders, HOLDERS_TOP)
		count++;
	return count;
}

void report_holders(struct document *document, const struct profile *profile)
{
	const struct view *view = document->view;
	const struct holders *holders = &profile->holders;
	const size_t limit =
		view->top_was_chosen ? view->top : MAX(view_table_rows(view), FEWEST_ROWS);
	size_t shown = 0, branches = limit;

	holders_for_each_child (root, holders, HOLDERS_TOP)
		shown += shown < limit &&
			 (view->top_was_chosen || view->full || view->metric_was_chosen ||
			  holder_at(holders, root)->bytes >=
				  holder_at(holders, HOLDERS_TOP)->bytes / SMALLEST_SHARE);
	if (!shown)
		return;

	AUTO_FREE char *moment = holders_moment(profile);

	document_heading(document, "Who holds the heap %s (%zu of %s)", moment, shown,
			 COUNT(count_roots(holders)));
	table_begin(document, "rrl");
	TABLE_CELLS(document, "", "", "");
	holders_for_each_child (root, holders, HOLDERS_TOP) {
		if (!shown--)
			break;
		add_row(document, holders, root, false);
		add_branches(document, holders, root, &branches);
	}
	table_end(document);
}

static void say_growth(struct document *document, const struct profile *profile,
		       struct outline *outline)
{
	const struct holders *holders = &profile->holders;
	const uint32_t largest = holder_at(holders, HOLDERS_TOP)->first_child;
	uint32_t most = largest;

	holders_for_each_child (root, holders, HOLDERS_TOP)
		if (holder_growth(holder_at(holders, root)) >
		    holder_growth(holder_at(holders, most)))
			most = root;

	const int64_t growth = holder_growth(holder_at(holders, most));
	const uint32_t end = holders_growing_path(holders, most);
	const bool is_new_path = !is_at_or_below(holders, holders_main_path(holders, largest), end);

	if (!holders->earlier_ns || growth <= 0)
		return;
	vec_push(&outline->opening,
		 {TONE_PLAIN,
		  document_format(document,
				  "Between the scans at %s and %s, %s grew most, by %s%s%s.",
				  DURATION(profile_elapsed(profile, holders->earlier_ns)),
				  DURATION(profile_elapsed(profile, holders->time_ns)),
				  root_name(document, holders, most), BYTES(growth),
				  is_new_path ? ": " : "",
				  is_new_path ? path_text(document, holders, end) : "")});
}

void holders_outline(struct document *document, const struct profile *profile,
		     struct outline *outline)
{
	const struct holders *holders = &profile->holders;

	if (!holders->steps.count || !holder_at(holders, HOLDERS_TOP)->first_child)
		return;

	const struct holder *all = holder_at(holders, HOLDERS_TOP),
			    *first = holder_at(holders, all->first_child);
	AUTO_FREE char *moment = holders_moment(profile);
	const char *subject = !strcmp(first->name, LOST) ? "Nothing"
			      : !strcmp(first->name, "[before the attach]")
				      ? "Memory from before the attach"
				      : document_code(document, first->name);

	outline_say(outline, TONE_STRONG,
		    document_format(document, "%s holds %s of the %s live %s.%s", subject,
				    BYTES(first->bytes), BYTES(all->bytes), moment,
				    strcmp(first->name, LOST) ? "" : " Those blocks are lost."));
	say_growth(document, profile, outline);
	outline_add_table(outline, report_holders);
}

// In a diff's tree of paths: the child that has changed most in the same way, if that is about
// half.
static uint32_t changed_child(const struct call_tree *tree, uint64_t *const costs[SIDES],
			      uint32_t node)
{
	const double change = (double)costs[SIDE_HEAD][node] - (double)costs[SIDE_BASE][node];
	double most = HOLDERS_MAIN_SHARE;
	uint32_t found = CALL_ROOT;

	for (uint32_t child = node + 1; change && child < tree->nodes.count; child++) {
		double share = ((double)costs[SIDE_HEAD][child] - (double)costs[SIDE_BASE][child]) /
			       change;

		if (tree->nodes.items[child].parent == node && share > most) {
			most = share;
			found = child;
		}
	}
	return found;
}

static const char *changed_path(struct document *document, const struct diff *paths,
				uint64_t *const costs[SIDES], const char *root)
{
	const struct call_tree *tree = &paths->tree;
	const char *steps[TRACE_MAX_HOLDER_DEPTH] = {root};
	size_t length = 1;
	uint32_t node = CALL_ROOT + 1;

	while (node < tree->nodes.count &&
	       (tree->nodes.items[node].parent ||
		strcmp(call_node_name(tree, &tree->nodes.items[node]), root) != 0))
		node++;
	while (node < tree->nodes.count && length < ARRAY_SIZE(steps) &&
	       (node = changed_child(tree, costs, node))) {
		const struct call_node *step = &tree->nodes.items[node];

		steps[length++] =
			step->frame && step->frame->file
				? document_format(document, "%s (%s:%u)",
						  call_node_name(tree, step),
						  basename(step->frame->file), step->frame->line)
				: call_node_name(tree, step);
	}
	return join_steps(document, steps, length);
}

void changes_put_holders(struct document *document, struct diff *diff, const struct threshold *rule)
{
	struct diff *roots = diff->of_roots;
	const size_t count = roots ? diff_rank(roots, METRIC_HELD, rule) : 0,
		     shown = MIN(count, document->view->top);

	if (!count)
		return;

	uint64_t *costs[SIDES];

	for (enum side side = 0; side < SIDES; side++)
		costs[side] = call_tree_inclusive(&diff->of_paths->tree,
						  &diff->of_paths->sites[side], METRIC_HELD);
	document_heading(document, "Holders %s (%zu of %s)",
			 rule ? "to blame" : "that changed most", shown, COUNT(count));
	table_begin(document, diff->is_budget ? "rl" : "rrrl");
	if (!diff->is_budget)
		TABLE_CELLS(document, "base", "head");
	TABLE_CELLS(document, diff->is_budget ? "held" : "change", "holder");
	for (const struct cost_change *item = roots->changes.items;
	     item < roots->changes.items + shown; item++) {
		const struct change change = cost_change_in(item, METRIC_HELD);

		if (!diff->is_budget)
			TABLE_CELLS(document, BYTES(change.base), BYTES(change.head));
		TABLE_CELLS(document,
			    diff->is_budget
				    ? BYTES(change.head)
				    : amount_change(change.base, change.head, UNIT_BYTES).text,
			    changed_path(document, diff->of_paths, costs,
					 call_node_name(&roots->tree,
							&roots->tree.nodes.items[item->node])));
	}
	table_end(document);
	free(costs[SIDE_BASE]);
	free(costs[SIDE_HEAD]);
}
