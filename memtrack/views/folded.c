// One `outer;...;inner VALUE` line a stack, as flame graph tools read it.
#include <inttypes.h>

#include "profile/holder_stacks.h"
#include "views/export.h"
#include "views/text.h"

void export_folded(const struct view *view, struct replay *replay)
{
	const struct profile *profile = replay_finish(replay);
	AUTO_HOLDER_PATHS struct holder_paths *paths =
		view->metric == METRIC_HELD ? holder_paths_new(profile, false) : NULL;
	AUTO_CALL_GRAPH struct call_graph graph =
		call_graph_new(paths ? &paths->profile : profile, MERGE_BY_FUNCTION);
	VEC(const char *) names = {0};

	// The format has no comments, but a stack that costs nothing changes no graph.
	if (!profile_is_complete(profile))
		fputs("[incomplete trace] 0\n", view->out);
	if (profile_is_sampled(profile))
		fputs("[estimated from samples] 0\n", view->out);
	call_sites_sort(&graph.sites, view->metric);
	vec_for_each (site, &graph.sites) {
		if (cost_of(&site->costs, view->metric) <= 0)
			break;
		call_tree_for_each_caller (node, &graph.tree, site->node)
			vec_push(&names, call_node_name(&graph.tree, node));
		while (names.count) {
			text_put(view->out, names.items[--names.count], TEXT_FOLDED);
			fputc(names.count ? ';' : ' ', view->out);
		}
		fprintf(view->out, "%" PRIu64 "\n", site->costs.of[view->metric]);
	}
	vec_free(&names);
}
