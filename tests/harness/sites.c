// Judges a tracker that gives only totals by stack. The fixture's expectations are added up by
// stack, and the two sets of totals are compared.
//
// With sampling, the margin of error follows from the sizes of the blocks, so that a correct
// Poisson sampler exceeds it once in ten million comparisons. With many samples, that is 5.8
// standard errors.
#include <inttypes.h>

#include "harness/judge.h"

static const struct {
	const char *label, *feature;
	bool is_size;
} quantities[QUANTITY_COUNT] = {
	[CALLS] = {"calls", "totals", false},
	[BYTES] = {"bytes", "totals", true},
	[LEAKED_BLOCKS] = {"leaked-blocks", "leaks", false},
	[LEAKED_BYTES] = {"leaked-bytes", "leaks", true},
	[UNREACHABLE_BYTES] = {"unreachable-bytes", "leak-check", true},
	[INDIRECT_BYTES] = {"indirect-bytes", "leak-check", true},
};

// Steps whose stacks the tracker cannot tell apart share a site.
struct site {
	const struct step *step;
	const char *key;
	struct expected_sum expected[QUANTITY_COUNT];
	uint64_t actual[QUANTITY_COUNT];
	bool any_size, any_kind_of_loss;
};

struct made_block {
	struct site *site;
	const struct step *step;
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
	uint64_t unexpected_leaks; // in bytes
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

static void expect(const struct sites *sites, const struct made_block *block,
		   enum quantity quantity)
{
	struct precision precision = sites->trial->precision;
	bool is_size = quantities[quantity].is_size;

	expected_sum_add(&block->site->expected[quantity], precision, block->size,
			 is_size ? block->size : 1,
			 is_size ? size_upper_bound(precision, block->step, block->size) : 1);
}

static void expect_live_at_end(const struct sites *sites, const struct made_block *block)
{
	enum loss loss = sites->trial->fixture->losses[block->step->made];

	expect(sites, block, LEAKED_BLOCKS);
	expect(sites, block, LEAKED_BYTES);
	if (loss != LOSS_NONE)
		expect(sites, block, UNREACHABLE_BYTES);
	if (loss == LOSS_INDIRECT)
		expect(sites, block, INDIRECT_BYTES);
	block->site->any_kind_of_loss |= loss == LOSS_EITHER;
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
		struct made_block block = {site, step, step_size(step, matches[index]++)};

		site->any_size |= step->any_size;
		expect(sites, &block, CALLS);
		expect(sites, &block, BYTES);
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
	     queue++)
		for (size_t i = queue->removed; i < queue->blocks.count; i++)
			expect_live_at_end(sites, &queue->blocks.items[i]);
	return sites;
}

// Only what the tracker offers and the fixture knows. A leak check is asked for by the fixture.
static bool is_judged(const struct trial *trial, const struct site *site, enum quantity quantity)
{
	const char *feature = quantities[quantity].feature;

	if (same(feature, "leak-check") && !directive_lists(&trial->fixture->requires, feature))
		return false;
	if ((quantity == INDIRECT_BYTES && site->any_kind_of_loss) ||
	    (quantity == LEAKED_BLOCKS && trial->from_report) ||
	    (quantities[quantity].is_size && site->any_size))
		return false;
	return text_lists(trial->offers, feature) ||
	       (!same(feature, "leak-check") && text_lists(trial->offers, "events"));
}

bool sites_can_fail(const struct trial *trial)
{
	struct sites *sites = sites_new(trial);

	sites->trial = NULL;
	vec_for_each (site, &sites->all)
		for (enum quantity quantity = 0; quantity < QUANTITY_COUNT; quantity++)
			if (is_judged(trial, *site, quantity) &&
			    !expected_sum_allows(&(*site)->expected[quantity], 0))
				return true;
	return false;
}

static const char *take_unexpected(struct sites *sites, const struct event *event)
{
	uint64_t leaked = MAX(event->totals[LEAKED_BYTES], event->totals[UNREACHABLE_BYTES]);

	if (leaked > MOST_UNEXPECTED_BYTES - sites->unexpected_leaks)
		return text("the runtime does not leak so much: with this stack, over %d MiB: %s",
			    MOST_UNEXPECTED_BYTES >> 20, event_describe(event));
	sites->unexpected_leaks += leaked;
	return NULL;
}

const char *sites_take(struct sites *sites, const struct event *event)
{
	const struct stack_rules *rules = &sites->trial->rules;

	if (event->type != EVENT_SITE)
		return NULL;
	if (event_is_from_marker(event))
		return take_unexpected(sites, event);
	vec_for_each (site, &sites->all) {
		if (stack_mismatch(&(*site)->step->stack, event, rules))
			continue;
		for (enum quantity quantity = 0; quantity < QUANTITY_COUNT; quantity++)
			(*site)->actual[quantity] += event->totals[quantity];
		return NULL;
	}
	if (event->frame_count && frame_is_own(event->frames, rules))
		return text("the fixture allocates at no such stack: %s", event_describe(event));
	return take_unexpected(sites, event);
}

static const char *describe_sum(const struct expected_sum *sum)
{
	uint64_t noise = expected_sum_noise(sum);

	return text("%" PRIu64 "%s%s", sum->value,
		    sum->rounding ? text("..%" PRIu64, sum->value + sum->rounding) : "",
		    noise ? text("+-%" PRIu64, noise) : "");
}

static const char *judge_site(const struct trial *trial, const struct site *site)
{
	const char *expected = "", *actual = "";
	bool right = true;

	for (enum quantity quantity = 0; quantity < QUANTITY_COUNT; quantity++) {
		const struct expected_sum *sum = &site->expected[quantity];
		const char *label = quantities[quantity].label;

		if (!is_judged(trial, site, quantity))
			continue;
		right &= expected_sum_allows(sum, site->actual[quantity]);
		expected = text("%s%s=%s ", expected, label, describe_sum(sum));
		actual = text("%s%s=%" PRIu64 " ", actual, label, site->actual[quantity]);
	}
	return right ? NULL : mismatch(text("wrong totals at %s", site->key), expected, actual);
}

const char *sites_finish(const struct sites *sites)
{
	const char *fault = NULL;

	vec_for_each (site, &sites->all)
		fault = fault ?: judge_site(sites->trial, *site);
	return fault;
}
