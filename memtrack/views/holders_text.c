#include "views/holders_text.h"

#include "views/amount.h"

#define ARROW " \xe2\x86\x92 "
#define TIMES " \xc3\x97 "
#define ELLIPSIS "\xe2\x80\xa6"
#define LOST "[lost]"
#define OLDER "[before the attach]"
#define REST "[smaller holders]"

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
		return xasprintf("in %s processes, each at its own moment",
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

// The name of a function's static variable comes after all the parameters.
static const char *short_step(struct document *document, const char *step)
{
	const size_t before = strcspn(step, "(");
	const char *after = strrchr(step + before, ')');

	if (strlen(step) > LONGEST_STEP && after && strstr(after, "::"))
		step = document_format(document, "%.*s(" ELLIPSIS "%s", (int)before, step, after);
	return document_short(document, step, LONGEST_STEP);
}

static const char *join_steps(struct document *document, const char *const *steps, size_t length)
{
	const bool is_cut = length > MOST_STEPS && !document->view->full;
	const char *text = "";

	for (size_t i = 0; i < length; i++) {
		const bool is_left_out =
			is_cut && i >= MOST_STEPS / 2 && i < length - MOST_STEPS / 2;

		if (!is_left_out || i == MOST_STEPS / 2)
			text = document_format(document, "%s%s%s", text, i ? ARROW : "",
					       is_left_out ? ELLIPSIS
							   : short_step(document, steps[i]));
	}
	return text;
}

// The steps below `above`, down to `step`. A long path has places only at its ends.
static const char *path_text(struct document *document, const struct holders *holders,
			     uint32_t above, uint32_t step)
{
	uint32_t path[TRACE_MAX_HOLDER_DEPTH];
	const char *steps[TRACE_MAX_HOLDER_DEPTH];
	size_t length = holders_path(holders, step, path), shown = 0;

	for (size_t i = 0; i < length; i++) {
		if (path[i] <= above)
			continue;

		AUTO_FREE char *text =
			holder_text(holder_at(holders, path[i]),
				    document->view->full || shown < 3 || i + 1 == length);

		steps[shown++] = document_format(document, "%s", text);
	}
	return join_steps(document, steps, shown);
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
			    const struct call_graph *graph, struct stack_choice choice)
{
	stack_holders roots = holders_of_stacks(profile, graph, choice);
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

static bool is_branch(const struct holders *holders, uint32_t step)
{
	return step && holder_at(holders, step)->bytes >
			       holder_at(holders, HOLDERS_TOP)->bytes / BRANCH_SHARE;
}

// Follows the main path until it forks into large branches.
static uint32_t end_of_row(const struct holders *holders, uint32_t step)
{
	const uint32_t end = holders_main_path(holders, step);

	for (uint32_t child; step != end; step = child) {
		child = holder_at(holders, step)->first_child;
		if (is_branch(holders, holder_at(holders, child)->next_sibling))
			break;
	}
	return step;
}

static void add_rows(struct document *document, const struct holders *holders, uint32_t step,
		     int level, size_t *branches)
{
	const struct holder *holder = holder_at(holders, step);
	const uint64_t shared = holder_shared_bytes(holder);
	const uint32_t end =
		*branches > 1 ? end_of_row(holders, step) : holders_main_path(holders, step);
	// Markdown would drop spaces.
	const char *indent = document_format(document, "%.*s", 2 * level,
					     document->view->markdown ? ". . . . . . . . . . "
								      : "                    ");

	TABLE_CELLS(document, BYTES(holder->bytes),
		    amount_percent(holder->bytes, holder_at(holders, HOLDERS_TOP)->bytes).text,
		    document_format(document, "%s%s%s", indent, level ? &ARROW[1] : "",
				    path_text(document, holders, holder->parent, end)));
	holders_for_each_child (child, holders, end) {
		if (!*branches || !is_branch(holders, child))
			break;
		--*branches;
		add_rows(document, holders, child, level + 1, branches);
	}
	if (level || !shared || (shared < holder->bytes / SMALLEST_SHARE && !document->view->full))
		return;

	const char *others = list_roots(document, holders, holders_sharing(holders, step), 0);

	TABLE_CELLS(document, "", "",
		    document_format(document, "  %s of it is shared%s%s",
				    shared == holder->bytes ? "all" : BYTES(shared),
				    *others ? " with " : "", others));
}

static bool is_worth_a_row(const struct view *view, const struct holders *holders, uint32_t root)
{
	return view->top_was_chosen || view->full ||
	       (strcmp(holder_at(holders, root)->name, REST) != 0 &&
		(view->metric_was_chosen ||
		 holder_at(holders, root)->bytes >=
			 holder_at(holders, HOLDERS_TOP)->bytes / SMALLEST_SHARE));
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
		shown += shown < limit && is_worth_a_row(view, holders, root);
	if (!shown)
		return;

	AUTO_FREE char *moment = holders_moment(profile);

	document_heading(document, "Who holds the heap %s (%zu of %s)", moment, shown,
			 COUNT(count_roots(holders)));
	table_begin(document, "rrl");
	TABLE_CELLS(document, "", "", "");
	holders_for_each_child (root, holders, HOLDERS_TOP) {
		if (!shown || !is_worth_a_row(view, holders, root))
			continue;
		add_rows(document, holders, root, 0, &branches);
		shown--;
	}
	table_end(document);
}

// Names the root that has changed most: one that grew, unless far more has gone from another.
static void say_change(struct document *document, const struct profile *profile, uint32_t largest,
		       struct outline *outline)
{
	const struct holders *holders = &profile->holders;
	const struct holder *all = holder_at(holders, HOLDERS_TOP),
			    *grown = holder_at(holders, largest), *shrunk = grown;

	vec_for_each (root, &holders->steps) {
		if (root == all || root->parent != HOLDERS_TOP || !strcmp(root->name, REST))
			continue;
		grown = holder_growth(root) > holder_growth(grown) ? root : grown;
		shrunk = holder_growth(root) < holder_growth(shrunk) ? root : shrunk;
	}

	const bool has_grown = holder_growth(grown) > -holder_growth(shrunk) / BRANCH_SHARE;
	const struct holder *most = has_grown ? grown : shrunk;
	const uint32_t end = holders_growing_path(holders, (uint32_t)(grown - all));
	const bool is_new_path =
		has_grown && !is_at_or_below(holders, holders_main_path(holders, largest), end);
	const char *when =
		holders->process_count > 1
			? "two scans of each process"
			: document_format(document, "the scans at %s and %s",
					  DURATION(profile_elapsed(profile, holders->earlier_ns)),
					  DURATION(profile_elapsed(profile, holders->time_ns)));

	if (holders->earlier_ns && holder_growth(most))
		outline_say(
			outline, TONE_PLAIN,
			document_format(
				document, "Between %s, %s %s most, by %s%s%s.", when,
				document_code(document, most->name), has_grown ? "grew" : "shrank",
				BYTES(labs(holder_growth(most))), is_new_path ? ": " : "",
				is_new_path ? path_text(document, holders, HOLDERS_TOP, end) : ""));
}

// A name such as that of a stack, or of a whole service, says little by itself.
static const char *main_branch(struct document *document, const struct holders *holders,
			       uint32_t root)
{
	const struct holder *holder = holder_at(holders, root);
	const uint32_t fork = end_of_row(holders, root),
		       branch = holder_at(holders, fork)->first_child;
	const bool forks = is_branch(holders, branch) &&
			   is_branch(holders, holder_at(holders, branch)->next_sibling);

	if (!holder->first_child || (!forks && *holder->name != '['))
		return "";

	const struct holder *step = holder_at(holders, forks ? branch : holder->first_child);
	AUTO_FREE char *text = holder_text(step, true);

	return document_format(document, "; %s of that is through %s",
			       step->bytes == holder->bytes ? "all" : BYTES(step->bytes),
			       document_short(document, text, LONGEST_STEP));
}

void holders_outline(struct document *document, const struct profile *profile,
		     struct outline *outline)
{
	const struct holders *holders = &profile->holders;
	uint32_t largest = HOLDERS_TOP;

	if (profile->info->flags & TRACE_HAS_HOLDERS && !profile_has(profile, METRIC_HELD))
		outline_say(outline, TONE_FAINT,
			    "Holders are left out, since they cannot be selected by thread, "
			    "region, size or age.");
	holders_for_each_child (root, holders, HOLDERS_TOP)
		if (!largest && strcmp(holder_at(holders, root)->name, REST) != 0)
			largest = root;
	if (!largest)
		return;

	const struct holder *first = holder_at(holders, largest);
	AUTO_FREE char *moment = holders_moment(profile);
	const char *subject = !strcmp(first->name, LOST) ? "Lost blocks are"
			      : !strcmp(first->name, OLDER)
				      ? "Containers from before the attach hold"
				      : document_format(document, "%s holds",
							document_code(document, first->name));

	outline_say(outline, TONE_STRONG,
		    document_format(document, "%s %s of the %s live %s%s.", subject,
				    BYTES(first->bytes),
				    BYTES(holder_at(holders, HOLDERS_TOP)->bytes), moment,
				    main_branch(document, holders, largest)));
	say_change(document, profile, largest, outline);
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
		AUTO_FREE char *text =
			holder_text(holder_of_location(tree->nodes.items[node].location), true);

		steps[length++] = document_format(document, "%s", text);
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
