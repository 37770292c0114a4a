// Writes a digest as events in order of time, so that a reader takes it much like any other trace.
#include <math.h>

#include "record/watch/digest.h"

// The order of what happens at one time. History falls before it rises, lest a total overshoot.
enum turn {
	TURN_BIRTH,
	TURN_EXEC,
	TURN_BLOCK,
	TURN_FALL,
	TURN_RISE,
	TURN_FALL_TO_PEAK,
	TURN_RISE_TO_PEAK,
	TURN_PEAK,
	TURN_NOTE,
	TURN_EXIT,
};

struct item {
	uint64_t time_ns;
	enum turn turn;
	uint32_t number; // keeps the order of those that are otherwise equal
	void *subject;   // a process, a site, a note, the slot of a block, or NULL
};

// What a site's history holds at one time, and what it has counted since the frame before.
struct frame {
	struct holding held;
	struct trace_history counts; // its live figures are unused
	uint64_t since_ns;           // the change that leads to it began no earlier
};

struct summary {
	struct digest *digest;
	struct definitions *definitions;
	VEC(struct item) items;
	VEC(struct frame) frames;   // each site's are together, and in order
	VEC(struct period) periods; // of one site, with the times of their frames as their ends
	struct item last_frame;     // that was added
	struct map written;         // the processes that run at the present time, by pid
};

static void add_item(struct summary *summary, uint64_t time_ns, enum turn turn, void *subject)
{
	vec_push(&summary->items, {time_ns, turn, (uint32_t)summary->items.count, subject});
}

static uint64_t error_of(double variance)
{
	return (uint64_t)llround(sqrt(fmax(variance, 0)));
}

static void add_frame(struct summary *summary, struct digest_site *site, uint64_t time_ns,
		      enum turn fall, struct frame frame)
{
	enum turn turn = fall + (frame.held.bytes >= site->shown.bytes);

	// The frames of one site must stay in their order.
	if (site->frames++ && summary->last_frame.time_ns == time_ns)
		turn = MAX(turn, summary->last_frame.turn);
	summary->last_frame = (struct item){time_ns, turn};
	site->shown = frame.held;
	add_item(summary, time_ns, turn, site);
	vec_push(&summary->frames, frame);
}

// A period's changes are shown as one. Its time keeps the integral of the bytes over time, so what
// a program allocates as it starts stays there, however long the step and whatever comes and goes.
static uint64_t time_of(const struct digest *digest, const struct period *period)
{
	double mean_ns = period->moment / (double)(period->change.bytes ?: 1);
	double late_ns = mean_ns - (double)(period->first_ns - digest->start_ns);

	if (!period->change.bytes)
		return period->first_ns + (period->last_ns - period->first_ns) / 2;
	return late_ns < (double)(period->last_ns - period->first_ns)
		       ? period->first_ns + (uint64_t)fmax(late_ns, 0)
		       : period->last_ns;
}

static int earliest_period_first(const void *left, const void *right)
{
	const struct period *a = left, *b = right;

	return (a->end_ns > b->end_ns) - (a->end_ns < b->end_ns);
}

// What its time cannot keep of that integral, as a mean over the period.
static int64_t unshown_bytes(const struct digest *digest, const struct period *period)
{
	double shown = (double)period->change.bytes * (double)(period->end_ns - digest->start_ns);
	uint64_t span_ns = period->last_ns - period->first_ns;

	return span_ns < NS_PER_MS ? 0 : llround((shown - period->moment) / (double)span_ns);
}

// `held` and `blocks` are running sums.
static struct frame frame_after(const struct digest *digest, const struct period *period,
				struct holding *held, double *blocks)
{
	// Rounding the running sum leaves no bias.
	long long counted = llround(TAKE(*blocks, *blocks + period->allocated.blocks));

