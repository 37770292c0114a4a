#include "record/watch/rotation.h"

#include <errno.h>
#include <inttypes.h>

#include "record/recording.h"
#include "record/watch/digest.h"
#include "util/log.h"

#define RETRY_NS NS_PER_SECOND
// So long may the end of an idle recording lag.
#define CLOCK_INTERVAL_NS (2 * NS_PER_SECOND)

enum {
	// A file's detail is this share of --keep, within bounds, and no less than its summary.
	DETAIL_SHARE = 64,
	LEAST_DETAIL_BYTES = 32 << 10,
	MOST_DETAIL_BYTES = 8 << 20,
	// A summary is at most this share, so that two whole files always fit.
	SUMMARY_SHARE = 6,
	// These end a file too, since its writer and its readers need memory for each.
	MOST_NEW_DEFINITIONS = 1 << 17,
	MOST_EXITS = 4096,

	// The history's budget, in periods.
	BYTES_PER_PERIOD = 32,
	MOST_PERIODS = 1 << 15,
	FEWEST_PERIODS = 64,
	BYTES_PER_LISTED_BLOCK = 12,

	MOST_EVENT_BYTES = 96, // without its text
	MOST_ARGV_BYTES = 4096,
	SWEEP_AFTER_DEFINITIONS = 1 << 16,
};

// A trace that is being written. Its bytes pass through memory, so that room can be made first.
struct file {
	struct trace_writer *writer;
	byte_buffer bytes;
	uint64_t summary_bytes, summary_definitions;
	size_t exits;
};

struct rotation {
	struct trace_store store;
	struct trace_relay relay;
	struct recording *recording;
	struct shelf *shelf;
	struct rotation_listener listener;
	struct rotation_counts own_counts;
	bool listener_is_behind;

	struct trace_info info;
	uint64_t clock_offset_ns; // from the machine's clock to the recording's
	uint64_t latest_ns;
	struct definitions definitions;
	struct digest digest;
	size_t shrink_at, sweep_at;

	struct file *file; // NULL while nothing can be written
	uint64_t pending_events, unwritten_events;
	uint64_t last_summary_bytes, retry_ns;
	int error;          // why there is no file
	bool is_continuous; // the newest file has every event up to `latest_ns`
};

static uint64_t detail_bytes(const struct rotation *rotation)
{
	return MIN(MAX(rotation->shelf->keep / DETAIL_SHARE, LEAST_DETAIL_BYTES),
		   MOST_DETAIL_BYTES);
}

static uint64_t summary_limit(const struct rotation *rotation)
{
	return rotation->shelf->keep / SUMMARY_SHARE;
}

static size_t history_budget(const struct rotation *rotation)
{
	return MIN(summary_limit(rotation) / BYTES_PER_PERIOD, MOST_PERIODS);
}

static size_t digest_weight(const struct digest *digest)
{
	return digest->period_count + digest->site_count * 4 + digest->processes.count * 32;
}

static void shrink(struct rotation *rotation, size_t budget, bool spares_live)
{
	digest_shrink(&rotation->digest, budget, spares_live);
	rotation->shrink_at = digest_weight(&rotation->digest) * 3 / 2 + MOST_PERIODS;
}

static void free_file(struct file *file)
{
	if (!file)
		return;
	if (file->writer)
		trace_writer_finish(file->writer, TRACE_ENDED_FAILED, 0);
	vec_free(&file->bytes);
	free(file);
}

static struct file *draft_file(struct rotation *rotation)
{
	struct file *file = xcalloc(1, sizeof(*file));
	struct trace_info info = rotation->info;

	info.file_number = rotation->shelf->last_number + 1;
	info.detail_from_ns = rotation->latest_ns;
	info.joins_previous = rotation->is_continuous;
	file->writer = trace_writer_new_in_memory(&file->bytes, &info);
	definitions_start_file(&rotation->definitions, file->writer);
	digest_write_summary(&rotation->digest, &rotation->definitions, rotation->latest_ns);
	trace_writer_flush(file->writer);
	file->summary_bytes = file->bytes.count;
	file->summary_definitions = rotation->definitions.given;
	return file;
}

