// Starts the library in a running process. All that stops a thread is done by a helper process,
// which gives the thread back whatever happens to memtrack; see process/helper.h.
#pragma once

#include "binary/symbols/elf_file.h"
#include "process/helper.h"

// What the helper asks memtrack while it has the thread. A negative errno ends the borrowing.
enum borrower_question {
	BORROWER_MAY_START,
	BORROWER_SAYS_HELLO,   // on the process's descriptor whose number is the question's value
	BORROWER_NEXT_REQUEST, // the answer is INJECTED_MAP_BLOCKS or INJECTED_BEGIN
};

struct borrowing {
	pid_t pid;
	const struct elf_file *library;
	bool is_forced; // see INJECTED_FORCED
	int (*answer)(void *context, const struct helper *helper, struct helper_question question);
	void *context;
	struct block_queue *queue; // which an answer to BORROWER_NEXT_REQUEST may fill; or NULL
};

struct borrowing_outcome {
	int error; // of filters_check(), stop_any_thread(), the library or `answer`
	bool is_from_filters, has_dispatch;
	const char *forbidden; // see filters_check()
	pid_t tid;             // the thread that was chosen, if positive
	uint64_t pause_ns;
};

struct borrowing_outcome borrower_start_library(const struct borrowing *borrowing);
// For a process that the calling thread traces, and holds at its exec event. It has no call that
// could be cut short, so this needs no helper, and `answer` gets NULL for one. The process stays
// stopped. Returns 0 or a negative errno.
int borrower_start_library_at_exec(const struct borrowing *borrowing);