	holding_add(held, period->change, 1);
	return (struct frame){*held,
			      {.allocated_bytes = (uint64_t)period->allocated.bytes,
			       .allocated_blocks = (uint64_t)(llround(*blocks) - counted),
			       .allocated_error = error_of(period->allocated.variance),
			       .blocks_error = error_of(period->blocks_variance),
			       .samples = period->samples,
			       .before_ms = (period->end_ns - period->first_ns) / NS_PER_MS,
			       .after_ms = (period->last_ns - period->end_ns) / NS_PER_MS,
			       .unshown_bytes = zigzag(unshown_bytes(digest, period))},
			      period->first_ns};
}

static struct frame passing_frame(struct holding held)
{
	return (struct frame){held, {.is_passing = true}};
}

// What a site's history held when one of its heaps was highest.
struct share {
	uint64_t peak_ns;
	struct holding held;
};

// Returns how many there are. The latest is first.
static size_t find_shares(struct digest *digest, struct digest_site *site,
			  struct share shares[HEAP_SCOPES])
{
	struct digest_process *process = site->process;
	size_t count = 0;

	digest_note_peaks(digest, site);
	for_each_scope (scope) {
		const struct digest_heap *heap = digest_heap(digest, process, scope);

		if (heap->peak_number && heap->peak_ns <= digest_last_ns(digest, process) &&
		    heap->peak_ns >= MAX(process->start_ns, process->exec_ns) &&
		    !(count && shares->peak_ns == heap->peak_ns))
			shares[count++] = (struct share){heap->peak_ns, site->at_peak[scope]};
	}
	if (count > 1 && shares[0].peak_ns < shares[1].peak_ns)
		shares[0] = TAKE(shares[1], shares[0]);
	return count;
}

// The exact figure at a peak. Unless it lies on the way to the next frame, it holds only for that
// moment. `next` is NULL if there are no more.
static void add_peak(struct summary *summary, struct digest_site *site, struct share share,
		     struct holding held, const struct period *next)
{
	int64_t rise = share.held.bytes - held.bytes, change = next ? next->change.bytes : 0;

	// A listed block may lower what is shown; see put_block().
	if (!rise && site->shown.bytes == held.bytes && !(site->listed_bytes && next))
		return;

	struct frame frame = passing_frame(share.held);

	frame.since_ns = next && next->first_ns <= share.peak_ns ? next->first_ns : 0;
	add_frame(summary, site, share.peak_ns, TURN_FALL_TO_PEAK, frame);
	if (rise < MIN(change, 0) || rise > MAX(change, 0))
		add_frame(summary, site, share.peak_ns + 1, TURN_FALL, passing_frame(held));
}

static void add_history(struct summary *summary, struct digest_site *site)
{
	struct digest *digest = summary->digest;
	struct share shares[HEAP_SCOPES];
	size_t peaks = find_shares(digest, site, shares);
	struct holding held = {0};
	double blocks = 0;

	site->next_frame = summary->frames.count;
	site->frames = 0;
	site->shown = (struct holding){0};
	summary->periods.count = 0;
	vec_for_each (period, &site->periods) {
		vec_push(&summary->periods, *period);
		summary->periods.items[summary->periods.count - 1].end_ns = time_of(digest, period);
	}
	if (summary->periods.count)
		qsort(summary->periods.items, summary->periods.count, sizeof(struct period),
		      earliest_period_first);
	vec_for_each (period, &summary->periods) {
		while (peaks && period->end_ns > shares[peaks - 1].peak_ns)
			add_peak(summary, site, shares[--peaks], held, period);
		add_frame(summary, site, period->end_ns, TURN_FALL,
			  frame_after(digest, period, &held, &blocks));
	}
	while (peaks)
		add_peak(summary, site, shares[--peaks], held, NULL);
	site->shown = (struct holding){0};
	if (!site->frames)
		return;

	struct trace_history *counts = &summary->frames.items[summary->frames.count - 1].counts;

	counts->leaked_bytes = (uint64_t)site->leaked.bytes;
	counts->leaked_blocks = (uint64_t)llround(site->leaked.blocks);
	counts->leaked_error = error_of(site->leaked.variance);
}