// The frees of these blocks are written as history from here on, which would make no sense to a
// reader who has the blocks from an earlier file.
static void unlist_blocks(struct rotation *rotation)
{
	rotation->is_continuous = false;
	digest_unlist(&rotation->digest);
}

// Gives up, in this order: steps of history, the list of live blocks, and the names of the smallest
// live stacks. NULL if even that is not enough.
static struct file *draft_fitting_file(struct rotation *rotation)
{
	uint64_t limit = summary_limit(rotation);
	size_t budget = history_budget(rotation);
	bool spares_live = true;

	if (rotation->digest.listed_count * BYTES_PER_LISTED_BLOCK > limit / 2)
		unlist_blocks(rotation);
	for (;; budget /= 2) {
		shrink(rotation, budget, spares_live);

		struct file *file = draft_file(rotation);

		if (file->summary_bytes <= limit)
			return file;
		free_file(file);
		if (spares_live && budget <= history_budget(rotation) / 8) {
			unlist_blocks(rotation);
			spares_live = false;
			budget = history_budget(rotation);
		} else if (budget < FEWEST_PERIODS) {
			return NULL;
		}
	}
}

static void offer_file(struct rotation *rotation)
{
	const struct rotation_listener *listener = &rotation->listener;
	AUTO_CLOSE int fd = listener->take_file ? shelf_open_newest(rotation->shelf) : -1;

	rotation->listener_is_behind = fd >= 0 && !listener->take_file(listener->context, fd);
}

static void lose_file(struct rotation *rotation, int error)
{
	free_file(TAKE_PTR(rotation->file));
	definitions_start_file(&rotation->definitions, NULL);
	rotation->unwritten_events += TAKE(rotation->pending_events, 0);
	rotation->is_continuous = false;
	rotation->error = error;
}

static int add_to_shelf(struct rotation *rotation, const struct file *file,
			const byte_buffer *ending)
{
	int error = shelf_add(rotation->shelf, &file->bytes, ending);

	// The last detail on the disk makes way for the totals of all that has happened since.
	if ((error == -ENOSPC || error == -EDQUOT) && !rotation->is_continuous &&
	    shelf_cut_back(rotation->shelf, rotation->last_summary_bytes, file->bytes.count))
		error = shelf_add(rotation->shelf, &file->bytes, &(byte_buffer){0});
	return error;
}

// The present file, if there is one, must have been flushed.
static void start_file(struct rotation *rotation)
{
	struct file *old = rotation->file, *file = draft_fitting_file(rotation);

	if (old)
		trace_writer_finish(TAKE_PTR(old->writer), TRACE_ENDED_ROTATED,
				    rotation->latest_ns);

	int error =
		file ? add_to_shelf(rotation, file, old ? &old->bytes : &(byte_buffer){0}) : -E2BIG;

	if (error) {
		free_file(file);
		lose_file(rotation, error);
		return;
	}
	free_file(old);
	vec_free(&file->bytes);
	rotation->file = file;
	rotation->last_summary_bytes = file->summary_bytes;
	rotation->definitions.given_bytes = 0;
	rotation->is_continuous = true;
	rotation->error = 0;
	offer_file(rotation);
}

static const char *explain(int error)
{
	return error == -E2BIG ? "its processes do not fit in --keep" : strerror(-error);
}

