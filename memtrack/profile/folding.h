// Folds uninteresting frames into their callers and shortens names, in one place for all views. The
// result is a second trace_names with the same ids as the recorded one, so code that reads stacks
// works on either.
#pragma once

#include <regex.h>

#include "trace/event.h"
#include "trace/names.h"

struct hide_pattern {
	const char *text;
	regex_t compiled;
	bool was_tried, has_matched; // on any frame that has been folded by these rules
};

struct fold_rules {
	bool folds_runtime; // standard libraries and start-up code; it also shortens names
	VEC(struct hide_pattern) hidden;
};

// Adds an extended regular expression for functions, files and modules, which must outlast the
// rules. Logs what is wrong with a faulty one.
bool fold_rules_hide(struct fold_rules *rules, const char *pattern);
// Warns of each pattern that has matched no frame.
void fold_rules_warn_of_unused(const struct fold_rules *rules);
void fold_rules_free(struct fold_rules *rules);

struct folding;

// With `has_python`, the stacks hold Python's own frames, and the interpreter's are folded too.
struct folding *folding_new(const struct fold_rules *rules, const struct trace_names *recorded,
			    uint32_t trace_flags);
// Catches up with new definitions. It always returns the same names, which last until it is freed.
// A stack of which no frame would be left is kept whole.
const struct trace_names *folding_update(struct folding *folding);
void folding_free(struct folding *folding);
