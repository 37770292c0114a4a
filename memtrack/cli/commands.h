// Each command takes its own arguments, its name first, and returns the exit status.
#pragma once

enum exit_status {
	EXIT_GATE_FAILED = 1,
	EXIT_BAD_INPUT = 2,
	// The commands that run a program leave the low statuses to it.
	EXIT_RECORDER_FAILED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

struct trace_store;

int record_command(int argc, char **argv);
// The same, but a sampled trace goes to the store.
int record_to_store(int argc, char **argv, const struct trace_store *store);
int watch_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int setup_command(int argc, char **argv);
int cpu_command(int argc, char **argv);
int region_command(int argc, char **argv);
int report_command(int argc, char **argv);
int export_command(int argc, char **argv);
int top_command(int argc, char **argv);
int diff_command(int argc, char **argv);
int ab_command(int argc, char **argv);
int track_command(int argc, char **argv);
