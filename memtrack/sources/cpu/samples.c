#include "sources/cpu/samples.h"

#include <linux/perf_event.h>
#include <string.h>

#include "sources/cpu/options.h"
#include "util/log.h"

enum {
	ENTRY_STUB_SIZE = 80,
	FEWEST_TO_JUDGE = 20,
	NOTABLE_PART = 5, // one in five
};

static uint32_t add_leaf(struct stacks *stacks, uint32_t stack, uint32_t *location,
			 const char *name)
{
	const struct trace_frame frame = {.function = name};

	if (!*location)
		*location = trace_writer_location(stacks->writer,
						  &(struct trace_location){name, 0, &frame, 1});
	return stacks_extend(stacks, stack, *location);
}

// The kernel has followed the frame pointers. Markers in its chain tell its own part from ours.
static uint32_t stack_of_chain(struct recording *recording, const struct task *task,
			       const struct perf_record *record)
{
	struct walk *walk = recording_walk(recording);
	bool in_user_part = false, whole = false;

	walk->points.count = 0;
	for (size_t i = 0; i < record->sample.chain_length && !whole; i++) {
		uint64_t address;

		memcpy(&address, record->sample.chain + i * sizeof(address), sizeof(address));
		if (address >= PERF_CONTEXT_MAX)
			in_user_part = address == PERF_CONTEXT_USER;
		if (address >= PERF_CONTEXT_MAX || !in_user_part)
			continue;

		struct code_point *point =
			space_point(task->space, record->tid, recording_stacks(recording)->batch,
				    address, walk->points.count > 0);

		if (!point || walk->points.count == walk->max_frames)
			break;
		vec_push(&walk->points, point);
		whole = point->rule.kind == RULE_OUTERMOST;
	}
	return stacks_intern(recording_stacks(recording), task->space, record->tid,
			     walk->points.items, walk->points.count, !whole);
}

// The loader's entry has no CFI, and the top of a stack is not known once its process has gone.
static bool is_in_entry_stub(const struct code_point *point)
{
	GElf_Ehdr header;

	return point->file && gelf_getehdr(module_file(point->file->module)->elf, &header) &&
	       point->address - header.e_entry < ENTRY_STUB_SIZE;
}

static uint32_t stack_of_copy(struct samples *samples, const struct task *task,
			      const struct perf_record *record)
{
	struct recording *recording = samples->tasks->recording;
	const struct perf_sample *sample = &record->sample;
	uint32_t stack = walk_stack(recording_walk(recording), recording_stacks(recording),
				    &(struct stack_sample){.space = task->space,
							   .tid = record->tid,
							   .registers = sample->registers,
							   .stack_top = task->stack_top,
							   .copy = sample->stack,
							   .copy_size = sample->stack_size});

	struct code_point **points = recording_walk(recording)->points.items;
	size_t count = recording_stacks(recording)->locations.count;

	if (!recording_stacks(recording)->was_cut)
		return stack;
	if (count && is_in_entry_stub(points[count - 1]))
		return stacks_intern(recording_stacks(recording), task->space, record->tid, points,
				     count, false);
	samples->outgrown += sample->stack_size == samples->stack_size;
	return stack;
}

static bool lacks_names(const struct stacks *stacks)
{
	vec_for_each (location, &stacks->locations)
		if (*location == stacks->unknown_jit_location)
			return true;
	return false;
}

void samples_add(struct samples *samples, const struct perf_record *record)
{
	struct recording *recording = samples->tasks->recording;
	struct stacks *stacks = recording_stacks(recording);

	if (recording_is_paused(recording) || !samples->tasks->command_has_started)
		return;

	struct task *task = tasks_get(samples->tasks, record->pid);
	struct trace_event event = {TRACE_SAMPLE, (uint32_t)record->pid, (uint32_t)record->tid,
				    .time_ns = record->time_ns};

	tasks_seek_names(samples->tasks, task);
	event.stack = record->sample.has_registers ? stack_of_copy(samples, task, record)
						   : stack_of_chain(recording, task, record);
	samples->count++;
	samples->unnamed += lacks_names(stacks);
	if (record->sample.in_kernel)
		event.stack = add_leaf(stacks, event.stack, &samples->kernel_location, "[kernel]");
	else if (event.stack == TRACE_STACK_CUT)
		event.stack =
			add_leaf(stacks, event.stack, &samples->unknown_location, "[unknown]");
	recording_event(recording, task->space, &event);
}

void samples_advise(const struct samples *samples)
{
	uint64_t notable = MAX(samples->count / NOTABLE_PART, FEWEST_TO_JUDGE);

	if (samples->unnamed >= notable)
		log_note("%lu of %lu samples pass through generated code without names; run Node "
			 "with --perf-basic-prof, or Python with -X perf",
			 samples->unnamed, samples->count);
	if (samples->outgrown >= notable && samples->stack_size < MOST_STACK_SIZE)
		log_note("%lu of %lu stacks are deeper than the %u bytes that are copied; raise "
			 "--stack-size, up to %d",
			 samples->outgrown, samples->count, samples->stack_size, MOST_STACK_SIZE);
}
