// What is given up for lack of room, in this order: most ended processes are added up by program;
// the history of less important sites gets longer steps; and the least important sites are added
// up under one stack. No total changes.
#include "record/watch/digest.h"

enum {
	MOST_KILLS = 64,
	MOST_OTHER_ENDED = 32,
	MOST_GROUPS = 16,
	PERIODS_PER_PROCESS = 16, // what an ended process is taken to cost
	KILL_IMPORTANCE = 16,
	// Of the 256 steps that a site may have, these leave 16 and 1.
	COARSE = 4,
	COARSEST = 8,
};

static const char group_suffix[] = "[earlier processes]";

// Adds all of one site to another, and frees it. Its life ends at `end_ns`.
static void merge_site(struct digest *digest, struct digest_site *heir, struct digest_site *site,
		       uint64_t end_ns)
{
	digest_note_peaks(digest, heir);
	digest_note_peaks(digest, site);
	if (digest->heap.peak_ns <= end_ns)
		holding_add(&heir->at_peak[OF_ALL], site->at_peak[OF_ALL], 1);
	if (heir->process == site->process)
		holding_add(&heir->at_peak[OF_PROCESS], site->at_peak[OF_PROCESS], 1);
	vec_for_each (period, &site->periods)
		digest_add_period(digest, heir, *period);
	holding_add(&heir->leaked, site->leaked, 1);
	digest_note_sizes(heir, site->smallest, site->largest);
	heir->block_count += site->block_count;
	heir->listed_bytes += site->listed_bytes;
	digest_free_site(digest, site);
}

static struct digest_process *group_of(struct digest *digest, const struct digest_process *process)
{
	const char *program = process->program.argv.bytes;
	struct digest_process *group = NULL;
	uint32_t count = 0;

	vec_for_each (other, &digest->processes) {
		if (!digest_is_group(*other))
			continue;
		if (!strcmp((*other)->program.argv.bytes, program))
			return *other;
		count++;
		group = (*other)->pid == FIRST_GROUP_PID + MOST_GROUPS ? *other : group;
	}
	if (group)
		return group;

	AUTO_FREE char *argv =
		xasprintf("%s%c%s", count < MOST_GROUPS ? program : "[others]", 0, group_suffix);

	group = digest_add_process(digest, FIRST_GROUP_PID + MIN(count, MOST_GROUPS), UINT64_MAX);
	digest_set_program(group, argv, strlen(argv) + 1 + sizeof(group_suffix));
	return group;
}

void digest_join_group(struct digest *digest, struct digest_process *process, uint64_t end_ns,
		       bool blocks_leak)
{
	struct digest_process *group = group_of(digest, process);

	group->start_ns = MIN(group->start_ns, process->start_ns);
	group->end_ns = MAX(group->end_ns, end_ns);
	map_for_each (slot, &process->sites) {
		struct digest_site *site = slot->pointer;
		struct digest_site *heir = digest_site(digest, group, site->stack);
		struct period ending =
			digest_period_at(digest, end_ns, holding_negated(site->held));

		holding_add(&heir->leaked, site->held, blocks_leak);
		merge_site(digest, heir, site, end_ns);
		digest_add_period(digest, heir, ending);
	}
	map_free(&process->sites);
	vec_for_each (note, &process->notes)
		if (note->type == TRACE_UNSEEN || note->type == TRACE_PARTLY_SEEN)
			digest_add_note(group, &(struct trace_event){TRACE_PARTLY_SEEN,
								     .time_ns = note->time_ns,
								     .text = note->text});
}

static bool is_brief(const struct digest_process *process)
{
	return process->end_ns - process->start_ns < NS_PER_SECOND;
}

static int most_worth_keeping_first(const void *left, const void *right)
{
	const struct digest_process *a = *(void *const *)left, *b = *(void *const *)right;

	return b->was_killed - a->was_killed
		       ?: is_brief(a) - is_brief(b)
				  ?: (a->end_ns < b->end_ns) - (a->end_ns > b->end_ns);
}

