#include "views/holders_json.h"

#include <inttypes.h>

#include "views/holders_text.h"

enum {
	BRANCH_SHARE = 20, // of its root's bytes, for a branch to be listed
	MOST_OTHERS = 10,
};

static void put_path(struct json *json, const struct holders *holders, uint32_t step)
{
	uint32_t path[TRACE_MAX_HOLDER_DEPTH];
	size_t length = holders_path(holders, step, path);

	json_open(json, "path", '[');
	for (size_t i = 0; i < length; i++)
		json_string(json, NULL, holder_at(holders, path[i])->name);
	json_close(json, ']');
}

static void put_figures(struct json *json, const struct holder *holder)
{
	json_number(json, "retained_bytes", holder->retained_bytes);
	json_number(json, "shared_bytes", holder_shared_bytes(holder));
	json_number(json, "blocks", holder->blocks);
}

static void put_steps(struct json *json, const struct holders *holders, uint32_t step,
		      uint64_t smallest)
{
	json_open(json, "steps", '[');
	holders_for_each_child (child, holders, step) {
		const struct holder *holder = holder_at(holders, child);

		if (holder->bytes < smallest)
			break;
		json_open(json, NULL, '{');
		json_string(json, "name", holder->name);
		json_string(json, "function", holder->frame ? holder->frame->function : NULL);
		json_string(json, "file", holder->frame ? holder->frame->file : NULL);
		json_number(json, "line", holder->frame ? holder->frame->line : 0);
		put_figures(json, holder);
		json_number(json, "own_bytes", holder->own_bytes);
		json_number(json, "own_blocks", holder->own_blocks);
		put_steps(json, holders, child, smallest);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_root(struct json *json, const struct holders *holders, uint32_t root)
{
	const struct holder *holder = holder_at(holders, root);
	stack_holders others = holders_sharing(holders, root);

	json_open(json, NULL, '{');
	put_path(json, holders, holders_main_path(holders, root));
	put_figures(json, holder);
	if (holders->earlier_ns)
		json_signed(json, "growth_bytes", holder_growth(holder));
	json_open(json, "shared_with", '[');
	for (size_t i = 0; i < MIN(others.count, MOST_OTHERS); i++)
		json_string(json, NULL, holder_at(holders, others.items[i].step)->name);
	json_close(json, ']');
	put_steps(json, holders, root, holder->bytes / BRANCH_SHARE);
	json_close(json, '}');
	vec_free(&others);
}

static void put_scan(struct json *json, const struct profile *profile)
{
	const struct holders *holders = &profile->holders;

	json_open(json, "holder_scan", '{');
	json_number(json, "time_ns", profile_elapsed(profile, holders->time_ns));
	if (holders->earlier_ns)
		json_number(json, "earlier_ns", profile_elapsed(profile, holders->earlier_ns));
	json_number(json, "processes", holders->process_count);
	json_number(json, "scans", holders->scan_count);
	json_number(json, "longest_pause_ns", holders->longest_pause_ns);
	json_open(json, "unscanned", '[');
	vec_for_each (process, &profile->processes) {
		if (!process->holders_problem)
			continue;
		json_open(json, NULL, '{');
		json_number(json, "pid", process->pid);
		json_string(json, "reason", process->holders_problem);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

void json_holders(struct json *json, const struct view *view, const struct profile *profile)
{
	size_t count = 0;

	if (!profile_has(profile, METRIC_HELD))
		return;
	json_open(json, "holders", '[');
	holders_for_each_child (root, &profile->holders, HOLDERS_TOP)
		if (count++ < view->top)
			put_root(json, &profile->holders, root);
	json_close(json, ']');
	put_scan(json, profile);
}

void json_held_by(struct json *json, const struct profile *profile, const struct call_graph *graph,
		  struct stack_choice choice)
{
	if (!profile_has(profile, METRIC_HELD))
		return;

	stack_holders roots = holders_of_stacks(profile, graph, choice);

	json_open(json, "held_by", '[');
	for (size_t i = 0; i < MIN(roots.count, MOST_OTHERS); i++) {
		json_open(json, NULL, '{');
		put_path(json, &profile->holders, roots.items[i].step);
		json_number(json, "bytes", roots.items[i].bytes);
		json_number(json, "blocks", roots.items[i].blocks);
		json_close(json, '}');
	}
	json_close(json, ']');
	vec_free(&roots);
}

void json_changed_holders(struct json *json, const char *key, struct diff *diff,
			  const struct threshold *rule, size_t limit)
{
	struct diff *roots = diff->of_roots;
	const size_t count = roots ? diff_rank(roots, METRIC_HELD, rule) : 0;

	if (!diff_has(diff, METRIC_HELD))
		return;
	json_open(json, key, '[');
	for (size_t i = 0; i < MIN(count, limit); i++) {
		const struct cost_change *item = &roots->changes.items[i];
		const struct change change = cost_change_in(item, METRIC_HELD);

		json_open(json, NULL, '{');
		json_string(json, "root",
			    call_node_name(&roots->tree, &roots->tree.nodes.items[item->node]));
		json_signed(json, "base_bytes", change.base);
		json_signed(json, "head_bytes", change.head);
		json_signed(json, "change_bytes", change.head - change.base);
		json_close(json, '}');
	}
	json_close(json, ']');
}

// Takes the text over.
static void put_text(FILE *out, char *text)
{
	fputc('"', out);
	text_put(out, text, TEXT_SCRIPT_JSON);
	fputs("\",", out);
	free(text);
}

void html_put_holders(FILE *out, const struct profile *profile, const struct call_graph *graph)
{
	const struct holders *holders = &profile->holders;

	fputs("\"holderMoment\":[", out);
	if (holders->process_count)
		put_text(out, holders_moment(profile));
	fputs("null],\n\"holders\":[", out);
	vec_for_each (holder, &holders->steps) {
		put_text(out, holder_text(holder, true));
		fprintf(out, "%u,%" PRIu64 ",%" PRIu64 ",%" PRId64 ",", holder->parent,
			holder->bytes, holder->retained_bytes,
			holders->earlier_ns ? holder_growth(holder) : 0);
	}
	fputs("null],\n\"holderShares\":[", out);
	vec_for_each (share, &holders->shares)
		fprintf(out, "%u,%u,", share->holder, share->other);
	fputs("null],\n\"heldStacks\":[", out);
	vec_for_each (held, &holders->stacks)
		fprintf(out, "%u,%u,%" PRIu64 ",", held->holder, graph->nodes[held->stack],
			held->bytes);
	fputs("null],\n", out);
}
