#include "harness/witness.h"

#include <inttypes.h>

#include "util/map.h"

struct witness {
	const struct trial *trial;
	struct map unmatched;    // the pointers that the program kept, by key_of
	const char *good_module; // the last that was found to be the fixture's
};

// Addresses take at most 52 bits, and a fixture notes only its first 512 lines.
static uint64_t key_of(uint64_t line, uint64_t addr)
{
	return line << 52 ^ addr;
}

static bool keeps_block_at(const struct fixture *fixture, uint64_t line)
{
	vec_for_each (track, &fixture->tracks)
		vec_for_each (step, &(*track)->steps)
			if (step->kept_line && (uint64_t)step->kept_line == line)
				return true;
	return false;
}

struct witness *witness_new(const struct trial *trial)
{
	struct witness *witness = NEW(struct witness);

	*witness = (struct witness){.trial = trial};
	vec_for_each (kept, &trial->journal->kept)
		if (kept->addr && keeps_block_at(trial->fixture, kept->line))
			map_slot(&witness->unmatched, key_of(kept->line, kept->addr))->pointer =
				kept;
	return witness;
}

bool witness_knows(const struct witness *witness, struct time_span span)
{
	return span.from_ns && span.from_ns >= witness->trial->span.from_ns &&
	       span.to_ns <= witness->trial->span.to_ns;
}

bool witness_time_passed(const struct witness *witness, const struct journal_run *run)
{
	struct time_span begin = run->markers[MARKER_BEGIN].span,
			 end = run->markers[MARKER_END].span;

	return witness_knows(witness, begin) && witness_knows(witness, end) &&
	       begin.to_ns < end.from_ns;
}

static const char *compare_time(uint64_t time_ns, uint64_t from_ns, uint64_t to_ns)
{
	if (time_ns + CLOCK_SLACK_NS >= from_ns && time_ns <= to_ns + CLOCK_SLACK_NS)
		return NULL;
	return text("wrong time: %" PRIu64 " is not from %" PRIu64 " to %" PRIu64
		    " on CLOCK_MONOTONIC",
		    time_ns, from_ns, to_ns);
}

// In a stripped program, a tracker may give a placeholder or an offset for a name.
static bool is_named(const struct frame *frame)
{
	return *frame->function && *frame->function != '?' && !strstr(frame->function, "0x");
}

const char *witness_marker(const struct witness *witness, const struct journal_run *run, int which,
			   const struct event *event)
{
	const struct journal_marker *marker = &run->markers[which];

	if (marker->addr && event->addr != marker->addr)
		return text("wrong address: the program got %#" PRIx64, marker->addr);
	if (event->frame_count && is_named(event->frames) && !event_is_from_marker(event))
		return "wrong stack";
	if (!same(event->fn, event->type == EVENT_ALLOC ? "malloc" : "free"))
		return "wrong function";
	return witness_knows(witness, marker->span)
		       ? compare_time(event->time_ns, marker->span.from_ns, marker->span.to_ns)
		       : NULL;
}

// A tracker may leave out the start of a path, but may not change it.
static bool is_path_of_source(const char *file, const char *source)
{
	if (*file == '/')
		return same(file, source);
	while (text_after(file, "../") || text_after(file, "./"))
		file = strchr(file, '/') + 1;

	size_t length = strlen(file), whole = strlen(source);

	return length < whole && source[whole - length - 1] == '/' &&
	       same(source + whole - length, file);
}

static const char *compare_own_frame(struct witness *witness, const struct frame *frame)
{
	const struct trial *trial = witness->trial;
	const char *source = trial->journal->source;

	if (trial->rules.lines && source && *source == '/' &&
	    !is_path_of_source(frame->file, source))
		return text("wrong file: %s is not %s", frame->file, source);
	if (!*frame->module)
		return trial->rules.entry ? "a frame has no module" : NULL;
	if (witness->good_module && same(frame->module, witness->good_module))
		return NULL;
	if (!fixture_has_file(trial->fixture, path_name(frame->module)))
		return text("wrong module: %s", frame->module);
	witness->good_module = text("%s", frame->module);
	return NULL;
}

const char *witness_step(struct witness *witness, const struct journal_run *run,
			 const struct step *step, const struct event *event)
{
	struct time_span begin = run->markers[MARKER_BEGIN].span,
			 end = run->markers[MARKER_END].span;
	const struct stack_rules *rules = &witness->trial->rules;
	const char *fault = NULL;

	if (step->kept_line)
		map_remove(&witness->unmatched, key_of(step->kept_line, event->addr));
	for (size_t i = 0; !fault && step->made && i < event->frame_count; i++)
		if (frame_is_own(&event->frames[i], rules) &&
		    frame_has_own_name(&event->frames[i], rules))
			fault = compare_own_frame(witness, &event->frames[i]);
	if (fault || !witness_knows(witness, begin))
		return fault;
	return compare_time(event->time_ns, begin.to_ns,
			    witness_knows(witness, end) ? end.from_ns : witness->trial->span.to_ns);
}

// Trackers escape other characters in their own ways, and event_parse makes '?' of the escapes.
static const char *plain_part(const char *command)
{
	char *plain = text("%s", command), *out = plain;

	for (const char *c = command; *c; c++)
		if (*c == '\t' || (*c >= ' ' && *c <= '~' && *c != '?'))
			*out++ = *c;
	*out = '\0';
	return plain;
}

const char *witness_command(const struct journal_run *run, const char *command)
{
	if (!run->command || !command || same(plain_part(run->command), plain_part(command)))
		return NULL;
	return mismatch(text("track %s: wrong argv in its process's exec", run->track),
			run->command, command);
}

const char *witness_finish(const struct witness *witness)
{
	map_for_each (slot, &witness->unmatched) {
		const struct journal_pointer *kept = slot->pointer;

		return mismatch(text("wrong address at line %" PRIu64, kept->line),
				text("%#" PRIx64 ", as the program got", kept->addr),
				"no event for that line has it");
	}
	return NULL;
}