// The first process is the command that reports are named after, so it stays.
static void group_ended_processes(struct digest *digest, size_t budget)
{
	VEC(struct digest_process *) ended = {0};
	size_t kept = MIN(digest->processes.count, 1), kills = 0, others = 0;
	size_t room = MAX(budget / PERIODS_PER_PROCESS, 4);

	for (size_t i = kept; i < digest->processes.count; i++) {
		struct digest_process *process = digest->processes.items[i];

		if (process->end_ns && !digest_is_group(process))
			vec_push(&ended, process);
		else
			digest->processes.items[kept++] = process;
	}
	digest->processes.count = kept;
	if (ended.count)
		qsort(ended.items, ended.count, sizeof(void *), most_worth_keeping_first);
	vec_for_each (entry, &ended) {
		struct digest_process *process = *entry;

		if (kills + others < room &&
		    (process->was_killed ? kills < MOST_KILLS : others < MOST_OTHER_ENDED)) {
			++*(process->was_killed ? &kills : &others);
			vec_push(&digest->processes, process);
		} else {
			digest_join_group(digest, process, process->end_ns, true);
			digest_free_process(digest, process);
		}
	}
	vec_free(&ended);
}

// Its share of the highest heap, or else a lesser weight for its shares of the bytes and the
// blocks that were allocated.
static double importance_of(const struct digest *digest, const struct digest_site *site,
			    struct holding all_allocated)
{
	int64_t held = 0, most = 0;
	struct holding allocated = {0};

	vec_for_each (period, &site->periods) {
		held += period->change.bytes;
		most = MAX(most, held);
		holding_add(&allocated, period->allocated, 1);
	}
	return (double)(most + site->listed_bytes) / (double)(digest->heap.peak + 1) *
		       (site->process->was_killed ? KILL_IMPORTANCE : 1) +
	       ((double)allocated.bytes / (double)(all_allocated.bytes + 1) +
		allocated.blocks / (all_allocated.blocks + 1)) /
		       16;
}

static int most_important_first(const void *left, const void *right)
{
	const struct digest_site *a = *(void *const *)left, *b = *(void *const *)right;

	return (a->importance < b->importance) - (a->importance > b->importance);
}

typedef VEC(struct digest_site *) site_list;

static site_list rank_sites(const struct digest *digest)
{
	site_list sites = {0};
	struct holding allocated = {0};

	vec_for_each (process, &digest->processes)
		map_for_each (slot, &(*process)->sites)
			vec_push(&sites, slot->pointer);
	vec_for_each (site, &sites)
		vec_for_each (period, &(*site)->periods)
			holding_add(&allocated, period->allocated, 1);
	vec_for_each (site, &sites)
		(*site)->importance = importance_of(digest, *site, allocated);
	if (sites.count)
		qsort(sites.items, sites.count, sizeof(void *), most_important_first);
	return sites;
}

// Its process has grown older too, so this may merge periods even if the coarseness is the same.
static void set_coarseness(struct digest *digest, struct digest_site *site, uint8_t coarseness)
{
	__typeof__(site->periods) old = site->periods;

	memset(&site->periods, 0, sizeof(site->periods));
	digest->period_count -= old.count;
	digest_note_peaks(digest, site);
	site->held = (struct holding){0};
	site->coarseness = coarseness;
	vec_for_each (period, &old)
		digest_add_period(digest, site, *period);
	vec_free(&old);
}

static void pass_to_heirs(struct digest *digest, const site_list *sites)
{
	vec_for_each (process, &digest->processes)
		map_for_each (slot, &(*process)->blocks) {
			struct digest_block *block = slot->pointer;

			block->site = block->site->heir ?: block->site;
		}
	vec_for_each (entry, sites) {
		struct digest_site *site = *entry;

		if (!site->heir)
			continue;
		map_remove(&site->process->sites, site->stack + 1ULL);
		merge_site(digest, site->heir, site, digest_last_ns(digest, site->process));
	}
}

void digest_shrink(struct digest *digest, size_t budget, bool spares_live)
{
	group_ended_processes(digest, budget);

	site_list sites = rank_sites(digest);
	size_t used = 0;

	vec_for_each (entry, &sites) {
		struct digest_site *site = *entry;

		set_coarseness(digest, site, 0);
		if (used + site->periods.count > budget / 2)
			set_coarseness(digest, site, COARSE);
		if (used + site->periods.count > budget / 4 * 3)
			set_coarseness(digest, site, COARSEST);

		// A stack's names take about as much room as a few periods.
		size_t cost = site->periods.count + 3;

		if (used + cost > budget && site->stack != digest->other_stack &&
		    !(spares_live && site->block_count)) {
			site->heir = digest_site(digest, site->process, digest->other_stack);
			site->heir->coarseness = MAX(site->heir->coarseness, COARSE);
		} else {
			used += cost;
		}
	}
	pass_to_heirs(digest, &sites);
	vec_free(&sites);
}
