#include "record/heapscan/holder_scans.h"

#include <pthread.h>

#include "record/heapscan/holder_tree.h"
#include "record/heapscan/scan.h"

// Scans that are merely nice to have may take this long, and one part in TIME_SHARE of the time.
#define FREE_ALLOWANCE_NS (150 * NS_PER_MS)
#define SETTLING_NS (20 * NS_PER_MS)
#define SHORTEST_REST_NS (5 * NS_PER_MS)
#define SHORTEST_INTERVAL_NS (100 * NS_PER_MS)

enum {
	TIME_SHARE = 20,
	REST_FACTOR = 3,     // the time since the last scan, in its pauses, before most others
	INTERVAL_SHARE = 16, // of the time so far, which must pass between two such scans
	MOST_WAITING = 4,    // snapshots
};

struct job {
	struct holder_scan_request request;
	uint64_t pause_ns;
	struct snapshot snapshot;
	struct holder_tree former, tree;
	pthread_t thread;
	bool is_started, has_thread, is_done;
	struct job *next;
};

struct holder_scans {
	struct recording *recording;
	struct capture_cache cache;
	struct job *first_job;   // only that one runs
	struct map former_trees; // by pid
	uint64_t start_ns, spent_ns;
};

struct holder_scans *holder_scans_open(struct recording *recording)
{
	struct holder_scans *scans = xcalloc(1, sizeof(*scans));
	struct stack_sites *sites = &recording_stacks(recording)->sites;

	scans->recording = recording;
	scans->start_ns = monotonic_ns();
	sites->are_wanted = true;
	sites->has_python = recording_options(recording)->python;
	return scans;
}

// A scan costs as much as all the memory that it reads. So where a rise forces one, it is a share
// of that, and all such scans together cost a few times the last.
bool holder_scan_is_due(const struct holder_scans *scans, struct scan_history *history,
			const struct heap *heap, enum heap_turn turn)
{
	const uint64_t now_ns = monotonic_ns(), size = heap->blocks.bytes;

	if (turn == TURN_NONE && TAKE(history->polled, size) != size)
		history->changed_ns = now_ns;
	if (size <= history->highest ||
	    (turn == TURN_NONE && now_ns - history->tried_ns < SHORTEST_REST_NS))
		return false;

	const uint64_t rise = size - history->highest;
	const uint64_t cost =
		MAX(history->highest, MAX(history->bytes_read / 2, SMALLEST_SCANNED_RISE));
	const bool is_cheap = scans->spent_ns + history->pause_ns <=
			      FREE_ALLOWANCE_NS + (now_ns - scans->start_ns) / TIME_SHARE;
	const bool is_settled = now_ns - history->changed_ns >= SETTLING_NS;
	const uint64_t waited_ns = now_ns - MAX(history->tried_ns, history->start_ns);

	// However dear the stops are, as with many threads, the program has most of the time.
	const bool is_rested = waited_ns >= REST_FACTOR * history->pause_ns;

	switch (turn) {
	case TURN_EXIT:
		return is_cheap || rise >= cost / 256;
	case TURN_FALL:
		// A scan on the way up, as at a dip, must not take the place of the one at the top.
		return is_cheap ||
		       (size >= SMALLEST_SCANNED_RISE &&
			rise >= cost / (is_rested || history->turn != TURN_FALL ? 64 : 4));
	case TURN_DIP:
		// It may be the last turn at this high.
		return is_cheap ? rise >= history->highest / 16
				: rise >= cost / (is_rested ? 4 : 1);
	case TURN_RISE:
		return is_cheap ? rise >= history->highest / 4 : is_rested && rise >= 3 * cost;
	default:
		// Without the library no thread waits at a turn, but every call costs far more.
		if (is_rested && rise >= cost / (heap->gets_notes ? 4 : 8) &&
		    (is_settled || !heap->gets_notes))
			return true;
		return is_cheap && waited_ns >= (now_ns - history->start_ns) / INTERVAL_SHARE &&
		       (is_settled || (waited_ns >= SHORTEST_INTERVAL_NS && rise >= size / 100));
	}
}

static void *run_job(void *context)
{
	struct job *job = context;

	holder_tree_build(&job->tree, &job->snapshot, &job->former);
	snapshot_free(&job->snapshot);
	holder_tree_free(&job->former);
	__atomic_store_n(&job->is_done, true, __ATOMIC_RELEASE);
	return NULL;
}

static void start_job(struct holder_scans *scans, struct job *job)
{
	AUTO_FREE struct holder_tree *former =
		map_pointer(&scans->former_trees, (uint64_t)job->request.pid);

	map_remove(&scans->former_trees, (uint64_t)job->request.pid);
	job->former = former ? *former : (struct holder_tree){0};
	job->is_started = true;
	job->has_thread = !pthread_create(&job->thread, NULL, run_job, job);
	if (!job->has_thread)
		run_job(job);
}

