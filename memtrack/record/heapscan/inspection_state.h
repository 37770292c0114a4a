// What inspection.c shares with inspection_holders.c.
#pragma once

#include "record/heapscan/holder_scans.h"
#include "record/heapscan/inspection.h"
#include "record/processes.h"

enum {
	MAX_WARNINGS = 5,
	MOST_STOPS = 8,
	PAUSE_BETWEEN_STOPS_US = 1000,
};

struct inspected_process {
	struct heap *heap;
	bool is_finished, has_changed, has_allocated;
	bool is_in_exec; // so its memory may already be another program's
	uint64_t highest_read_rss, read_rss, read_ns;
	struct scan_history history; // with --holders
};

struct inspection {
	struct recording *recording;
	struct survey_cache cache;
	uint32_t last_pid; // of the last event, and its process
	struct inspected_process *last_process;
	uint64_t next_poll_ns, next_reading_ns;
	unsigned int warnings;
	struct holder_scans *holders;       // or NULL
	struct holder_scan_request request; // for which a process is being stopped
	bool must_try_again, is_last_try;
	uint64_t next_holders_poll_ns;
};

static inline struct inspected_process *inspected_process_of(const struct inspection *inspection,
							     pid_t pid)
{
	return inspection ? process_part(inspection->recording, pid, PART_INSPECTION) : NULL;
}

// inspection.c
// As survey_take().
bool inspection_survey(struct inspection *inspection, struct survey *survey,
		       const struct inspected_process *process, pid_t pid, pid_t tid);
// Scans a stopped process for leaks or, with a request, for holders. Returns NULL, or why it
// cannot.
const char *inspection_scan(struct inspection *inspection, struct inspected_process *process,
			    pid_t pid, const struct stopped_threads *threads,
			    const struct holder_scan_request *request);
// For a result of stop_all_threads(); NULL for 0.
const char *inspection_stop_problem(int error);

// inspection_holders.c. Without --holders, these do nothing.
void holders_prepare(struct inspection *inspection, pid_t pid);
void holders_poll(struct inspection *inspection, uint64_t now_ns);
void holders_take_last_scan(struct inspection *inspection, struct inspected_process *process,
			    pid_t pid, const struct stopped_threads *threads);
// `problem` may be NULL.
void holders_report_problem(struct inspection *inspection, pid_t pid, const char *problem);
