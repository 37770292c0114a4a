#include "views/flame.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "profile/holder_stacks.h"
#include "views/amount.h"
#include "views/export.h"
#include "views/summary.h"
#include "views/text.h"

extern const char asset_flame_js[];

// flame.js reads what it needs of these from the drawing, and fits that to the window.
enum {
	PAGE_WIDTH = 1200,
	MARGIN = 10,
	GRAPH_WIDTH = PAGE_WIDTH - 2 * MARGIN,
	ROW_HEIGHT = 17,
	HEADER_HEIGHT = 68,
	CHARACTER_WIDTH = 7,
	MAX_TITLE_CHARACTERS = 120,
};

// Narrower frames are not drawn, so that a browser can cope with any number of stacks.
#define SMALLEST_SHARE 0.0001

struct box {
	uint32_t node, row;
	uint64_t start;
};

typedef VEC(struct box) boxes;

static int compare_boxes(const void *left, const void *right, void *tree_pointer)
{
	const struct call_tree *tree = tree_pointer;
	const struct call_node *a = &tree->nodes.items[((const struct box *)left)->node];
	const struct call_node *b = &tree->nodes.items[((const struct box *)right)->node];

	if (a->parent != b->parent)
		return a->parent < b->parent ? -1 : 1;
	return strcmp(call_node_name(tree, a), call_node_name(tree, b));
}

// Siblings go in the order of their names, so that two graphs of one program look alike.
static boxes lay_out(const struct flame *flame)
{
	const struct call_tree *tree = flame->tree;
	AUTO_FREE struct box *free_space = xcalloc(tree->nodes.count, sizeof(*free_space));
	double smallest = (double)flame->widths[CALL_ROOT] * SMALLEST_SHARE;
	boxes all = {0};

	vec_push(&all, (struct box){.node = CALL_ROOT});
	for (uint32_t node = 1; node < tree->nodes.count; node++)
		if ((double)flame->widths[node] > smallest)
			vec_push(&all, (struct box){.node = node});
	qsort_r(all.items + 1, all.count - 1, sizeof(*all.items), compare_boxes, (void *)tree);
	for (struct box *box = all.items + 1; box < all.items + all.count; box++) {
		struct box *parent = &free_space[tree->nodes.items[box->node].parent];

		box->row = parent->row + 1;
		box->start = parent->start;
		parent->start += flame->widths[box->node];
		free_space[box->node] = *box;
	}
	return all;
}

static void put_fill(FILE *out, const struct flame *flame, uint32_t node, const char *name)
{
	if (flame->base) {
		double change = (double)flame->head[node] - (double)flame->base[node];
		double share = fabs(change) / (double)MAX(flame->widths[node], 1);
		int pale = change ? (int)(225 - 115 * sqrt(MIN(share, 1))) : 228;

		fprintf(out, "#%02x%02x%02x", change > 0 ? 255 : pale, pale,
			change < 0 ? 255 : pale);
		return;
	}

	uint32_t hash = 0;

	for (; *name; name++)
		hash = hash * 31 + (unsigned char)*name;
	hash *= 0x9e3779b1;
	fprintf(out, "#%02x%02x%02x", 236 + (hash >> 28), 140 + (hash >> 16 & 0xff) * 80 / 255,
		90 + (hash >> 8 & 31));
}

static void put_tooltip(FILE *out, const struct flame *flame, uint32_t node, const char *name)
{
	fputs("<title>", out);
	text_put(out, name, TEXT_XML);
	if (flame->base)
		fprintf(out, " (%s: %s to %s)",
			amount_change(flame->base[node], flame->head[node], flame->unit).text,
			amount(flame->base[node], flame->unit).text,
			amount(flame->head[node], flame->unit).text);
	else
		fprintf(out, " (%s, %s)", amount(flame->widths[node], flame->unit).text,
			amount_percent(flame->widths[node], flame->widths[CALL_ROOT]).text);
	fputs("</title>", out);
}

static void put_box(FILE *out, const struct flame *flame, const struct box *box)
{
	const char *name = call_node_name(flame->tree, &flame->tree->nodes.items[box->node]);
	double scale = GRAPH_WIDTH / (double)MAX(flame->widths[CALL_ROOT], 1);
	double x = MARGIN + (double)box->start * scale;
	double width = box->node ? (double)flame->widths[box->node] * scale : GRAPH_WIDTH;
	uint32_t y = HEADER_HEIGHT + box->row * ROW_HEIGHT;
	size_t room = (size_t)(MAX(MIN(width, GRAPH_WIDTH) - 6, 0) / CHARACTER_WIDTH);

	fputs("<g>", out);
	put_tooltip(out, flame, box->node, name);
	fprintf(out, "<rect x=\"%.4f\" y=\"%u\" width=\"%.4f\" height=\"%d\" fill=\"", x, y, width,
		ROW_HEIGHT - 1);
	put_fill(out, flame, box->node, name);
	fprintf(out, "\"/><text x=\"%.1f\" y=\"%u\">", x + 3, y + 12);
	if (room >= 3)
		text_put_short(out, name, TEXT_XML, strlen(name) <= room ? room : room - 1);
	fputs("</text></g>\n", out);
}

