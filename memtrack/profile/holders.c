#include "profile/holders.h"

#include <assert.h>

uint32_t holders_root_of(const struct holders *holders, uint32_t step)
{
	while (holder_at(holders, step)->parent != HOLDERS_TOP)
		step = holder_at(holders, step)->parent;
	return step;
}

static double size_of(const struct holder *holder)
{
	return (double)holder->bytes;
}

static double growth_of(const struct holder *holder)
{
	return (double)holder_growth(holder);
}

static uint32_t follow(const struct holders *holders, uint32_t step,
		       double (*weight)(const struct holder *))
{
	for (uint32_t next = step; next;) {
		double most = MAX(weight(holder_at(holders, step = next)) * HOLDERS_MAIN_SHARE, 0);

		next = HOLDERS_TOP;
		holders_for_each_child (child, holders, step)
			if (weight(holder_at(holders, child)) > most)
				most = weight(holder_at(holders, next = child));
	}
	return step;
}

uint32_t holders_main_path(const struct holders *holders, uint32_t step)
{
	return follow(holders, step, size_of);
}

uint32_t holders_growing_path(const struct holders *holders, uint32_t step)
{
	return follow(holders, step, growth_of);
}

size_t holders_path(const struct holders *holders, uint32_t step,
		    uint32_t path[TRACE_MAX_HOLDER_DEPTH])
{
	size_t length = 0;

	for (uint32_t at = step; at; at = holder_at(holders, at)->parent)
		length++;
	assert(length <= TRACE_MAX_HOLDER_DEPTH);
	for (size_t i = length; i--; step = holder_at(holders, step)->parent)
		path[i] = step;
	return length;
}

uint32_t holders_step(struct holders *holders, struct holder wanted, const char *line)
{
	AUTO_FREE char *key = xasprintf("%s\n%s", wanted.name, line);
	struct map_slot *slot =
		map_slot(&holders->step_of_key,
			 (uint64_t)wanted.parent << 32 | string_table_id(&holders->names, key));

	if (!holders->steps.count)
		vec_push(&holders->steps, {.name = "all"});
	if (!slot->value) {
		uint32_t name = string_table_id(&holders->names, wanted.name);

		wanted.name = string_table_text(&holders->names, name);
		slot->value = holders->steps.count;
		vec_push(&holders->steps, wanted);
	}
	return (uint32_t)slot->value;
}

static int compare_steps(const void *left, const void *right, void *holders)
{
	const struct holder *a = holder_at(holders, *(const uint32_t *)left),
			    *b = holder_at(holders, *(const uint32_t *)right);

	return (a->bytes < b->bytes) - (a->bytes > b->bytes) ?: strcmp(a->name, b->name);
}

static int compare_shares(const void *left, const void *right)
{
	const struct holder_share *a = left, *b = right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

void holders_finish(struct holders *holders)
{
	size_t count = holders->steps.count;
	AUTO_FREE uint32_t *order = xcalloc(count + 1, sizeof(*order));

	for (uint32_t step = (uint32_t)count; step--;) {
		struct holder *holder = &holders->steps.items[order[step] = step];
		struct holder *parent = &holders->steps.items[holder->parent];

		holder->bytes += holder->own_bytes;
		holder->blocks += holder->own_blocks;
		if (step == HOLDERS_TOP) {
			holder->retained_bytes = holder->bytes;
			break;
		}
		parent->bytes += holder->bytes;
		parent->blocks += holder->blocks;
		parent->earlier_bytes += holder->earlier_bytes;
	}
	qsort_r(order, count, sizeof(*order), compare_steps, holders);
	while (count--) {
		struct holder *holder = &holders->steps.items[order[count]];

		if (order[count] != HOLDERS_TOP && holder->blocks)
			holder->next_sibling = TAKE(
				holders->steps.items[holder->parent].first_child, order[count]);
	}
	if (holders->shares.count)
		qsort(holders->shares.items, holders->shares.count, sizeof(*holders->shares.items),
		      compare_shares);
}

void holders_free(struct holders *holders)
{
	vec_free(&holders->steps);
	vec_free(&holders->stacks);
	vec_free(&holders->shares);
	string_table_free(&holders->names);
	map_free(&holders->step_of_key);
}
