#include "profile/regions.h"

#include <string.h>

static uint32_t name_id(struct regions *regions, const char *name)
{
	uint32_t id = string_table_id(&regions->names, name);

	if (id > regions->list.count)
		vec_push(&regions->list,
			 (struct region){.name = string_table_text(&regions->names, id)});
	return id;
}

static struct region_visit *find_open(const struct regions *regions, const char *name)
{
	vec_for_each (visit, &regions->open)
		if (!strcmp(visit->name ? string_table_text(&regions->names, visit->name) : "",
			    name))
			return visit;
	return NULL;
}

static void start(struct regions *regions, const char *name, uint64_t time_ns,
		  const struct costs *so_far)
{
	size_t ordinal = regions->visit_count;

	if (find_open(regions, name) || regions->open.count == MAX_OPEN_REGIONS)
		return;
	regions->visit_count++;
	vec_push(&regions->open, (struct region_visit){*name ? name_id(regions, name) : 0, ordinal,
						       time_ns, *so_far});
	if (!regions->wanted_name)
		return;
	if (ordinal == regions->wanted_visits.count)
		vec_push(&regions->wanted_visits, !strcmp(name, regions->wanted_name));
	regions->wanted_open += regions->wanted_visits.items[ordinal];
}

static void stop(struct regions *regions, struct region_visit *visit, const char *name,
		 uint64_t time_ns, const struct costs *so_far)
{
	uint32_t id = visit->name ? visit->name : name_id(regions, *name ? name : "unnamed");
	struct region *region = &regions->list.items[id - 1];
	const uint64_t *before = visit->costs_before.of;

	region->visits++;
	region->wall_ns += time_ns - MIN(time_ns, visit->start_ns);
	region->allocations += so_far->of[METRIC_COUNT] - before[METRIC_COUNT];
	region->allocated_bytes += so_far->of[METRIC_ALLOCATED] - before[METRIC_ALLOCATED];
	region->samples += so_far->of[METRIC_SAMPLES] - before[METRIC_SAMPLES];
	if (regions->wanted_name) {
		bool *wanted = &regions->wanted_visits.items[visit->ordinal];

		regions->wanted_open -= *wanted;
		*wanted = !strcmp(region->name, regions->wanted_name);
	}
	regions->open.count--;
	memmove(visit, visit + 1,
		(size_t)(regions->open.items + regions->open.count - visit) * sizeof(*visit));
}

void regions_mark(struct regions *regions, const struct trace_event *event,
		  const struct costs *so_far)
{
	const char *name = event->region.name;

	if (event->region.start) {
		start(regions, name, event->time_ns, so_far);
		return;
	}

	struct region_visit *visit = find_open(regions, name);

	if (!visit && *name)
		visit = find_open(regions, "");
	else if (!visit && regions->open.count)
		visit = &regions->open.items[regions->open.count - 1];
	if (visit)
		stop(regions, visit, name, event->time_ns, so_far);
}

void regions_finish(struct regions *regions, uint64_t end_ns, const struct costs *so_far)
{
	while (regions->open.count)
		stop(regions, &regions->open.items[regions->open.count - 1], "", end_ns, so_far);
}

const struct region *regions_find(const struct regions *regions, const char *name)
{
	vec_for_each (region, &regions->list)
		if (!strcmp(region->name, name))
			return region;
	return NULL;
}

void regions_free(struct regions *regions)
{
	string_table_free(&regions->names);
	vec_free(&regions->list);
	vec_free(&regions->open);
	vec_free(&regions->wanted_visits);
}
