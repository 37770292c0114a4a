#include "profile/folding.h"

#include <ctype.h>

#include "profile/short_name.h"
#include "trace/runtime_frames.h"
#include "util/log.h"

struct folding {
	const struct fold_rules *rules;
	const struct trace_names *recorded;
	bool has_python, has_regions;
	size_t late_names;        // that the recorded names had when they were last folded
	struct trace_names names; // its strings are borrowed
	VEC(char *) short_names;
	VEC(bool) location_is_hidden;
	VEC(bool) stack_is_hidden; // every frame of it is
};

bool fold_rules_hide(struct fold_rules *rules, const char *pattern)
{
	char problem[128];
	regex_t compiled;
	int error = regcomp(&compiled, pattern, REG_EXTENDED);

	if (!error) {
		vec_push(&rules->hidden, (struct hide_pattern){pattern, compiled});
		return true;
	}
	regerror(error, &compiled, problem, sizeof(problem));
	log_error("--hide '%s' is not a regular expression: %s; write one like 'xmalloc|^pool_', "
		  "with \\ before any bracket that is part of a name",
		  pattern, problem);
	return false;
}

void fold_rules_warn_of_unused(const struct fold_rules *rules)
{
	vec_for_each (pattern, &rules->hidden)
		if (pattern->was_tried && !pattern->has_matched)
			log_warning(
				"--hide '%s' matches no function, file or module; in a path it "
				"must match whole names, as in 'util' or 'util.*' for util_io.c",
				pattern->text);
}

void fold_rules_free(struct fold_rules *rules)
{
	vec_for_each (pattern, &rules->hidden)
		regfree(&pattern->compiled);
	vec_free(&rules->hidden);
}

struct folding *folding_new(const struct fold_rules *rules, const struct trace_names *recorded,
			    uint32_t trace_flags)
{
	struct folding *folding = xcalloc(1, sizeof(*folding));

	*folding = (struct folding){.rules = rules,
				    .recorded = recorded,
				    .has_python = trace_flags & TRACE_HAS_PYTHON,
				    .has_regions = trace_flags & TRACE_HAS_REGIONS};
	vec_push(&folding->names.locations, NULL);
	vec_push(&folding->location_is_hidden, true);
	return folding;
}

static bool starts_a_name(const char *path, const char *start)
{
	if (start - path >= 3 && !strncmp(start - 3, "lib", 3))
		start -= 3;
	return start == path || start[-1] == '/' || *start == '/' || *start == '.';
}

// A version or an extension may follow.
static bool ends_a_name(const char *end)
{
	return !*end || strchr("/.", *end) || end[-1] == '/' ||
	       isdigit((unsigned char)end[*end == '-']);
}

// A pattern for the function `pool_get` must not hide all of a program that is called `spooler`.
static bool matches_names_in(const regex_t *pattern, const char *path)
{
	regmatch_t match;

	for (const char *rest = path;
	     *rest && !regexec(pattern, rest, 1, &match, rest == path ? 0 : REG_NOTBOL);
	     rest += match.rm_so + (rest[match.rm_so] != '\0'))
		if (match.rm_eo > match.rm_so && starts_a_name(path, rest + match.rm_so) &&
		    ends_a_name(rest + match.rm_eo))
			return true;
	return false;
}

static bool matches_path(const regex_t *pattern, const char *path)
{
	return path &&
	       (matches_names_in(pattern, path) || matches_names_in(pattern, basename(path)));
}

static bool is_hidden(const struct folding *folding, const struct trace_location *location,
		      const struct trace_frame *frame)
{
	bool hidden = folding->rules->folds_runtime &&
		      (frame_is_runtime(location, frame) ||
		       (folding->has_regions && frame_is_test_runner(frame)) ||
		       (folding->has_python && frame_is_python_interpreter(location, frame)));

	vec_for_each (pattern, &folding->rules->hidden) {
		const regex_t *compiled = &pattern->compiled;

		pattern->was_tried = true;
		if (!regexec(compiled, frame->function ?: trace_module_name(location), 0, NULL,
			     0) ||
		    matches_path(compiled, frame->file) || matches_path(compiled, location->module))
			hidden = pattern->has_matched = true;
	}
	return hidden;
}

