#include "harness/stack.h"

#define MAX_REPEATS 100000

static const struct frame_pattern *last_frame(const struct stack_pattern *pattern)
{
	return pattern->frames.count ? &pattern->frames.items[pattern->frames.count - 1] : NULL;
}

// The innermost frame of the fixture is at the line described. Each caller is at the one line of
// its body that calls the frame before it, unless a label says otherwise.
static int line_of(const struct stack_pattern *pattern, const struct source *source, int line,
		   const char *function)
{
	vec_for_each (frame, &pattern->frames)
		if (frame->kind == PATTERN_OWN)
			return source_call_line(source, function, last_frame(pattern)->function);
	return source_described_line(source, line);
}

// A caller's line is found through two names, its own and its callee's. Either may be misspelt.
static bool explain_missing_line(const struct stack_pattern *pattern, const struct source *source,
				 int line, const char *function, const char *label)
{
	const struct frame_pattern *callee = last_frame(pattern);
	const char *unknown = source_mentions(source, function) ? NULL : function;

	if (label)
		return source_error(source, line, "exactly one line must be marked '// LINE: %s'",
				    label);
	if (callee && callee->kind == PATTERN_OWN && !source_mentions(source, callee->function))
		unknown = callee->function;
	if (unknown)
		return source_error(source, line,
				    "this file has no function named %s; check the spelling",
				    unknown);
	return source_error(source, line,
			    "%s does not call %s on exactly one line; mark the line with "
			    "'// LINE: label' and write %s@label",
			    function, callee ? callee->function : "the allocator", function);
}

static bool add_frame(struct stack_pattern *pattern, const struct source *source, int line,
		      const char *word)
{
	struct frame_pattern frame = {.inlined = text_after(word, "inline:") != NULL};
	char *label = text("%s", word + (frame.inlined ? strlen("inline:") : 0));

	if (strchr(label, '!'))
		frame.module = strsep(&label, "!");
	frame.function = strsep(&label, "@");
	if (same(frame.function, "..."))
		frame.kind = PATTERN_GAP;
	else if (same(frame.function, "?"))
		frame.kind = PATTERN_UNNAMED;
	else if (strchr(frame.function, '*'))
		frame.kind = PATTERN_GLOB;
	else if (label)
		frame.line = source_labelled_line(source, label);
	else
		frame.line = line_of(pattern, source, line, frame.function);
	if (frame.kind == PATTERN_OWN && !frame.line)
		return explain_missing_line(pattern, source, line, frame.function, label);
	vec_push(&pattern->frames, frame);
	return true;
}

bool stack_pattern_parse(struct stack_pattern *pattern, const struct source *source, int line,
			 const char *const *words)
{
	while (*words) {
		const char *frame = *words++;
		uint64_t repeats = 1;

		if (same(frame, "cut") && !*words) {
			pattern->cut = true;
			break;
		}
		if (*words && **words == 'x' && text_to_number(*words + 1, &repeats))
			words++;
		if (repeats > MAX_REPEATS)
			return source_error(source, line, "too many frames; use fewer");
		while (repeats--)
			if (!add_frame(pattern, source, line, frame))
				return false;
		if (!*words)
			break;
		if (!same(words[0], "<") || !words[1])
			return source_error(source, line, "write '< CALLER' after %s", frame);
		words++;
	}
	return pattern->frames.count || source_error(source, line, "'at' needs a frame after it");
}

static const char *frame_pattern_describe(const struct frame_pattern *frame, bool lines)
{
	return text("%s%s%s%s%s", frame->inlined ? "inline:" : "", frame->module ?: "",
		    frame->module ? "!" : "", frame->function,
		    lines && frame->line ? text(":%d", frame->line) : "");
}

