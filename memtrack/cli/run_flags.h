// Flag parsing for the commands that run a program. memtrack's own flags end where the program's
// command line starts.
#pragma once

#include "cli/flags.h"
#include "process/proc.h"

// Returns the program's arguments, which may be none. NULL means that memtrack should end with
// `*status`, after printing its help or a message about a bad flag.
char **run_flags_parse(int argc, char **argv, const struct flag *flags, const char *help,
		       int *status);
// Each word is one id, or several as pgrep and pidof print them. Reports a bad one.
bool run_flags_parse_pids(const word_list *words, tid_list *pids);
