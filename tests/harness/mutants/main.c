// A test of the harness. It records one fixture with memtrack, makes sure that the events pass, and
// then spoils them in every way that it knows, one at a time. No mutant may pass.
//
// It takes the options of memtrack-conform.
//
// A fixture cannot know everything that happens in its process, so these faults can go unnoticed,
// and are left alone here:
//
// - Outside a track, or where a fixture expects `runtime`: a missing call, or an invented one that
//   breaks none of the rules in judge.h. Those limit how much is live at once, but not how much is
//   allocated and freed in turn.
// - The arguments of a program that reaches no END, or that has no /proc.
// - A module's folder in a fixture that mounts or calls chroot, and a path to another copy of a
//   system library.
// - A wrong address for a block that is never freed, unless it is the last that its line gave to
//   `keep`.
// - A time that is wrong by little, and stays in order between its track's markers.
// - The names and lines of the runtime's frames, and the frames of a marker after the first.
// - RSS between two checkpoints, and the free of an unknown block in a fixture with regions.
#include "harness/command.h"
#include "harness/compile.h"
#include "harness/options.h"
#include "harness/run.h"
#include "harness/tracker.h"
#include "mutations.h"

#define NOWHERE 0x7000000000

typedef VEC(struct event) event_list;

static struct trial trial;
static event_list right;
static size_t mutants, survivors;

static const char *verdict_on(const event_list *events)
{
	struct judge judge = judge_new(&trial);
	const char *fault = NULL;

	vec_for_each (event, events)
		fault = fault ?: judge_take(&judge, event);
	return fault ?: judge_finish(&judge);
}

static void try_mutant(event_list mutant, const char *how, size_t at)
{
	mutants++;
	if (!verdict_on(&mutant)) {
		survivors++;
		printf("passes: %s, at event %zu: %s\n", how, at,
		       at < right.count ? event_describe(&right.items[at]) : "all, or the end");
	}
	vec_free(&mutant);
}

// The right events, with `removed` of them from `at` on replaced by others.
static event_list spliced(size_t at, size_t removed, const struct event *added, size_t count)
{
	event_list mutant = {0};

	for (size_t i = 0; i <= right.count; i++) {
		for (size_t k = 0; i == at && k < count; k++)
			vec_push(&mutant, added[k]);
		if (i < right.count && (i < at || i >= at + removed))
			vec_push(&mutant, right.items[i]);
	}
	return mutant;
}

static bool is_marker(const struct event *event, uint64_t size)
{
	return event->type == EVENT_ALLOC && event->size == size;
}

// Whether an event lies after its thread's BEGIN, and no later than the free of END's marker.
static bool is_in_track(size_t at)
{
	for (size_t i = at, calls = 0; i--;) {
		const struct event *event = &right.items[i];

		if (event->pid == right.items[at].pid && event->type == EVENT_EXEC)
			return false;
		if (event->tid != right.items[at].tid || !event_is_call(event))
			continue;
		if (is_marker(event, BEGIN_MARKER_SIZE) || is_marker(event, END_MARKER_SIZE))
			return event->size == BEGIN_MARKER_SIZE || !calls;
		calls++;
	}
	return false;
}

// The fixture knows its RSS only at checkpoints, and nothing of its loader's mappings.
static bool is_known_singly(size_t at)
{
	const struct event *event = &right.items[at];

	if (event_is_call(event))
		return is_in_track(at) || is_marker(event, BEGIN_MARKER_SIZE);
	return event->type != EVENT_RSS && event->type != EVENT_RMAP;
}

static void mutate_fields(size_t at)
{
	for (const struct mutation *how = mutations; how < mutations + mutation_count; how++) {
		struct event event = right.items[at];

		if (how->apply(&event, how->argument))
			try_mutant(spliced(at, 1, &event, 1), how->name, at);
	}
}

static void mutate_frames(size_t at)
{
	const struct event *event = &right.items[at];

	// A mapping's stack may start in the C library, so not every frame of it is known.
	if (event_is_from_marker(event) || event_is_mapping(event))
		return;
	for (size_t frame = 0; frame < event->frame_count; frame++) {
		for (size_t i = 0;
		     i < frame_mutation_count && frame_is_own(&event->frames[frame], &trial.rules);
		     i++) {
			AUTO_FREE struct frame *frames =
				xcalloc(event->frame_count + 1, sizeof(*frames));
			struct event changed = *event;

			changed.frames =
				memcpy(frames, event->frames, event->frame_count * sizeof(*frames));
			changed.frame_count =
				frame_mutations[i].apply(frames, event->frame_count, frame);
			try_mutant(spliced(at, 1, &changed, 1), frame_mutations[i].name, at);
		}
	}
}