// A stack with none but the interpreter's frames, as in its start-up, is shown as this one frame.
static const struct trace_frame python_itself = {"[Python itself]"};

static void fold_location(struct folding *folding, const struct trace_location *recorded)
{
	size_t frames_size = recorded->frame_count * sizeof(struct trace_frame);
	struct trace_location *location = xmalloc(sizeof(*location) + frames_size);
	struct trace_frame *frames = (struct trace_frame *)(location + 1);
	uint32_t count = 0;

	*location = *recorded;
	location->frames = memcpy(frames, recorded->frames, frames_size);
	for (uint32_t i = 0; i < recorded->frame_count; i++)
		if (!is_hidden(folding, recorded, &recorded->frames[i]))
			frames[count++] = recorded->frames[i];
	if (count) {
		location->frame_count = count;
		frames[count - 1].inlined = false;
	} else if (folding->has_python && folding->rules->folds_runtime &&
		   frame_is_python_interpreter(recorded, recorded->frames)) {
		*location =
			(struct trace_location){recorded->module, 0, frames, 1, TRACE_FRAME_NATIVE};
		frames[0] = python_itself;
	}
	for (uint32_t i = 0; i < location->frame_count && folding->rules->folds_runtime; i++) {
		char *name = frames[i].function ? short_name(frames[i].function) : NULL;

		if (name) {
			frames[i].function = name;
			vec_push(&folding->short_names, name);
		}
	}
	vec_push(&folding->names.locations, location);
	vec_push(&folding->location_is_hidden, !count);
}

static void fold_stack(struct folding *folding, struct trace_stack node)
{
	bool callers_are_hidden = !node.depth || folding->stack_is_hidden.items[node.caller];
	bool own_is_hidden =
		folding->location_is_hidden.items[node.location] ||
		(folding->rules->folds_runtime && callers_are_hidden && !node.truncated &&
		 location_is_unnamed_libc(trace_location(folding->recorded, node.location)));

	if (own_is_hidden && !callers_are_hidden) {
		node = trace_stack(&folding->names, node.caller);
	} else if (own_is_hidden && node.depth &&
		   trace_location(&folding->names, node.location)->frames[0].function ==
			   python_itself.function) {
		node.caller = node.truncated ? TRACE_STACK_CUT : TRACE_STACK_ROOT;
		node.depth = 1;
	} else if (!own_is_hidden) {
		if (callers_are_hidden)
			node.caller = node.truncated ? TRACE_STACK_CUT : TRACE_STACK_ROOT;
		node.depth = trace_stack(&folding->names, node.caller).depth + 1;
	}
	vec_push(&folding->names.stacks, node);
	vec_push(&folding->stack_is_hidden, own_is_hidden && callers_are_hidden);
}

// Generated code may be named long after it was recorded, when a trace is piped or still growing.
static void take_late_names(struct folding *folding)
{
	folding->late_names = folding->recorded->late_names;
	for (uint32_t id = 1; id < folding->names.locations.count; id++) {
		struct trace_location *location = folding->names.locations.items[id];
		struct trace_frame *frame = (struct trace_frame *)(location + 1);

		if (location->kind == TRACE_FRAME_JIT && !frame->function)
			frame->function = trace_location(folding->recorded, id)->frames[0].function;
	}
}

const struct trace_names *folding_update(struct folding *folding)
{
	const struct trace_names *recorded = folding->recorded;
	struct trace_names *names = &folding->names;

	names->strings = recorded->strings;
	if (folding->late_names != recorded->late_names)
		take_late_names(folding);
	while (names->locations.count < recorded->locations.count)
		fold_location(folding, trace_location(recorded, (uint32_t)names->locations.count));
	while (names->stacks.count < recorded->stacks.count)
		fold_stack(folding, trace_stack(recorded, (uint32_t)names->stacks.count));
	return names;
}

void folding_free(struct folding *folding)
{
	if (!folding)
		return;
	memset(&folding->names.strings, 0, sizeof(folding->names.strings));
	trace_names_free(&folding->names);
	vec_for_each (name, &folding->short_names)
		free(*name);
	vec_free(&folding->short_names);
	vec_free(&folding->location_is_hidden);
	vec_free(&folding->stack_is_hidden);
	free(folding);
}
