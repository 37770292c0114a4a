// Compares what a tracker saw with what a fixture did. Every function here that returns a string
// returns what is wrong, or NULL.
#pragma once

#include "harness/fixture.h"
#include "harness/journal.h"
#include "harness/tolerance.h"

// One run of a fixture under a tracker.
struct trial {
	const struct fixture *fixture;
	const struct journal *journal;
	const char *offers; // the tracker's features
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
// Reads JSON Lines, and stops at the first fault.
const char *judge_stream(const struct trial *trial, FILE *stream);

// Judges the sites in the output of `memtrack report --json`.
const char *judge_report(const struct trial *trial, const char *report);

const char *mismatch(const char *what, const char *expected, const char *actual);

// The judges behind judge_stream: each takes every event in turn, then gives its last word.
struct sequence *sequence_new(const struct trial *trial);
const char *sequence_take(struct sequence *sequence, const struct event *event);
const char *sequence_finish(struct sequence *sequence);

struct sites *sites_new(const struct trial *trial);
const char *sites_take(struct sites *sites, const struct event *event);
const char *sites_finish(const struct sites *sites);
// Whether a tracker with these features would fail the fixture by reporting nothing. It would not
// if it sees only leaks and there are none, or if it samples and the fixture allocates too little.
bool sites_can_fail(const struct trial *trial);

struct residency *residency_new(const struct trial *trial);
void residency_take(struct residency *residency, const struct event *event);
const char *residency_finish(const struct residency *residency);