// A new file needs little room, and its summary makes up for what the last one lacks.
static void recover(struct rotation *rotation)
{
	bool has_said = rotation->retry_ns;

	start_file(rotation);
	rotation->retry_ns = rotation->file ? 0 : monotonic_ns() + RETRY_NS;
	if (!rotation->file && !has_said)
		log_warning(
			"cannot write in %s: %s; memtrack keeps the totals in memory, and tries "
			"again each second",
			rotation->shelf->path, explain(rotation->error));
	else if (rotation->file && has_said && !rotation->unwritten_events)
		log_note("%s can be written again", rotation->shelf->path);
	else if (rotation->file && rotation->unwritten_events &&
		 (has_said || !TAKE(rotation->shelf->said_full, true)))
		log_warning("%s lacks the detail of %" PRIu64 " events that could not be written; "
			    "its totals include them",
			    rotation->shelf->path, rotation->unwritten_events);
	if (rotation->file)
		rotation->unwritten_events = 0;
}

static bool file_is_full(const struct rotation *rotation)
{
	const struct file *file = rotation->file;

	return trace_writer_size(file->writer) >=
		       file->summary_bytes + MAX(detail_bytes(rotation), file->summary_bytes) ||
	       rotation->definitions.given >=
		       file->summary_definitions * 2 + MOST_NEW_DEFINITIONS ||
	       file->exits >= MOST_EXITS;
}

static void write_pending(struct rotation *rotation)
{
	struct file *file = rotation->file;
	int error = trace_writer_flush(file->writer)
			    ?: shelf_has_lost_newest(rotation->shelf)
			       ? -ENOENT
			       : shelf_append(rotation->shelf, &file->bytes);

	if (error) {
		lose_file(rotation, error);
		return;
	}
	file->bytes.count = 0;
	rotation->pending_events = rotation->definitions.given_bytes = 0;
}

static int flush(void *context)
{
	struct rotation *rotation = context;

	if (rotation->file)
		write_pending(rotation);
	if (rotation->file && file_is_full(rotation))
		start_file(rotation);
	if (!rotation->file && monotonic_ns() >= rotation->retry_ns)
		recover(rotation);
	if (rotation->listener_is_behind)
		offer_file(rotation);
	return 0;
}

static void write_event(struct rotation *rotation, struct trace_event event)
{
	size_t text_size = 0;

	if (!rotation->file) {
		rotation->unwritten_events++;
		return;
	}
	trace_event_text(&event, &text_size);
	definitions_write(&rotation->definitions, event);
	rotation->definitions.given_bytes += MOST_EVENT_BYTES + text_size;
	rotation->pending_events++;
	rotation->file->exits += event.type == TRACE_EXIT;
}

// The event's time is by the recording's clock.
static void take(struct rotation *rotation, struct trace_event event)
{
	const struct digest_site *site = digest_take(&rotation->digest, &event);
	struct trace_history history;

	rotation->latest_ns = MAX(rotation->latest_ns, rotation->digest.now_ns);
	rotation->latest_ns = MAX(rotation->latest_ns, event.time_ns);
	if (site)
		write_event(rotation,
			    digest_history_event(site, site->held, event.time_ns, &history));
	if (site && event.type == TRACE_REALLOC)
		event.type = TRACE_ALLOC;
	if (!site || event.type != TRACE_FREE)
		write_event(rotation, event);
	if (digest_weight(&rotation->digest) > rotation->shrink_at)
		shrink(rotation, history_budget(rotation), true);
	if (rotation->definitions.given_bytes > detail_bytes(rotation))
		flush(rotation);
}

static void take_event(void *context, const struct trace_event *given)
{
	struct rotation *rotation = context;
	struct rotation_counts *counts = rotation->listener.counts;
	struct trace_event event = *given;
	char shortened[MOST_ARGV_BYTES];

	if ((event.type == TRACE_EXEC || event.type == TRACE_TITLE) &&
	    event.argv.size > sizeof(shortened)) {
		event.argv.bytes = memcpy(shortened, event.argv.bytes, sizeof(shortened));
		event.argv.size = sizeof(shortened);
		shortened[sizeof(shortened) - 1] = '\0';
	}
	if (event.type == TRACE_LOST)
		__atomic_fetch_add(&counts->lost_events, event.lost, __ATOMIC_RELAXED);
	if (event.type == TRACE_PRESSURE && event.pressure->state == TRACE_PRESSURE_KILLED)
		__atomic_fetch_add(&counts->kills, 1, __ATOMIC_RELAXED);
	event.time_ns += rotation->clock_offset_ns;
	take(rotation, event);
}