static void add_notes(struct summary *summary, const struct digest_process *process,
		      const event_list *notes, uint64_t last_ns)
{
	vec_for_each (note, notes) {
		// The reader looks at the heap when it hears of a kill.
		uint64_t time_ns = note->type == TRACE_PRESSURE && process->was_killed
					   ? last_ns
					   : note->time_ns;

		add_item(summary,
			 MIN(MAX(time_ns, MAX(process->start_ns, process->exec_ns)), last_ns),
			 TURN_NOTE, note);
	}
}

static void add_process(struct summary *summary, struct digest_process *process, uint64_t end_ns)
{
	add_item(summary, process->start_ns, TURN_BIRTH, process);
	if (process->exec_ns)
		add_item(summary, process->exec_ns, TURN_EXEC, process);
	if (process->end_ns)
		add_item(summary, process->end_ns, TURN_EXIT, process);
	if (process->heap.peak_number)
		add_item(summary, process->heap.peak_ns, TURN_PEAK, process);
	add_notes(summary, process, &process->notes, process->end_ns ?: end_ns);
	add_notes(summary, process, &process->readings, process->end_ns ?: end_ns);
	map_for_each (slot, &process->sites)
		add_history(summary, slot->pointer);
	map_for_each (slot, &process->blocks) {
		const struct digest_block *block = slot->pointer;

		if (block->is_listed)
			add_item(summary, block->time_ns, TURN_BLOCK, slot);
	}
}

static int earliest_first(const void *left, const void *right)
{
	const struct item *a = left, *b = right;

	if (a->time_ns != b->time_ns)
		return a->time_ns < b->time_ns ? -1 : 1;
	return (int)a->turn - (int)b->turn ?: (a->number > b->number) - (a->number < b->number);
}

static void put(struct summary *summary, struct trace_event event, uint64_t time_ns)
{
	event.time_ns = time_ns;
	definitions_write(summary->definitions, event);
}

static void put_birth(struct summary *summary, struct digest_process *process)
{
	const struct digest_process *parent =
		map_pointer(&summary->written, process->parent_pid + 1ULL);
	const struct trace_event *program = &process->program;
	bool has_parents_program =
		parent && parent->program.argv.size == program->argv.size &&
		!memcmp(parent->program.argv.bytes, program->argv.bytes, program->argv.size);
	bool shares_memory = parent && process->host_pid;

	if (process->parent_pid)
		put(summary,
		    (struct trace_event){TRACE_FORK, process->pid, process->pid,
					 .fork = {parent ? parent->pid : 0, shares_memory}},
		    process->start_ns);
	if (!process->parent_pid || !(has_parents_program || shares_memory || process->exec_ns))
		put(summary, *program, process->start_ns);
	map_slot(&summary->written, process->pid + 1ULL)->pointer = process;
}

static void put_exit(struct summary *summary, const struct digest_process *process)
{
	put(summary,
	    (struct trace_event){TRACE_EXIT, process->pid, process->pid, .status = process->status,
				 .signal = process->signal},
	    process->end_ns);
	map_remove(&summary->written, process->pid + 1ULL);
}

static void put_frame(struct summary *summary, struct digest_site *site, struct frame frame,
		      uint64_t time_ns)
{
	struct trace_history live;
	struct trace_event event = digest_history_event(site, frame.held, time_ns, &live);

	frame.counts.live_bytes = live.live_bytes;
	frame.counts.live_blocks = live.live_blocks;
	frame.counts.live_error = live.live_error;
	frame.counts.smallest = live.smallest;
	frame.counts.largest = live.largest;
	event.history = &frame.counts;
	site->shown = frame.held;
	put(summary, event, time_ns);
}

