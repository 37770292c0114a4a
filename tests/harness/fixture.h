// A fixture: one source file with its requirements and expectations in comments.
#pragma once

#include "harness/stack.h"

// The sizes of the blocks that BEGIN and END allocate; see fixtures/fixture.h.
#define BEGIN_MARKER_SIZE 77003
#define END_MARKER_SIZE 77005

#define MAX_LOOP_DEPTH 4
#define MAX_BLOCK_NAMES 255

enum scale {
	SCALE_FULL,
	SCALE_SMALL,
	SCALE_COUNT
};

enum step_kind {
	STEP_EVENT,
	STEP_RUNTIME, // the runtime may allocate and free here
	STEP_LOOP,
	STEP_LOOP_END,
};

struct step {
	enum step_kind kind;
	enum event_type type;
	int line;
	const char *summary;    // as written, up to the stack
	const char *functions;  // "a|b"; NULL for any
	unsigned made, removed; // block names, numbered from 1; 0 for none
	bool removes_any;       // any block of that name, rather than this thread's oldest
	bool any_size;
	bool aligned;                   // the line asks for an alignment
	int kept_line;                  // on which keep() is given the new block, or 0
	uint64_t first_size, last_size; // successive matches cycle through these
	bool distinct_stacks, one_stack;
	struct stack_pattern stack;
	uint64_t repeats[SCALE_COUNT];
};

// What one thread does between BEGIN(name) and END().
struct track {
	const char *name;
	uint64_t runs[SCALE_COUNT];
	const char *parent;  // the track whose process forked this one's
	const char *program; // what its process has executed
	int exit_status;     // of its process; -1 when not judged
	bool open;           // has no END(), and lasts as long as its thread
	bool executes;       // so its blocks are not leaks
	bool shares_memory;
	VEC(struct step) steps;
};

// A line with CHECKPOINT(), where the program reads its own resident memory.
struct checkpoint {
	int line;
	bool rmap; // judge the exact change since the checkpoint before
	int64_t change[MEMBER_COUNT];
};

enum language {
	LANGUAGE_C,
	LANGUAGE_CPP,
	LANGUAGE_RUST
};

// What a leak check must say of the blocks of one name that are live at the end.
enum loss {
	LOSS_NONE,
	LOSS_DIRECT,
	LOSS_INDIRECT,
	LOSS_EITHER, // trackers differ over which member of a cycle is the direct loss
};

struct fixture {
	const char *name; // "c/realloc"
	const char *suite;
	enum language language;
	struct source source;
	// One item for each line with that directive.
	struct words
		requires,
	allocators, builds, flags, record, plugins, helpers, objcopy;
	struct words xfail, may_decline, harness, quick;
	int exit_status;
	uint64_t sample_bytes;                 // the interval that it asks for, or 0
	enum loss losses[MAX_BLOCK_NAMES + 1]; // by block name
	VEC(struct track *) tracks;
	VEC(struct checkpoint) checkpoints;
	struct words block_names, own_functions;
};

// These report what is wrong and return NULL.
struct fixture *fixture_load(const char *path);
struct fixture *fixture_parse(const char *path, const char *contents);

struct track *fixture_track(const struct fixture *fixture, const char *name);
// Whether the fixture's program, or one of its plugins or helpers, may be in a file of this name.
bool fixture_has_file(const struct fixture *fixture, const char *name);
// All the words of a directive, over all its lines.
struct words *directive_words(const struct words *lines);
bool directive_lists(const struct words *lines, const char *word);

// Walks a track's steps in the order that they happen.
struct walk {
	size_t next, depth;
	struct {
		size_t start;
		uint64_t left;
	} loops[MAX_LOOP_DEPTH];
};

// Returns the next event or runtime step, or NULL at the end.
const struct step *walk_next(struct walk *walk, const struct track *track, enum scale scale);
uint64_t step_size(const struct step *step, uint64_t earlier_matches);
const char *step_describe(const struct step *step, const struct fixture *fixture);

bool step_parse(struct fixture *fixture, struct track *track, int line, const char *statement);
bool loss_parse(struct fixture *fixture, int line, const char *value);
bool track_parse(struct fixture *fixture, struct track *track, int line, const char *attributes);
bool track_check(const struct fixture *fixture, struct track *track);