static uint32_t define_string(void *context, const char *text)
{
	return string_table_id(&((struct rotation *)context)->definitions.strings, text);
}

// The recording can be told to forget a location, unless it is in generated code.
static uint32_t define_location(void *context, const struct trace_location *location)
{
	return definitions_location(&((struct rotation *)context)->definitions, location,
				    location->kind == TRACE_FRAME_JIT);
}

static void name_late(void *context, uint32_t location, const char *name)
{
	definitions_release(&((struct rotation *)context)->definitions, location, name);
}

static uint32_t define_stack(void *context, uint32_t caller, uint32_t location)
{
	return definitions_stack(&((struct rotation *)context)->definitions, caller, location);
}

static int finish(void *context, enum trace_ending ending, uint64_t end_ns)
{
	struct rotation *rotation = context;

	if (rotation->file)
		write_pending(rotation);
	if (!rotation->file)
		recover(rotation);
	if (!rotation->file)
		return rotation->error;
	trace_writer_finish(TAKE_PTR(rotation->file->writer), ending,
			    end_ns + rotation->clock_offset_ns);
	return shelf_append(rotation->shelf, &rotation->file->bytes);
}

static bool has_location(const void *definitions, uint32_t id)
{
	return definitions_has_location(definitions, id);
}

// Between the sources' rounds, when none of them is in the middle of a stack.
static void sweep_if_due(struct rotation *rotation)
{
	struct definitions *definitions = &rotation->definitions;

	if (definitions->made < rotation->sweep_at || !recording_forget_stacks(rotation->recording))
		return;
	shrink(rotation, history_budget(rotation), true);
	digest_mark_stacks(&rotation->digest, definitions);
	definitions_sweep(definitions);
	recording_forget_locations(rotation->recording, has_location, definitions);
	rotation->sweep_at = definitions->stack_by_step.count / 2 + SWEEP_AFTER_DEFINITIONS;
}

static void tend(void *context)
{
	struct rotation *rotation = context;
	uint64_t now_ns = monotonic_ns() + rotation->clock_offset_ns;

	if (now_ns > rotation->latest_ns + CLOCK_INTERVAL_NS)
		take(rotation, (struct trace_event){TRACE_SUMMARY, .time_ns = now_ns,
						    .size = TRACE_SUMMARY_CLOCK});
	sweep_if_due(rotation);
}

static void start_digest(struct rotation *rotation)
{
	static const struct trace_frame frame = {.function = TRACE_OTHER_STACKS};
	uint32_t location = definitions_location(
		&rotation->definitions, &(struct trace_location){"[memtrack]", 0, &frame, 1}, true);

	digest_free(&rotation->digest);
	rotation->digest = (struct digest){
		rotation->info.start_ns, rotation->info.start_ns,
		(uint32_t)rotation->info.sample_bytes,
		definitions_stack(&rotation->definitions, TRACE_STACK_ROOT, location)};
	rotation->latest_ns = rotation->info.start_ns;
}

// Returns whether the file has a whole summary.
static bool read_back(struct rotation *rotation, struct trace_reader *reader)
{
	const struct trace_names *names = trace_reader_names(reader);
	CLEANUP(map_free) struct map known = {0};
	struct trace_event event;
	bool has_summary = false;

	rotation->info.start_ns = trace_reader_info(reader)->start_ns;
	rotation->info.start_unix_ns = trace_reader_info(reader)->start_unix_ns;
	start_digest(rotation);
	while (trace_reader_next(reader, &event)) {
		event.fn = define_string(rotation, trace_string(names, event.fn));
		event.stack =
			definitions_import(&rotation->definitions, names, event.stack, &known);
		digest_take(&rotation->digest, &event);
		has_summary |= event.type == TRACE_SUMMARY && event.size == TRACE_SUMMARY_ENDS;
		if (has_summary && digest_weight(&rotation->digest) > rotation->shrink_at)
			shrink(rotation, history_budget(rotation), true);
	}
	rotation->latest_ns = MAX(trace_reader_outcome(reader)->end_ns, rotation->digest.now_ns);
	return has_summary;
}