const char *stack_pattern_describe(const struct stack_pattern *pattern, bool lines)
{
	const struct frame_pattern *frames = pattern->frames.items;
	const char *line = "";

	for (size_t i = 0, next; i < pattern->frames.count; i = next) {
		next = i + 1;
		while (next < pattern->frames.count && frames[next].line == frames[i].line &&
		       same(frames[next].function, frames[i].function))
			next++;
		line = text("%s%s%s%s", line, i ? " < " : "",
			    frame_pattern_describe(&frames[i], lines),
			    next - i > 1 ? text(" x%zu", next - i) : "");
	}
	return pattern->cut ? text("%s < cut", line) : line;
}

// Demanglers differ in whether they add C++ parameters and Rust's hash.
static bool names_function(const char *actual, const char *expected)
{
	const char *rest = text_after(actual, expected);

	return rest && (!*rest || *rest == '(' || text_matches("::h????????????????", rest));
}

bool frame_has_own_name(const struct frame *frame, const struct stack_rules *rules)
{
	vec_for_each (function, rules->own_functions)
		if (names_function(frame->function, *function))
			return true;
	return false;
}

bool frame_is_own(const struct frame *frame, const struct stack_rules *rules)
{
	return rules->lines ? same(path_name(frame->file), rules->file)
			    : frame_has_own_name(frame, rules);
}

// An address in no module is a return probe's trampoline, or the unwinder's mistake.
static bool may_be_skipped(const struct frame *frame, const struct stack_rules *rules)
{
	if (frame_is_own(frame, rules))
		return false;
	return !rules->entry ||
	       (*frame->module && !text_lists("[unknown] [uprobes]", frame->module));
}

static bool frame_matches(const struct frame_pattern *expected, const struct frame *frame,
			  const struct stack_rules *rules)
{
	if (expected->module && (*frame->module || rules->entry) &&
	    !text_after(path_name(frame->module), expected->module))
		return false;
	if (expected->kind == PATTERN_UNNAMED)
		return *frame->module && (!*frame->function || strstr(frame->function, "+0x"));
	if (expected->kind == PATTERN_GLOB)
		return text_matches(expected->function, frame->function);
	if (!names_function(frame->function, expected->function) ||
	    frame->inlined != expected->inlined)
		return false;
	return !rules->lines ||
	       (frame_is_own(frame, rules) && frame->line == (uint64_t)expected->line);
}

struct comparison {
	const struct stack_pattern *pattern;
	const struct event *event;
	const struct stack_rules *rules;
};

// NOLINTNEXTLINE(misc-no-recursion): one level for each "..." in the pattern
static bool matches_from(const struct comparison *c, size_t wanted, size_t found)
{
	const struct frame *frames = c->event->frames;
	size_t count = c->event->frame_count;

	for (; wanted < c->pattern->frames.count; wanted++, found++) {
		const struct frame_pattern *expected = &c->pattern->frames.items[wanted];

		if (expected->kind == PATTERN_GAP) {
			for (; !matches_from(c, wanted + 1, found); found++)
				if (found == count || !may_be_skipped(&frames[found], c->rules))
					return false;
			return true;
		}
		if (found == count || !frame_matches(expected, &frames[found], c->rules))
			return false;
	}
	if (c->pattern->cut)
		return found == count;
	if (c->rules->entry && found == count)
		return false;
	while (found < count)
		if (!may_be_skipped(&frames[found++], c->rules))
			return false;
	return true;
}

const char *stack_mismatch(const struct stack_pattern *pattern, const struct event *event,
			   const struct stack_rules *rules)
{
	if (!pattern->frames.count)
		return NULL;
	if (!matches_from(&(struct comparison){pattern, event, rules}, 0, 0))
		return "wrong stack";
	if (pattern->cut)
		return event->truncated ? NULL : "a cut stack is not marked as cut";
	if (!rules->entry)
		return NULL;
	if (event->truncated)
		return "the stack is marked as cut";
	if (same(last_frame(pattern)->function, "main") &&
	    !same(event->frames[event->frame_count - 1].function, "_start"))
		return "the stack does not end at _start";
	return NULL;
}
