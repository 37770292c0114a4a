// Compares what a tracker saw with what a fixture did. Every function here that returns a string
// returns what is wrong, or NULL.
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
