// The hooks that are perf events. Each function returns 0 or a negative errno.
#pragma once

// Takes "sched/sched_switch". -EACCES means that the program reads past the tracepoint's fields.
int perf_check_tracepoint(const char *name, int program, int stand_in);

// Takes one of perf's names, such as "cache-misses".
int perf_check_counter(const char *name);