static void mutate_order(size_t at)
{
	const struct event *event = &right.items[at];

	// A tracker that starts inside a program does not see the exec of it.
	if (at || event->type != EVENT_EXEC)
		try_mutant(spliced(at, 1, NULL, 0), "deleted", at);
	// A block from outside a region may be freed at any time.
	if (trial.regions && event->type == EVENT_FREE)
		return;
	try_mutant(spliced(at, 0, event, 1), "repeated", at);
	if (at + 1 < right.count && event[1].tid == event->tid && is_known_singly(at + 1) &&
	    (event_is_call(event) || event_is_call(event + 1)))
		try_mutant(spliced(at, 2, (struct event[]){event[1], event[0]}, 2), "swapped", at);
}

// The same fault in all events that have the field, which keeps them consistent with each other.
static void mutate_all(const struct mutation *how, bool only_rss)
{
	event_list mutant = spliced(0, 0, NULL, 0);
	bool any = false;

	vec_for_each (event, &mutant) {
		struct event changed = *event;

		if ((!only_rss || event->type == EVENT_RSS) &&
		    how->apply(&changed, how->argument)) {
			*event = changed;
			any = true;
		}
	}
	if (any)
		try_mutant(mutant, text("%s everywhere", how->name), right.count);
	else
		vec_free(&mutant);
}

static void mutate_all_addresses_and_times(void)
{
	event_list moved = spliced(0, 0, NULL, 0), frozen = spliced(0, 0, NULL, 0),
		   late = spliced(0, 0, NULL, 0);
	const struct journal_marker *first = trial.journal->runs.items[0].markers;

	for (size_t i = 0; i < right.count; i++) {
		moved.items[i].addr += moved.items[i].addr ? 4096 : 0;
		moved.items[i].old_addr += moved.items[i].old_addr ? 4096 : 0;
		frozen.items[i].time_ns = first->span.to_ns;
		late.items[i].time_ns += first->span.to_ns - first->span.from_ns + NS_PER_MS;
	}
	try_mutant(moved, "all blocks moved", right.count);
	try_mutant(frozen, "the clock stands still", right.count);
	try_mutant(late, "the clock is a millisecond ahead", right.count);
}

// An event of the thread, and at the time, of the one that it is put before.
static struct event invented(size_t at, enum event_type type, const char *fn, uint64_t addr,
			     uint64_t size)
{
	static const struct frame frame = {"invented", "", "libc.so.6"};
	const struct event *next = &right.items[MIN(at, right.count - 1)];

	return (struct event){.type = type,
			      .fn = fn,
			      .member = "",
			      .edge = "",
			      .name = "",
			      .program = "invented",
			      .pid = next->pid,
			      .tid = next->tid,
			      .time_ns = next->time_ns,
			      .addr = addr,
			      .size = size,
			      .frames = &frame,
			      .frame_count = type == EVENT_ALLOC || type == EVENT_MMAP};
}

// 1 GiB in pieces, each of which would be believed alone.
static void insert_pieces(size_t at, enum event_type type, bool are_freed, const char *how)
{
	enum {
		PIECES = 256,
		PIECE = 4 << 20
	};
	static struct event pieces[2 * PIECES];

	for (uint64_t i = 0; i < PIECES; i++) {
		uint64_t addr = NOWHERE + i * PIECE;

		pieces[i] = invented(at, type, type == EVENT_MMAP ? "mmap" : "malloc", addr, PIECE);
		pieces[PIECES + i] = invented(at, EVENT_FREE, "free", addr, 0);
	}
	try_mutant(spliced(at, 0, pieces, are_freed ? 2 * PIECES : PIECES), how, at);
}

static void insert_large_before(size_t at)
{
	struct event mapping = invented(at, EVENT_MMAP, "mmap", NOWHERE, 1ULL << 40);
	struct event unmapping = invented(at, EVENT_MUNMAP, "munmap", NOWHERE, 1ULL << 40);

	insert_pieces(at, EVENT_ALLOC, false, "leaks that add up to 1 GiB");
	insert_pieces(at, EVENT_ALLOC, true, "a peak of 1 GiB");
	insert_pieces(at, EVENT_MMAP, false, "mappings that add up to 1 GiB");
	try_mutant(spliced(at, 0, &mapping, 1), "an mmap of 1 TiB", at);
	try_mutant(spliced(at, 0, &unmapping, 1), "a munmap of 1 TiB", at);
}

