// --holders: decides when a process is worth a scan, takes the snapshot, has another thread make
// the tree while the process runs on, and writes that to the trace.
#pragma once

#include "record/heap_turns.h"
#include "record/heapscan/thread_roots.h"
#include "record/recording.h"

// What is kept for each program that a process runs. Sizes are the block table's.
struct scan_history {
	uint64_t highest, last; // of the scans so far
	uint64_t bytes_read;    // by the last
	uint64_t start_ns, tried_ns, pause_ns;
	uint64_t polled, changed_ns; // the size at the last poll, and since when it has been that
	enum heap_turn turn;         // at which the last scan was due
};

struct holder_scans;

struct holder_scans *holder_scans_open(struct recording *recording);
// Finishes and writes all scans.
void holder_scans_close(struct holder_scans *scans);
// Writes those that are finished.
void holder_scans_tend(struct holder_scans *scans);

// With TURN_NONE, the recorder asks by itself.
bool holder_scan_is_due(const struct holder_scans *scans, struct scan_history *history,
			const struct heap *heap, enum heap_turn turn);
// Does, before the process is stopped, the slow work that needs no stop.
void holder_scans_prepare(struct holder_scans *scans, const struct space *space);

struct holder_scan_request {
	pid_t pid;
	enum trace_scan_occasion occasion;
	uint64_t stopped_ns;
	struct scan_history *history;
	enum heap_turn turn;
};

// Takes the survey's blocks. Returns NULL, or why the scan failed.
const char *holder_scans_take(struct holder_scans *scans, struct holder_scan_request request,
			      struct survey *survey, const struct stopped_threads *threads);
// Marks a process that cannot be scanned.
void holder_scans_refuse(struct holder_scans *scans, pid_t pid, const char *reason);
