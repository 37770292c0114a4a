// Holders are compared as stacks are, in diffs of profiles whose stacks are the holders.
#include "profile/diff.h"
#include "profile/holder_stacks.h"

static struct diff *compare(struct diff *diff, bool only_roots)
{
	struct runs runs[SIDES] = {diff->runs[SIDE_BASE], diff->runs[SIDE_HEAD]};
	struct diff *inner = xmalloc(sizeof(*inner));

	for (enum side side = diff_first_side(diff); side < SIDES; side++) {
		for (size_t i = 0; i < runs[side].count; i++) {
			struct holder_paths *paths =
				holder_paths_new(runs[side].items[i], only_roots);

			vec_push(&diff->holder_paths, paths);
			runs[side].items[i] = &paths->profile;
		}
	}
	if (diff->is_budget)
		diff_init_budget(inner, runs[SIDE_HEAD].items[0]);
	else
		diff_init(inner, runs);
	return inner;
}

void diff_match_holders(struct diff *diff)
{
	bool has_any = false;

	for (enum side side = 0; side < SIDES; side++)
		diff_for_each_run (run, diff, side)
			has_any |= (*run)->holders.steps.count != 0;
	if (!has_any || !diff_has(diff, METRIC_HELD))
		return;
	diff->of_roots = compare(diff, true);
	diff->of_paths = compare(diff, false);
}

void diff_free_holders(struct diff *diff)
{
	if (!diff->of_roots)
		return;
	diff_free(diff->of_roots);
	diff_free(diff->of_paths);
	free(diff->of_roots);
	free(diff->of_paths);
	vec_for_each (paths, &diff->holder_paths)
		holder_paths_free(paths);
	vec_free(&diff->holder_paths);
}
