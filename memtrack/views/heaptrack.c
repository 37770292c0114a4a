// The text that heaptrack_print and heaptrack_gui read (file format 3). Numbers are hexadecimal,
// and strings, addresses, stacks and allocation kinds are numbered in the order of their lines.
#include <inttypes.h>

#include "trace/string_table.h"
#include "util/log.h"
#include "views/export.h"
#include "views/text.h"

enum {
	CLOCK_STEP_MS = 10
};

struct heaptrack {
	FILE *out;
	const struct profile *profile;
	struct string_table strings;
	struct map size_ids, kinds; // a kind is a size at a stack
	size_t locations_written, stacks_written;
	uint64_t clock_ms;
};

static uint32_t string_id(struct heaptrack *heaptrack, const char *text)
{
	AUTO_FREE char *clean = text && *text ? text_escaped(text, TEXT_PLAIN) : NULL;
	size_t known = heaptrack->strings.strings.count;
	uint32_t id = string_table_id(&heaptrack->strings, clean);

	if (clean && id > known)
		fprintf(heaptrack->out, "s %zx %s\n", strlen(clean), clean);
	return id;
}

static void put_location(struct heaptrack *heaptrack, const struct trace_location *location)
{
	struct text_buffer line; // apart, because its strings are defined before it
	FILE *out = text_buffer_open(&line);

	fprintf(out, "i %" PRIx64 " %x", location->offset, string_id(heaptrack, location->module));
	for (uint32_t i = 0; i < location->frame_count; i++) {
		const struct trace_frame *frame = &location->frames[i];
		uint32_t function = string_id(heaptrack, frame->function);

		fprintf(out, " %x %x %x", function, string_id(heaptrack, frame->file), frame->line);
	}

	AUTO_FREE char *text = text_buffer_close(&line);

	fprintf(heaptrack->out, "%s\n", text);
}

// heaptrack has one root, numbered 0, where a trace has two.
static uint32_t stack_index(uint32_t stack)
{
	return excess_over(stack, (uint32_t)TRACE_STACK_CUT);
}

static void put_new_definitions(struct heaptrack *heaptrack)
{
	const struct trace_names *names = heaptrack->profile->names;

	while (heaptrack->locations_written < names->locations.count)
		put_location(heaptrack, trace_location(names, heaptrack->locations_written++));
	while (heaptrack->stacks_written < names->stacks.count) {
		struct trace_stack node = trace_stack(names, heaptrack->stacks_written++);

		fprintf(heaptrack->out, "t %x %x\n", node.location, stack_index(node.caller));
	}
}

static void put_block(void *context, const struct block_change *change)
{
	struct heaptrack *heaptrack = context;
	uint64_t size = change->size, count = change->count;
	uint32_t stack = change->stack;
	struct map_slot *size_id = map_slot(&heaptrack->size_ids, MAX(size + 1, size));

	if (!size_id->value)
		size_id->value = heaptrack->size_ids.count;

	struct map_slot *kind = map_slot(&heaptrack->kinds, size_id->value << 32 | stack);

	if (!kind->value) {
		kind->value = heaptrack->kinds.count;
		put_new_definitions(heaptrack);
		fprintf(heaptrack->out, "a %" PRIx64 " %x\n", size, stack_index(stack));
	}
	// The format has no weights, so a sampled block is written as all that it stands for.
	while (count-- && !ferror(heaptrack->out))
		fprintf(heaptrack->out, "%c %" PRIx64 "\n", change->allocated ? '+' : '-',
			kind->value - 1);
}

static void put_clock(struct heaptrack *heaptrack, uint64_t time_ns, uint64_t least_step_ms)
{
	const struct profile *profile = heaptrack->profile;
	uint64_t ms = excess_over(time_ns, profile->info->start_ns) / NS_PER_MS;

	if (ms >= heaptrack->clock_ms + least_step_ms)
		fprintf(heaptrack->out, "c %" PRIx64 "\n", heaptrack->clock_ms = ms);
}

void export_heaptrack(const struct view *view, struct replay *replay)
{
	const struct profile *profile = &replay->profile;
	struct heaptrack heaptrack = {
		.out = view->out,
		.profile = profile,
		.locations_written = 1,
		.stacks_written = TRACE_STACK_CUT + 1,
	};
	uint32_t page_size = MAX(profile->info->page_size, 1);
	FILE *out = view->out;

	fprintf(out, "v 10400 3\nI %x %lx\n", page_size, sysconf(_SC_PHYS_PAGES));
	ledger_listen(replay->ledger, put_block, &heaptrack);
	for (struct trace_event event; replay_next(replay, &event);) {
		if (event.type == TRACE_RSS)
			fprintf(out, "R %" PRIx64 "\n",
				profile->timeline.now[SERIES_RSS] / page_size);
		put_clock(&heaptrack, event.time_ns, CLOCK_STEP_MS);
	}
	fprintf(out, "R %" PRIx64 "\n", profile->totals.peak_rss_bytes / page_size);
	put_clock(&heaptrack, profile->outcome->end_ns, 0);

	const struct process *process = profile_command(profile);
	AUTO_FREE char *command = text_command_line(process->argv, process->argv_size);
	size_t allocating = 0;

	fputs(profile_is_complete(profile) ? "X " : "X [incomplete trace] ", out);
	if (profile_has_estimates(profile))
		fputs("[estimated from samples] ", out);
	text_put(out, command, TEXT_PLAIN);
	fputc('\n', out);
	vec_for_each (each, &profile->processes)
		allocating += each->totals.costs.of[METRIC_COUNT] > 0;
	if (allocating > 1)
		log_warning("heaptrack's format has one process, so the leaks of those that ended "
			    "count towards its peak; choose one of the %zu with --pid",
			    allocating);
	string_table_free(&heaptrack.strings);
	map_free(&heaptrack.size_ids);
	map_free(&heaptrack.kinds);
}
