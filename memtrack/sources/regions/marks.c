#include "sources/regions/marks.h"

#include <stdarg.h>
#include <string.h>

#include "trace/format.h"
#include "util/log.h"

enum {
	MAX_OPEN = 1000,
	MAX_WARNINGS = 20,
	LONGEST_REPLY = 30000 // fits in a socket's buffer
};

void marks_warn(struct marks *marks, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (marks->warnings < MAX_WARNINGS)
		log_warning("%s", text);
	else if (marks->warnings == MAX_WARNINGS)
		log_warning("further warnings about regions are not shown");
	marks->warnings += marks->warnings <= MAX_WARNINGS;
}

static char **find_open(const struct marks *marks, const char *name)
{
	vec_for_each (open, &marks->open)
		if (!strcmp(*open, name))
			return open;
	return NULL;
}

const char *marks_start(struct marks *marks, pid_t pid, const char *name)
{
	if (find_open(marks, name))
		return "the region has already started; stop it first, or choose another name";
	if (marks->open.count == MAX_OPEN)
		return "1000 regions are open; stop some first";
	vec_push(&marks->open, xstrdup(name));
	marks->any_started = true;
	recording_region(marks->recording, pid, name, true);
	return NULL;
}

const char *marks_stop(struct marks *marks, pid_t pid, const char *name)
{
	char **open = find_open(marks, name);

	if (!open)
		return "the region has not started; pair each stop with a start of the same name";
	free(*open);
	vec_swap_remove(&marks->open, open);
	recording_region(marks->recording, pid, name, false);
	return NULL;
}

void marks_end_tests(struct marks *marks, pid_t pid)
{
	recording_catch_up(marks->recording);
	recording_event(marks->recording, NULL,
			&(struct trace_event){TRACE_REGION, (uint32_t)pid, (uint32_t)pid,
					      .region = {TRACE_END_OF_TESTS, false}});
}

char *marks_judge(struct marks *marks, const char *message)
{
	const struct region_options *options = marks->options;
	AUTO_FREE char *rules = xstrdup(message);
	AUTO_FREE char *text = NULL;
	char *tab = strchr(rules, '\t');
	size_t size;

	if (!options->judge)
		return xstrdup("error: only `memtrack record` checks limits\n");
	if (!tab || find_open(marks, tab + 1))
		return xstrdup("error: send the rules, a tab, and a region that has stopped\n");
	*tab = '\0';

	FILE *out = open_memstream(&text, &size);

	if (!out)
		return xstrdup("error: memtrack is out of memory\n");

	enum limit_verdict verdict =
		options->judge(options->judge_context, marks->recording, tab + 1, rules, out);

	fclose(out);
	if (verdict == LIMIT_KEPT)
		return xstrdup("ok\n");
	for (char *newline = text; (newline = strchr(newline, '\n'));)
		*newline = newline[1] ? '\t' : '\0';
	return xasprintf("%s: %.*s\n", verdict == LIMIT_BROKEN ? "over" : "error", LONGEST_REPLY,
			 text);
}

// A FIFO does not say who wrote to it, so a benchmark is put down to the command.
const char *marks_start_benchmark(struct marks *marks)
{
	struct benchmark *benchmark = &marks->benchmark;

	if (benchmark->running)
		return "a benchmark has already started; stop it first";
	recording_region(marks->recording, lifecycle_command(marks->recording),
			 benchmark->in_trace ? NULL : "", true);
	benchmark->in_trace = benchmark->running = marks->any_started = true;
	return NULL;
}

static void write_benchmark_stop(struct marks *marks)
{
	struct benchmark *benchmark = &marks->benchmark;
	uint32_t pid = (uint32_t)lifecycle_command(marks->recording);

	recording_event(marks->recording, NULL,
			&(struct trace_event){TRACE_REGION, pid, pid,
					      .time_ns = benchmark->stopped_ns,
					      .region = {benchmark->name ?: "", false}});
	free(benchmark->name);
	*benchmark = (struct benchmark){0};
}

const char *marks_stop_benchmark(struct marks *marks)
{
	struct benchmark *benchmark = &marks->benchmark;

	if (!benchmark->running)
		return "no benchmark has started; pair each stop with a start";
	benchmark->running = false;
	benchmark->stopped_ns = monotonic_ns();
	recording_region(marks->recording, 0, NULL, false);
	if (benchmark->name)
		write_benchmark_stop(marks);
	return NULL;
}

void marks_name_benchmark(struct marks *marks, const char *name)
{
	struct benchmark *benchmark = &marks->benchmark;

	if (!benchmark->in_trace) {
		marks_warn(marks, "the benchmark '%.200s' was named without having started", name);
		return;
	}
	free(benchmark->name);
	benchmark->name = xstrdup(name);
	if (!benchmark->running)
		write_benchmark_stop(marks);
}

void marks_finish(struct marks *marks)
{
	if (marks->benchmark.running) {
		marks_warn(marks, "a benchmark was never stopped, so it ends with the recording");
		marks->benchmark.stopped_ns = monotonic_ns();
	}
	if (marks->benchmark.in_trace)
		write_benchmark_stop(marks);
	vec_for_each (open, &marks->open) {
		marks_warn(marks,
			   "the region '%.200s' was never stopped, so it ends with the recording",
			   *open);
		free(*open);
	}
	vec_free(&marks->open);
	if (marks->any_started || !recording_has_begun(marks->recording))
		return;
	if (marks->options->pytest)
		log_warning("no test ran under memtrack's plugin, so nothing was recorded; keep "
			    "PYTHONPATH, PYTEST_PLUGINS and MEMTRACK_* in pytest's environment, or "
			    "set PYTHONPATH before memtrack");
	else
		log_warning("no region was started, so nothing was recorded; mark one with "
			    "memtrack.h or `memtrack region`, or record without regions");
}
