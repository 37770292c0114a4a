// Judges a tracker that gives only totals by stack, against the totals that the steps add up to.
#include <inttypes.h>

#include "harness/judge.h"

// Steps whose stacks the tracker cannot tell apart share a site.
struct site {
	const struct step *step;
	const char *key;
	struct totals expected, actual;
	bool any_size;
};

struct made_block {
	struct site *site;
	uint64_t size;
};

struct queue {
	VEC(struct made_block) blocks;
	size_t removed;
};

struct sites {
	const struct trial *trial;
	VEC(struct site *) all;
	struct queue queues[MAX_BLOCK_NAMES + 1];
};

static struct site *site_of(struct sites *sites, const struct step *step)
{
	const char *key = stack_pattern_describe(&step->stack, sites->trial->rules.lines);

	vec_for_each (site, &sites->all)
		if (same((*site)->key, key))
			return *site;
	struct site *site = NEW(struct site);
	*site = (struct site){.step = step, .key = key};
	vec_push(&sites->all, site);
	return site;
}

static void add_run(struct sites *sites, const struct track *track)
{
	AUTO_FREE uint64_t *matches = xcalloc(track->steps.count, sizeof(*matches));
	AUTO_FREE struct site **step_sites = xcalloc(track->steps.count, sizeof(void *));
	bool frees_copies = track->parent && !track->shares_memory;
	struct walk walk = {0};

	for (const struct step *step; (step = walk_next(&walk, track, sites->trial->scale));) {
		size_t index = step - track->steps.items;

		if (step->removed && !(step->removes_any && frees_copies))
			sites->queues[step->removed].removed++;
		if (!step->made)
			continue;
		struct site *site = step_sites[index] = step_sites[index] ?: site_of(sites, step);
		struct made_block block = {site, step_size(step, matches[index]++)};

		site->any_size |= step->any_size;
		site->expected.count++;
		site->expected.bytes += block.size;
		if (!track->executes)
			vec_push(&sites->queues[step->made].blocks, block);
	}
}

struct sites *sites_new(const struct trial *trial)
{
	struct sites *sites = NEW(struct sites);

	sites->trial = trial;
	vec_for_each (track, &trial->fixture->tracks)
		for (uint64_t run = 0; run < (*track)->runs[trial->scale]; run++)
			add_run(sites, *track);
	for (const struct queue *queue = sites->queues; queue <= &sites->queues[MAX_BLOCK_NAMES];
	     queue++) {
		for (size_t i = queue->removed; i < queue->blocks.count; i++) {
			const struct made_block *block = &queue->blocks.items[i];

			block->site->expected.leaked_count++;
			block->site->expected.leaked_bytes += block->size;
		}
	}
	return sites;
}

bool fixture_leaks(const struct fixture *fixture)
{
	const struct trial trial = {.fixture = fixture, .scale = SCALE_SMALL};
	struct sites *sites = sites_new(&trial);

	sites->trial = NULL;
	vec_for_each (site, &sites->all)
		if ((*site)->expected.leaked_count)
			return true;
	return false;
}

static bool is_marker(const struct event *event)
{
	return event->frame_count && strstr(event->frames[0].function, "fixture_marker");
}

const char *sites_take(struct sites *sites, const struct event *event)
{
	const struct stack_rules *rules = &sites->trial->rules;

	if (event->type != EVENT_SITE || is_marker(event))
		return NULL;
	vec_for_each (entry, &sites->all) {
		struct totals *actual = &(*entry)->actual;

		if (stack_mismatch(&(*entry)->step->stack, event, rules))
			continue;
		actual->count += event->totals.count;
		actual->bytes += event->totals.bytes;
		actual->leaked_count += event->totals.leaked_count;
		actual->leaked_bytes += event->totals.leaked_bytes;
		return NULL;
	}
	if (event->frame_count && frame_is_own(event->frames, rules))
		return text("the fixture allocates at no such stack: %s", event_describe(event));
	return NULL;
}

// Says only what the tracker offers and the fixture knows.
static const char *describe(const struct sites *sites, const struct site *site,
			    const struct totals *totals)
{
	const char *offers = sites->trial->offers, *line = "";

	if (text_lists(offers, "totals"))
		line = text("calls=%" PRIu64 " ", totals->count);
	if (text_lists(offers, "totals") && !site->any_size)
		line = text("%sbytes=%" PRIu64 " ", line, totals->bytes);
	if (text_lists(offers, "leaks"))
		line = text("%sleaked-blocks=%" PRIu64 " ", line, totals->leaked_count);
	if (text_lists(offers, "leaks") && !site->any_size)
		line = text("%sleaked-bytes=%" PRIu64, line, totals->leaked_bytes);
	return line;
}

const char *sites_finish(const struct sites *sites)
{
	vec_for_each (entry, &sites->all) {
		const struct site *site = *entry;
		const char *expected = describe(sites, site, &site->expected);
		const char *actual = describe(sites, site, &site->actual);

		if (!same(expected, actual))
			return mismatch(text("wrong totals at %s", site->key), expected, actual);
	}
	return NULL;
}
