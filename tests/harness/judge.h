// Compares what a tracker saw with what a fixture did. Every function here that returns a string
// returns what is wrong, or NULL.
//
// BEGIN and END allocate blocks of two reserved sizes, the markers, by which a track is found among
// the events. The program also tells its ids, the times around its markers, its blocks' addresses,
// its source's path, and at END its mappings, its arguments and whether it has had a child. The
// tracker must agree with each. A fixture that includes <linux/seccomp.h> tells less, since it
// makes no system call but write at END.
//
// These rules hold for all events, inside a track or not:
//
// - A freed block must have been live, except in a fixture with regions. A new block must not have
//   the address of a live one, unless that was inherited by fork. While a process has one thread,
//   it must not overlap one either.
// - Its time lies within the run, and is not before that of the thread's last call.
// - Its `fn` is a function that can cause such an event.
// - Every process but the first has one fork event, and none has a call after its exit.
// - The live blocks without an EXPECT add up to at most 16 MiB over all processes, with what they
//   leave at an exit or an exec. Those that are live at END lie in the program's mappings.
// - A process's mappings without an EXPECT add up to at most what it had mapped at its fullest END,
//   plus 128 MiB and a thread's stack for each run of a track.
// - A frame's module, if it is a path, leads to a file: for the fixture's own, the one built.
// - A call with a stack that some EXPECT describes is not outside a track.
// - After the last expected frame come only the runtime's, each in a real module, down to the
//   thread's entry. musl has no unwind tables, so there the frames below main are not judged.
//
// Memory that several processes share through CLONE_VM counts towards the RSS of the one that made
// it, for as long as that lives.
#pragma once

#include "harness/fixture.h"
#include "harness/journal.h"
#include "harness/tolerance.h"

// How far a tracker's clock may be from CLOCK_MONOTONIC. It may count cycles between readings of
// it.
#define CLOCK_SLACK_NS 300000
// The blocks that a fixture and its runtime hold without an EXPECT never add up to more.
#define MOST_UNEXPECTED_BYTES (16 << 20)

// One run of a fixture under a tracker.
struct trial {
	const struct fixture *fixture;
	const struct journal *journal;
	const char *folder;    // that holds the fixture's program
	struct time_span span; // in which the program ran
	const char *offers;    // the tracker's features
	struct precision precision;
	enum scale scale;
	struct stack_rules rules;
	bool attached; // blocks from before the recording may be freed
	bool regions;  // so may those from outside a region, where nothing may be allocated
	uint64_t rss_tolerance;
	bool from_report; // memtrack's report counts leaked bytes by stack, but not leaked blocks
};

// Whether the program itself did all that the fixture declares.
const char *judge_journal(const struct trial *trial);
// Whether the tracker's totals by stack are judged, rather than its events one by one.
bool judged_by_site(const struct trial *trial);

// All the judges that a trial needs. It has either `sites`, or `sequence` and `soundness`.
struct judge {
	struct sequence *sequence;
	struct soundness *soundness;
	struct sites *sites;
	struct residency *residency;
	struct modules *modules;
};

struct judge judge_new(const struct trial *trial);
const char *judge_take(const struct judge *judge, const struct event *event);
const char *judge_finish(const struct judge *judge);
// Does the same for JSON Lines, and stops at the first fault.
const char *judge_stream(const struct trial *trial, FILE *stream);

// Judges the sites in the output of `memtrack report --json`.
const char *judge_report(const struct trial *trial, const char *report);
// Judges its holders instead.
const char *judge_holders(const struct trial *trial, const char *report);

const char *mismatch(const char *what, const char *expected, const char *actual);

// Each of these judges takes every event in turn, then gives its last word.
struct sequence *sequence_new(const struct trial *trial);
const char *sequence_take(struct sequence *sequence, const struct event *event);
const char *sequence_finish(struct sequence *sequence);

// The rules that hold for every event by itself, and for the order of a process's events.
struct soundness *soundness_new(const struct trial *trial);
const char *soundness_take(struct soundness *soundness, const struct event *event);
const char *soundness_finish(const struct soundness *soundness);

struct sites *sites_new(const struct trial *trial);
const char *sites_take(struct sites *sites, const struct event *event);
const char *sites_finish(const struct sites *sites);
// Whether a tracker with these features would fail the fixture by reporting nothing. It would not
// if it sees only leaks and there are none, or if it samples and the fixture allocates too little.
bool sites_can_fail(const struct trial *trial);

struct modules *modules_new(const struct trial *trial);
const char *modules_take(struct modules *modules, const struct event *event);

struct residency *residency_new(const struct trial *trial);
void residency_take(struct residency *residency, const struct event *event);
const char *residency_finish(const struct residency *residency);
