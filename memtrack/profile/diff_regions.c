// Matches the regions of a diff's runs by name.
#include "profile/diff.h"

// For each run and matched region, the run's own region of that name, or NULL.
struct run_regions {
	const struct region **of[SIDES][MAX_RUNS];
};

static void list_names(struct diff *diff, struct string_table *names)
{
	for (enum side side = SIDES; side--;) {
		diff_for_each_run (run, diff, side) {
			const char *wanted = (*run)->filter->region;

			vec_for_each (region, &(*run)->regions.list) {
				if (wanted && strcmp(wanted, region->name) != 0)
					continue;

				uint32_t id = string_table_id(names, region->name);

				if (id > diff->regions.count)
					vec_push(&diff->regions,
						 (struct matched_region){.name = region->name});
				diff->regions.items[id - 1].is_in[side] = true;
				diff->regions.items[id - 1].is_threaded |= region->is_threaded;
			}
		}
	}
}

static const struct region **index_by_name(const struct profile *run, struct string_table *names)
{
	size_t count = names->strings.count;
	const struct region **regions = xcalloc(count + 1, sizeof(void *));

	vec_for_each (region, &run->regions.list) {
		uint32_t id = string_table_id(names, region->name);

		if (id <= count) // or else --region leaves it out
			regions[id - 1] = region;
	}
	return regions;
}

// A run that lacks the region says nothing of its cost, so the next that has it stands in.
static const struct region *region_of_run(const struct diff *diff, const struct run_regions *all,
					  enum side side, size_t run, uint32_t index)
{
	static const struct region nothing;
	size_t count = diff->runs[side].count;

	for (size_t i = 0; i < count; i++)
		if (all->of[side][(run + i) % count][index])
			return all->of[side][(run + i) % count][index];
	return &nothing;
}

static void match_region(struct diff *diff, const struct run_regions *all, uint32_t index)
{
	struct run_costs costs;

	for (enum side side = 0; side < SIDES; side++) {
		for (size_t i = 0; i < diff->runs[side].count; i++) {
			const struct region *region = region_of_run(diff, all, side, i, index);

			costs.of[side][i] = &region->costs;
			for_each_metric (metric)
				costs.variances[side][i][metric] =
					(float)region->variances.of[metric];
		}
	}

	struct cost_change change = diff_compare(diff, &costs);

	change.region = index;
	if (diff_differs(diff, &change))
		vec_push(&diff->region_changes, change);
}

void diff_match_regions(struct diff *diff)
{
	CLEANUP(string_table_free) struct string_table names = {0};
	struct run_regions all;

	list_names(diff, &names);
	for (enum side side = 0; side < SIDES; side++)
		for (size_t i = 0; i < diff->runs[side].count; i++)
			all.of[side][i] = index_by_name(diff->runs[side].items[i], &names);
	for (uint32_t i = 0; i < diff->regions.count; i++) {
		const bool *is_in = diff->regions.items[i].is_in;

		if (!is_in[SIDE_HEAD] || (!is_in[SIDE_BASE] && !diff->is_budget))
			continue;
		diff->compared_regions++;
		match_region(diff, &all, i);
	}
	for (enum side side = 0; side < SIDES; side++)
		for (size_t i = 0; i < diff->runs[side].count; i++)
			free(all.of[side][i]);
}
