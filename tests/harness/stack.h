// Expected stacks: "leaf < ... < caller@label < main". docs/internals/fixtures.md gives the syntax.
#pragma once

#include "harness/event.h"
#include "harness/source.h"

enum pattern_kind {
	PATTERN_OWN,     // a function of the fixture, at a known line
	PATTERN_GLOB,    // any one frame whose name matches
	PATTERN_UNNAMED, // one frame with a module and no name
	PATTERN_GAP,     // any number of frames from outside the fixture
};

struct frame_pattern {
	enum pattern_kind kind;
	const char *function;
	const char *module; // NULL for any
	int line;
	bool inlined;
};

struct stack_pattern {
	VEC(struct frame_pattern) frames; // none: the stack is not judged
	bool cut;
};

// What may be asked of the stacks in one test.
struct stack_rules {
	const char *file;                  // the fixture's file name
	const struct words *own_functions; // tells its frames apart when there are no lines
	bool lines;                        // frames have files and lines
	bool entry;                        // stacks go on below main, to the thread's entry
};

// Parses the words after "at", for the expectation at that line.
bool stack_pattern_parse(struct stack_pattern *pattern, const struct source *source, int line,
			 const char *const *words);
const char *stack_pattern_describe(const struct stack_pattern *pattern, bool lines);
// Returns what is wrong with the event's stack, or NULL.
const char *stack_mismatch(const struct stack_pattern *pattern, const struct event *event,
			   const struct stack_rules *rules);
// Whether an expectation names the frame's function as one of the fixture's.
bool frame_has_own_name(const struct frame *frame, const struct stack_rules *rules);
bool frame_is_own(const struct frame *frame, const struct stack_rules *rules);