// `model` is a call that the fixture expects.
static void insert_before(size_t at, const struct event *model, bool is_before_first_end)
{
	struct event pair[] = {invented(at, EVENT_ALLOC, "malloc", NOWHERE, 1 << 30),
			       invented(at, EVENT_FREE, "free", NOWHERE, 0)};

	try_mutant(spliced(at, 0, pair, 1), "a leak of 1 GiB", at);
	try_mutant(spliced(at, 0, pair, 2), "a block of 1 GiB, and its free", at);
	if (!trial.regions)
		try_mutant(spliced(at, 0, pair + 1, 1), "a free of nothing", at);
	pair[0].size = 100;
	if (is_before_first_end && right.items[at].type != EVENT_EXEC) // which would discard it
		try_mutant(spliced(at, 0, pair, 1), "a small leak in no mapping", at);
	if (at < right.count && is_in_track(at) && event_is_call(&right.items[at])) {
		struct event mapping = invented(at, EVENT_MMAP, "mmap", NOWHERE, 4096);
		struct event exec = invented(at, EVENT_EXEC, "", 0, 0);

		try_mutant(spliced(at, 0, pair, 2), "a small block, and its free", at);
		try_mutant(spliced(at, 0, &mapping, 1), "a mapping", at);
		try_mutant(spliced(at, 0, &exec, 1), "an exec", at);
	}
	pair[0].type = model->type;
	pair[0].fn = model->fn;
	pair[0].frames = model->frames;
	pair[0].frame_count = model->frame_count;
	try_mutant(spliced(at, 0, pair, model->type == EVENT_ALLOC ? 2 : 1),
		   "one more call at a real stack", at);

	pair[0] = invented(at, EVENT_FORK, "", 0, 0);
	pair[1] = invented(at, EVENT_EXIT, "", 0, 0);
	try_mutant(spliced(at, 0, pair + 1, 1), "an exit", at);
	pair[0].parent_pid = pair[0].pid;
	pair[0].pid = pair[0].tid = pair[1].pid = pair[1].tid = 1 << 23;
	if (is_before_first_end)
		try_mutant(spliced(at, 0, pair, 2), "a child", at);
}

static void mutate(void)
{
	const struct event *model = NULL;
	size_t first_end = 0;

	for (size_t at = 0; at < right.count; at++) {
		const struct event *event = &right.items[at];

		if (!first_end && is_marker(event, END_MARKER_SIZE))
			first_end = at;
		if (!is_known_singly(at))
			continue;
		if (!model && event->frame_count && !event_is_from_marker(event))
			model = event;
		mutate_fields(at);
		mutate_frames(at);
		mutate_order(at);
	}
	for (size_t i = 0; i < mutation_count; i++) {
		mutate_all(&mutations[i], false);
		mutate_all(&mutations[i], true);
	}
	mutate_all_addresses_and_times();
	for (size_t at = 0; model && at <= right.count; at++) {
		insert_before(at, model, at <= first_end);
		insert_large_before(at);
	}
}

// Leaves out the types that the harness does not read.
static bool read_events(const char *folder)
{
	char *rest = text("%s", command_output(tracker_events(folder)) ?: "");

	for (char *line; (line = strsep(&rest, "\n"));) {
		struct event event;

		if (!event_parse(line, strlen(line), &event))
			return false;

		size_t size = event.frame_count * sizeof(struct frame);

		event.frames = size ? memcpy(forever(xmalloc(size)), event.frames, size) : NULL;
		if (event.type != EVENT_OTHER)
			vec_push(&right, event);
	}
	return true;
}

static const char *record(const struct test *test, const char *folder)
{
	struct result compiled = compile_test(test);

	if (compiled.outcome != OUTCOME_PASS)
		return compiled.detail;

	struct launch launch = launch_test(test, folder, true).items[0];

	trial = trial_of(test, &launch);
	if (!read_events(launch.folder))
		return text("cannot read the events: %s", file_tail(launch_errors(&launch)));
	return judge_journal(&trial) ?: verdict_on(&right);
}

int main(int argc, char **argv)
{
	options_parse(argc, argv);

	if (same(options.engine, "bpf") && !options.strict && tracker_machine_lacks("bpf")) {
		puts("SKIP BPF is not permitted; run as root");
		return EXIT_SUCCESS;
	}

	const struct tests *tests = tracker_open() ? tests_select() : NULL;
	const char *folder = tests ? run_make_folder() : NULL;

	if (!folder)
		return EXIT_FAILURE;

	const char *fault = record(&tests->items[0], folder);

	folder_remove(folder);
	if (fault) {
		printf("the tracker's own events do not pass: %s\n", fault);
		return EXIT_FAILURE;
	}
	mutate();
	printf("%zu events, %zu mutants, %zu pass\n", right.count, mutants, survivors);
	return survivors || !mutants ? EXIT_FAILURE : EXIT_SUCCESS;
}