// If the site's history has begun to fall, the block is taken to replace a part of it. Otherwise a
// cache whose entries are all replaced within one step would seem to double.
static void put_block(struct summary *summary, const struct map_slot *slot)
{
	const struct digest_block *block = slot->pointer;
	struct digest_site *site = block->site;
	const struct frame *next = site->frames ? &summary->frames.items[site->next_frame] : NULL;

	if (next && next->held.bytes < site->shown.bytes && block->time_ns >= next->since_ns) {
		struct holding held = site->shown;

		holding_add(&held, digest_block_holding(block), -1);
		put_frame(summary, site,
			  passing_frame(held.bytes > next->held.bytes ? held : next->held),
			  block->time_ns);
	}
	put(summary,
	    (struct trace_event){
		    TRACE_ALLOC, site->process->pid, block->tid, block->fn, site->stack,
		    block->interval == summary->digest->sample_bytes ? 0 : block->interval,
		    .addr = slot->key, .size = block->size},
	    block->time_ns);
}

static void put_mark(struct summary *summary, enum trace_summary_mark mark, uint64_t time_ns)
{
	put(summary, (struct trace_event){TRACE_SUMMARY, .size = mark}, time_ns);
}

// Without a process, it is the peak of all.
static void put_peak(struct summary *summary, const struct digest_process *process)
{
	const struct digest_heap *heap = process ? &process->heap : &summary->digest->heap;
	uint32_t pid = process ? process->pid : 0;
	uint64_t hidden = excess_over((uint64_t)heap->peak_with_held, (uint64_t)heap->peak);
	uint64_t bias = (uint64_t)llround(peak_bias_bytes(&heap->bias));

	put(summary, (struct trace_event){TRACE_SUMMARY, pid, pid, .size = TRACE_SUMMARY_PEAK},
	    heap->peak_ns);
	if (heap->thinnest_interval || bias)
		put(summary,
		    (struct trace_event){TRACE_UNCERTAINTY, pid, pid,
					 .uncertainty = {heap->thinnest_interval, hidden, bias}},
		    heap->peak_ns);
}

static void put_item(struct summary *summary, const struct item *item)
{
	if (item->turn == TURN_BIRTH) {
		put_birth(summary, item->subject);
	} else if (item->turn == TURN_EXEC) {
		put(summary, ((struct digest_process *)item->subject)->program, item->time_ns);
	} else if (item->turn == TURN_BLOCK) {
		put_block(summary, item->subject);
	} else if (item->turn == TURN_PEAK) {
		put_peak(summary, item->subject);
	} else if (item->turn == TURN_NOTE) {
		put(summary, *(struct trace_event *)item->subject, item->time_ns);
	} else if (item->turn == TURN_EXIT) {
		put_exit(summary, item->subject);
	} else {
		struct digest_site *site = item->subject;

		site->frames--;
		put_frame(summary, site, summary->frames.items[site->next_frame++], item->time_ns);
	}
}

void digest_write_summary(struct digest *digest, struct definitions *definitions, uint64_t end_ns)
{
	struct summary summary = {digest, definitions};

	vec_reserve(&summary.frames, 1);
	vec_for_each (process, &digest->processes)
		add_process(&summary, *process, end_ns);
	if (digest->heap.peak_number)
		add_item(&summary, digest->heap.peak_ns, TURN_PEAK, NULL);
	if (summary.items.count)
		qsort(summary.items.items, summary.items.count, sizeof(struct item),
		      earliest_first);
	put_mark(&summary, TRACE_SUMMARY_BEGINS, digest->start_ns);
	vec_for_each (item, &summary.items)
		put_item(&summary, item);
	if (digest->lost_events)
		put(&summary, (struct trace_event){TRACE_LOST, .lost = digest->lost_events},
		    end_ns);
	put_mark(&summary, TRACE_SUMMARY_ENDS, end_ns);
	vec_free(&summary.items);
	vec_free(&summary.frames);
	vec_free(&summary.periods);
	map_free(&summary.written);
}
