// Keeps libbpf's warnings, the verifier's log among them, until it is known whether they matter.
#pragma once

// Starts keeping them, and forgets those so far.
void library_log_start(void);
void library_log_print_end(void);
// Prints the last lines of a log to stderr.
void print_log_end(const char *log);