// Carries on from the newest file that can be read. The machine may have been restarted since, so
// the calendar says how long ago that was. Returns whether the last recorder died.
static bool resume(struct rotation *rotation)
{
	const struct trace_info fresh = rotation->info;
	const struct shelf *shelf = rotation->shelf;

	for (size_t i = shelf->files.count; i--;) {
		struct trace_reader *reader = shelf_read(shelf, shelf->files.items[i].number);
		bool is_whole = reader && read_back(rotation, reader);
		bool died = is_whole && trace_reader_outcome(reader)->is_cut_short;

		trace_reader_free(reader);
		if (!is_whole)
			continue;

		const struct trace_info *info = &rotation->info;
		uint64_t age_ns = excess_over(fresh.start_unix_ns, info->start_unix_ns);

		rotation->clock_offset_ns =
			MAX(info->start_ns + age_ns, rotation->latest_ns) - fresh.start_ns;
		rotation->is_continuous = i + 1 == shelf->files.count;
		return died;
	}
	rotation->info = fresh;
	start_digest(rotation);
	return false;
}

// Nobody has seen their frees since. One that still runs is attached to as a new process.
static void end_earlier_processes(struct rotation *rotation, bool recorder_died)
{
	event_list endings = {0};
	uint64_t end_ns = rotation->latest_ns;

	map_for_each (slot, &rotation->digest.running) {
		const struct digest_process *process = slot->pointer;

		vec_for_each (note, &process->notes)
			if (recorder_died && note->type == TRACE_PRESSURE &&
			    note->pressure->state == TRACE_PRESSURE_HIGH &&
			    proc_process_has_ended((pid_t)process->pid))
				vec_push(&endings, *note);
		vec_push(&endings, {TRACE_EXIT, process->pid, process->pid, .status = -1});
	}
	vec_for_each (event, &endings) {
		struct trace_pressure pressure;

		if (event->type == TRACE_PRESSURE) {
			pressure = *TAKE(event->pressure, &pressure);
			pressure.state = TRACE_PRESSURE_PROBABLY_KILLED;
		}
		event->time_ns = end_ns;
		take(rotation, *event);
	}
	vec_free(&endings);
}

static struct trace_writer *begin(void *context, struct recording *recording,
				  const struct trace_info *info)
{
	struct rotation *rotation = context;

	rotation->recording = recording;
	rotation->info = *info;

	bool recorder_died = resume(rotation);

	start_file(rotation);
	if (!rotation->file)
		recover(rotation);
	end_earlier_processes(rotation, recorder_died);
	return trace_writer_new_relayed(&rotation->relay);
}

struct rotation *rotation_new(struct shelf *shelf, struct rotation_listener listener)
{
	struct rotation *rotation = xmalloc(sizeof(*rotation));

	*rotation = (struct rotation){
		.store = {rotation, begin, tend},
		.relay = {rotation, define_string, define_location, name_late, define_stack,
			  take_event, flush, finish},
		.shelf = shelf,
		.listener = listener,
		.shrink_at = MOST_PERIODS,
		.sweep_at = SWEEP_AFTER_DEFINITIONS,
	};
	rotation->listener.counts = listener.counts ?: &rotation->own_counts;
	definitions_init(&rotation->definitions);
	return rotation;
}

const struct trace_store *rotation_store(struct rotation *rotation)
{
	return &rotation->store;
}

void rotation_free(struct rotation *rotation)
{
	free_file(rotation->file);
	digest_free(&rotation->digest);
	definitions_free(&rotation->definitions);
	free(rotation);
}