static void write_tree(struct holder_scans *scans, const struct job *job)
{
	struct recording *recording = scans->recording;
	const struct holder_tree *tree = &job->tree;
	const uint32_t pid = (uint32_t)job->request.pid;
	const uint64_t time_ns = job->request.stopped_ns;

	for (size_t i = NO_STEP + 1; i < tree->steps.count; i++) {
		const struct holder_step *step = &tree->steps.items[i];
		uint32_t name = recording_string(
			recording, string_table_text(&scans->cache.names, step->name));

		recording_event(recording, NULL,
				&(struct trace_event){TRACE_HOLDER, pid, pid, name, step->stack,
						      .time_ns = time_ns,
						      .holder = {step->parent}});
	}
	vec_for_each (held, &tree->held)
		recording_event(recording, NULL,
				&(struct trace_event){TRACE_HELD, pid, pid, 0, held->stack,
						      .time_ns = time_ns,
						      .held = {held->step, held->retainers,
							       held->bytes, held->blocks}});
	vec_for_each (share, &tree->shares)
		recording_event(recording, NULL,
				&(struct trace_event){TRACE_SHARED, pid, pid, .time_ns = time_ns,
						      .holder = {share->step, share->other,
								 share->bytes, share->blocks}});
	recording_event(recording, NULL,
			&(struct trace_event){TRACE_HOLDER_SCAN, pid, pid, .time_ns = time_ns,
					      .holder_scan = {job->request.occasion, 0, tree->bytes,
							      job->pause_ns}});
}

static void finish_first_job(struct holder_scans *scans)
{
	AUTO_FREE struct job *job = scans->first_job;

	if (!job->is_started)
		start_job(scans, job);
	if (job->has_thread)
		pthread_join(job->thread, NULL);
	scans->first_job = job->next;
	write_tree(scans, job);
	if (job->request.occasion >= TRACE_SCAN_BEFORE_EXIT)
		holder_tree_free(&job->tree);
	else
		map_slot(&scans->former_trees, (uint64_t)job->request.pid)->pointer =
			memcpy(xmalloc(sizeof(job->tree)), &job->tree, sizeof(job->tree));
}

void holder_scans_tend(struct holder_scans *scans)
{
	while (scans->first_job && __atomic_load_n(&scans->first_job->is_done, __ATOMIC_ACQUIRE))
		finish_first_job(scans);
	if (scans->first_job && !scans->first_job->is_started)
		start_job(scans, scans->first_job);
}

void holder_scans_prepare(struct holder_scans *scans, const struct space *space)
{
	module_data_list modules = {0};
	size_t waiting = 0;

	for (const struct job *job = scans->first_job; job; job = job->next)
		waiting++;
	for (; waiting >= MOST_WAITING; waiting--)
		finish_first_job(scans);
	if (space)
		module_data_find(&modules, space, &scans->cache.files);
	vec_free(&modules);
}

// The scan follows blocks to their full extents, and also those that the trace leaves out.
static void take_blocks_as_recorded(struct snapshot *snapshot, struct survey *survey)
{
	const struct heap *heap = survey->heap;
	block_list requests = {0};
	size_t next = 0;

	snapshot->blocks = TAKE(survey->blocks, (block_list){0});
	block_table_list(&heap->requests, &requests);
	vec_for_each (block, &snapshot->blocks) {
		while (next < requests.count && requests.items[next].address < block->address)
			next++;
		if (next < requests.count && requests.items[next].address == block->address) {
			block->size = requests.items[next].size;
			block->slack = 0;
		}
		if (block->generation != heap->generation)
			block->generation = GENERATION_UNLISTED;
	}
	vec_free(&requests);
	vec_for_each (pool, &survey->pools)
		if (pool->generation == heap->generation)
			vec_push(&snapshot->pools, *pool);
}

const char *holder_scans_take(struct holder_scans *scans, struct holder_scan_request request,
			      struct survey *survey, const struct stopped_threads *threads)
{
	const stack_site_list *sites = &recording_stacks(scans->recording)->sites.of_stacks;
	AUTO_FREE struct job *job = xcalloc(1, sizeof(*job));
	struct snapshot *snapshot = &job->snapshot;
	struct graph graph;
	struct capture capture = {snapshot, &scans->cache, survey, &graph,
				  !recording_options(scans->recording)->command};

	vec_for_each (site, sites)
		vec_push(&snapshot->sites, *site);
	graph_open(&graph, &survey->blocks);

	const char *problem = scan_memory(&graph, survey, threads, &capture);

	graph_close(&graph);
	if (!problem && snapshot->pointers.count > UINT32_MAX)
		problem = "it has over 4 billion pointers";
	if (problem) {
		snapshot_free(snapshot);
		return problem;
	}
	take_blocks_as_recorded(snapshot, survey);
	snapshot_close(snapshot);
	snapshot->is_before_fall = request.occasion == TRACE_SCAN_BEFORE_FALL;

	struct scan_history *history = request.history;
	struct job **end = &scans->first_job;

	history->last = survey->heap->blocks.bytes;
	history->highest = MAX(history->highest, history->last);
	history->bytes_read = capture.bytes_read;
	history->turn = request.turn;
	scans->spent_ns += job->pause_ns = history->pause_ns = monotonic_ns() - request.stopped_ns;
	job->request = request;
	while (*end)
		end = &(*end)->next;
	*end = TAKE_PTR(job);
	holder_scans_tend(scans);
	return NULL;
}

void holder_scans_refuse(struct holder_scans *scans, pid_t pid, const char *reason)
{
	recording_event(scans->recording, NULL,
			&(struct trace_event){TRACE_HOLDER_SCAN, (uint32_t)pid, (uint32_t)pid,
					      recording_string(scans->recording, reason)});
}

void holder_scans_close(struct holder_scans *scans)
{
	if (!scans)
		return;
	if (scans->first_job)
		recording_set_end(scans->recording, monotonic_ns());
	while (scans->first_job)
		finish_first_job(scans);
	map_for_each (slot, &scans->former_trees) {
		holder_tree_free(slot->pointer);
		free(slot->pointer);
	}
	map_free(&scans->former_trees);
	capture_cache_free(&scans->cache);
	free(scans);
}