static void put_caption(FILE *out, const char *id, int y, const char *text)
{
	fprintf(out, "<text id=\"%s\" x=\"%d\" y=\"%d\">", id, MARGIN, y);
	text_put_short(out, text, TEXT_XML, MAX_TITLE_CHARACTERS);
	fputs("</text>\n", out);
}

// For the search. Each node that has a width is its distance from its parent, its name and that
// width.
static void put_tree(FILE *out, const struct flame *flame)
{
	const struct call_tree *tree = flame->tree;
	AUTO_FREE uint32_t *places = xcalloc(tree->nodes.count, sizeof(*places));
	CLEANUP(string_table_free) struct string_table names = {0};

	fprintf(out, "const tree = {nodes: [0,0,%" PRIu64, flame->widths[CALL_ROOT]);
	for (uint32_t index = 1, count = 1; index < tree->nodes.count; index++) {
		const struct call_node *node = &tree->nodes.items[index];

		if (!flame->widths[index])
			continue;
		places[index] = count++;
		fprintf(out, ",%u,%u,%" PRIu64, places[index] - places[node->parent],
			string_table_id(&names, call_node_name(tree, node)), flame->widths[index]);
	}
	fputs("],\nnames: [\"", out);
	vec_for_each (name, &names.strings) {
		fputs("\",\"", out);
		text_put(out, *name, TEXT_SCRIPT_JSON);
	}
	fputs("\"]};\n", out);
}

void flame_write(FILE *out, const struct flame *flame)
{
	boxes all = lay_out(flame);
	uint32_t rows = 0;

	vec_for_each (box, &all)
		rows = MAX(rows, box->row + 1);

	int height = HEADER_HEIGHT + (int)rows * ROW_HEIGHT + MARGIN;

	fprintf(out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" height=\"%d\" "
		"viewBox=\"0 0 %d %d\" preserveAspectRatio=\"xMinYMin\">\n"
		"<style>text{font:11.5px monospace;fill:#1c1c1c}#title{font:bold 16px sans-serif}"
		"#subtitle{fill:#555}#warning{fill:#c00;font-weight:bold}"
		"#frames g{cursor:pointer}#frames text{pointer-events:none}"
		"#frames rect{stroke:#fff;stroke-width:.3}#frames g:hover "
		"rect{stroke:#000;stroke-width:1}"
		".caller{opacity:.5}.match rect{fill:#d88bf0}</style>\n"
		"<rect id=\"background\" width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		height, PAGE_WIDTH, height);
	put_caption(out, "title", 24, flame->title);
	put_caption(out, flame->warning ? "warning" : "subtitle", 43,
		    flame->warning ? flame->warning : flame->subtitle);
	put_caption(out, "details", 60, "");
	fputs("<g id=\"frames\">\n", out);
	vec_for_each (box, &all)
		put_box(out, flame, box);
	fputs("</g>\n<script><![CDATA[\n", out);
	put_tree(out, flame);
	fprintf(out, "%s]]></script>\n</svg>\n", asset_flame_js);
	vec_free(&all);
}

void export_svg(const struct view *view, struct replay *replay)
{
	const struct profile *profile = replay_finish(replay);
	const struct process *process = profile_command(profile);
	const struct metric_info *metric = &metrics[view->metric];
	AUTO_HOLDER_PATHS struct holder_paths *paths =
		view->metric == METRIC_HELD ? holder_paths_new(profile, false) : NULL;
	AUTO_CALL_GRAPH struct call_graph graph =
		call_graph_new(paths ? &paths->profile : profile, MERGE_BY_FUNCTION);
	AUTO_FREE uint64_t *widths = call_tree_inclusive(&graph.tree, &graph.sites, view->metric);
	AUTO_FREE char *command = summary_command(process);
	AUTO_FREE char *filter = summary_filter(profile->filter);
	AUTO_FREE char *title = xasprintf(
		"%s%s: %s", profile_is_sampled(profile) ? "estimated " : "",
		view->metric == METRIC_GROWTH ? "growth, without what shrank"
					      : summary_metric_title(profile, view->metric),
		amount(*widths, metric->unit).text);
	AUTO_FREE char *subtitle = xasprintf("%s%s%s", command, *filter ? ", only " : "", filter);
	AUTO_FREE char *warning =
		xasprintf("The trace is incomplete: %s.", profile->outcome->incomplete);

	*title = (char)toupper(*title);
	flame_write(view->out, &(struct flame){
				       .tree = &graph.tree,
				       .widths = widths,
				       .unit = metric->unit,
				       .title = title,
				       .subtitle = subtitle,
				       .warning = profile_is_complete(profile) ? NULL : warning,
			       });
}
