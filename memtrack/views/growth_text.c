#include "views/growth_text.h"

#include "views/amount.h"
#include "views/summary.h"
#include "views/text.h"

static void put_verdict(FILE *out, const struct profile *profile, const struct growth *growth)
{
	switch (growth->verdict) {
	case GROWTH_FOUND:
	case GROWTH_OUTSIDE_HEAP:
		break;
	case GROWTH_NONE:
		if (profile->info->flags & TRACE_HAS_REGIONS) {
			fputs("Nothing grows inside the regions; what lies outside them was not "
			      "recorded.",
			      out);
			break;
		}
		fputs(profile_unseen(profile) ? "Nothing grows in the part that memtrack could see."
		      : growth->stacks.count
			      ? "Nothing is sure to grow: what rises probably only replaces older "
				"blocks. Record for longer to be sure."
		      : profile_is_sampled(profile)
			      ? "Nothing grows fast enough for sampling to show it."
			      : "Nothing grows.",
		      out);
		break;
	case GROWTH_TOO_SHORT:
		fprintf(out, "Too short to judge: no process worked for %s.",
			DURATION(SHORTEST_LIFE_NS));
		break;
	case GROWTH_TOO_FEW_SAMPLES:
		fputs("Too sparse to judge: there are too few samples. Record for longer, or with "
		      "a smaller --sample.",
		      out);
		break;
	case GROWTH_TOO_FEW_RISES:
		fprintf(out,
			"Too sparse to judge: the heap gained %s in the second half, but no stack "
			"shows "
			"a trend yet. Record for longer, or see --metric growth with --from.",
			BYTES(growth->gained));
		break;
	case GROWTH_TOO_ROUGH:
		fputs("Too sparse to judge: the summary is too rough here to show a trend. Choose "
		      "a longer window, or watch with a larger --keep.",
		      out);
		break;
	case GROWTH_NO_ALLOCATIONS:
		fputs("Too sparse to judge: there are no allocations.", out);
		break;
	}
}

char *growth_conclusion(const struct profile *profile, const struct growth *growth)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	put_verdict(out, profile, growth);
	if (growth->unrecorded.life)
		fprintf(out,
			"%sThe resident memory of process %u rose by %s in the second half, and "
			"its "
			"recorded heap by %s. Record with --mmap to see who maps the rest, or with "
			"--resident to see whether the allocator keeps it.",
			ftell(out) ? " " : "",
			profile->processes.items[growth->unrecorded.life->process].pid,
			BYTES(growth->unrecorded.resident_gain),
			BYTES(growth->unrecorded.heap_gain));
	if (growth->idle_ns >= profile->timeline.start_ns + SHORTEST_LIFE_NS)
		fprintf(out,
			" The program was idle after %s; to judge the time before that, add --to.",
			DURATION(profile_elapsed(profile, growth->idle_ns)));
	if (profile->dropped_lives)
		fprintf(out,
			"%sThe %s that ran for the least time were not judged; choose one with "
			"--pid.",
			ftell(out) ? " " : "", amount_of(profile->dropped_lives, "process").text);
	return text_buffer_close(&buffer);
}

char *growth_remark(const struct profile *profile, const struct growing_stack *stack)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	if (stack->stacks > 1)
		fprintf(out, "the sum of %s below this caller",
			amount_of(stack->stacks, "stack").text);
	if (stack->ended_early)
		fprintf(out, "%sthe process went quiet or began to shut down at %s",
			ftell(out) ? "; " : "",
			DURATION(profile_elapsed(profile, stack->until_ns)));
	return text_buffer_close(&buffer);
}

char *growth_command(const struct profile *profile, const struct growing_stack *stack)
{
	struct process process = profile->processes.items[stack->life->process];

	if (profile_listed_processes(profile) < 2 && stack->stacks == 1)
		return NULL;
	if (process.argv != stack->life->argv) // it has since executed another program
		process = (struct process){.argv = stack->life->argv,
					   .argv_size = stack->life->argv_size};
	return summary_command(&process);
}

char *growth_processes(const struct profile *profile, const struct growing_stack *stack)
{
	uint32_t pid = profile->processes.items[stack->life->process].pid;

	if (stack->lives == 1)
		return xasprintf("process %u", pid);
	return xasprintf("process %u and %s", pid, amount_of(stack->lives - 1, "other").text);
}

const char *growth_verdict_key(enum growth_verdict verdict)
{
	static const char *const keys[] = {
		[GROWTH_FOUND] = "growing",
		[GROWTH_NONE] = "nothing-grows",
		[GROWTH_TOO_SHORT] = "too-short",
		[GROWTH_TOO_FEW_SAMPLES] = "too-sparse",
		[GROWTH_TOO_FEW_RISES] = "too-sparse",
		[GROWTH_TOO_ROUGH] = "too-sparse",
		[GROWTH_NO_ALLOCATIONS] = "too-sparse",
		[GROWTH_OUTSIDE_HEAP] = "outside-heap",
	};

	return keys[verdict];
}
