// The figures at the top of a report. Text, Markdown and HTML take their wording from here.
#pragma once

#include "profile/profile.h"

struct summary_row {
	const char *label;
	char *value, *note; // neither holds users' text
	const char *metric; // the name of the one that it totals, or NULL
	bool is_detail;     // a short report leaves it out
};

typedef VEC(struct summary_row) summary;

summary summary_of(const struct profile *profile);
void summary_free(summary *rows);
// Whether a leak check that found nothing is sure that nothing was lost.
bool summary_rules_out_leaks(const struct profile *profile);
// A metric in prose. It does not say "at exit" while a process still runs.
const char *summary_metric_title(const struct profile *profile, enum metric metric);
// The filter as it would be typed, or an empty string. The caller frees it.
char *summary_filter(const struct filter *filter);
// The process's latest title, or else its command line. The caller frees it.
char *summary_command(const struct process *process);
// "0", "SIGKILL", or "running" for a process that outlived the recording.
const char *summary_status(const struct process *process, char text[static 16]);
