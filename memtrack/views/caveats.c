#include "views/caveats.h"

#include <signal.h>

#include "profile/unexplained.h"
#include "trace/runtime_frames.h"
#include "views/amount.h"
#include "views/kills.h"
#include "views/missing_names.h"
#include "views/summary.h"
#include "views/text.h"

enum {
	MAX_PROCESSES_LISTED = 5,
	FEW_PROCESSES_LISTED = 2, // where room is short
};

// Says something about a process, or returns NULL.
typedef const char *remark(struct document *document, const struct process *process,
			   const char *name, const char *who);

static void remark_on_processes(struct document *document, const struct profile *profile,
				const char *name, bool (*applies)(const struct process *),
				remark *say, const char *of_the_rest)
{
	size_t count = 0,
	       most = document->view->frames ? FEW_PROCESSES_LISTED : MAX_PROCESSES_LISTED;

	vec_for_each (process, &profile->processes) {
		if (!process->listed || !applies(process) || ++count > most)
			continue;

		const char *who = document_format(document, "%u (%s)", process->pid,
						  document_command(document, process));

		document_paragraph(document, TONE_PLAIN, "%s", say(document, process, name, who));
	}
	if (count > most)
		document_paragraph(document, TONE_PLAIN, "%s %s.", of_the_rest,
				   amount_of(count - most, "more process").text);
}

static bool is_unseen(const struct process *process)
{
	return process->unseen || process->partly_seen;
}

static const char *say_unseen(struct document *document, const struct process *process,
			      const char *name, const char *who)
{
	return document_format(document, "%s lacks %sthe allocations of process %s: %s", name,
			       process->unseen ? "" : "some of ", who,
			       document_reason(document, process->unseen ?: process->partly_seen));
}

static bool is_unscanned(const struct process *process)
{
	return process->unscanned;
}

static const char *say_unscanned(struct document *document, const struct process *process,
				 const char *name, const char *who)
{
	return document_format(document,
			       "%s lacks the leaks of process %s, which was not scanned: %s", name,
			       who, document_reason(document, process->unscanned));
}

static bool lacks_holders(const struct process *process)
{
	return process->holders_problem;
}

static const char *say_lacks_holders(struct document *document, const struct process *process,
				     const char *name, const char *who)
{
	return document_format(
		document,
		"%s lacks the holders of process %s, which was not scanned near its peak: %s", name,
		who, document_reason(document, process->holders_problem));
}

static bool was_killed_notably(const struct process *process)
{
	return process->signal && !process->was_killed_for_memory &&
	       (process->signal == SIGKILL || process->parent == NO_PROCESS);
}

// Children often end by a signal on purpose, as in a pipeline or a death test.
static bool is_signalled_child(const struct process *process)
{
	return process->signal && process->signal != SIGKILL && process->parent != NO_PROCESS;
}

static const char *say_killed(struct document *document, const struct process *process,
			      MAYBE_UNUSED const char *name, const char *who)
{
	char signal[16];

	return document_format(
		document, "Process %s was killed by %s (signal %d)%s.", who,
		summary_status(process, signal), process->signal,
		process->signal == SIGKILL
			? ", which is also what the kernel sends when memory runs out"
			: "");
}

static void put_unexplained(struct document *document, const struct profile *profile,
			    const char *name)
{
	struct unexplained found = unexplained_find(profile);

	if (!found.process)
		return;

	bool has_mappings = profile_has(profile, METRIC_MAPPED);

	document_paragraph(
		document, TONE_BAD,
		"%s does not explain most of the memory of process %u (%s): its %s grew by %s, and "
		"its recorded heap%s reached only %s. The rest may be %sa language's runtime, "
		"another allocator, or the unused parts of huge pages%s.",
		name, found.process->pid, document_command(document, found.process),
		found.is_anonymous ? "anonymous RSS" : "RSS", BYTES(found.growth),
		has_mappings ? " and mappings" : "", BYTES(found.explained),
		found.is_anonymous ? "" : "mapped files, ",
		profile_has(profile, METRIC_RESIDENT) ? ""
		: has_mappings                        ? "; record with --resident to see more"
						      : "; record with --rss --mmap to see more");
}

static void put_gaps(struct document *document, const struct profile *profile, const char *name)
{
	if (!profile_is_complete(profile))
		document_paragraph(document, TONE_BAD, "%s is incomplete: %s.", name,
				   profile->outcome->incomplete);
	if (profile->has_undecided_blocks)
		document_paragraph(
			document, TONE_BAD,
			"%s has only totals for some older blocks, so this filter leaves them out: "
			"those that were freed before %s%s. A larger --keep has room for more.",
			name, DURATION(profile_elapsed(profile, profile->summary_end_ns)),
			profile->undecided_live_bytes
				? document_format(document, ", and %s that are still live",
						  BYTES(profile->undecided_live_bytes))
				: "");
	remark_on_processes(document, profile, name, is_unseen, say_unseen,
			    "Allocations are also missing for");
	remark_on_processes(document, profile, name, is_unscanned, say_unscanned,
			    "There is also no scan of");
	remark_on_processes(document, profile, name, lacks_holders, say_lacks_holders,
			    "Holders are also missing for");
	put_unexplained(document, profile, name);
}

static bool ran_python(const struct profile *profile)
{
	const struct trace_names *names = profile->recorded_names;

	for (uint32_t id = 1; id < names->locations.count; id++) {
		const struct trace_location *location = trace_location(names, id);

		if (frame_is_python_interpreter(location, &location->frames[0]))
			return true;
	}
	return false;
}

static void put_attachment(struct document *document, const struct profile *profile,
			   const char *name)
{
	bool counts_frees = profile_has(profile, METRIC_PEAK) && !profile_is_sampled(profile);

	document_paragraph(
		document, TONE_PLAIN,
		"%s was attached to a running process, so it lacks the blocks from before then%s. "
		"Live bytes include turnover: a block that replaces an earlier one counts as "
		"new.%s",
		name,
		counts_frees ? document_format(document, ", of which %s %s freed",
					       COUNT(profile->totals.earlier_frees),
					       profile->totals.earlier_frees == 1 ? "was" : "were")
			     : "",
		profile_has(profile, METRIC_UNREACHABLE)
			? " The earlier memory counts as reachable, so a leak may be missed, but "
			  "none "
			  "is invented."
			: "");
}

void caveats_write_gaps(struct document *document, const struct profile *profile, const char *name)
{
	if (profile_has(profile, METRIC_PEAK) && !(profile->info->flags & TRACE_HAS_PYTHON) &&
	    ran_python(profile))
		document_paragraph(document, TONE_PLAIN,
				   "%s is of Python, whose small objects are not counted; record "
				   "with --python to count them, and to see your own lines.",
				   name);
	put_gaps(document, profile, name);
	remark_on_processes(document, profile, name, was_killed_notably, say_killed,
			    "A signal also killed");
}

void caveats_write_notes(struct document *document, const struct profile *profile, const char *name)
{
	remark_on_processes(document, profile, name, is_signalled_child, say_killed,
			    "A signal also killed");
	if (profile_is_attached(profile))
		put_attachment(document, profile, name);
	if (profile_reads_summary(profile))
		document_paragraph(
			document, TONE_PLAIN,
			"%s is read from a summary up to %s. The times of changes are rough there, "
			"most of all for small stacks, %s.%s",
			name, DURATION(profile_elapsed(profile, profile->summary_end_ns)),
			profile->summary_has_peak ? "but the peak is whole"
						  : "and the peak may miss a spike",
			profile->filter->pid ? " It has a process only from its last exec on."
					     : "");
	if (profile->totals.peak_rss_is_at_least)
		document_paragraph(document, TONE_PLAIN,
				   "%s gives as peak RSS the highest that memtrack read, so a "
				   "brief spike may have been higher.",
				   name);
	if (profile_is_sampled(profile))
		document_paragraph(document, TONE_PLAIN,
				   "%s was sampled about once in every %s, so its heap figures are "
				   "estimates. A figure after \xc2\xb1 is one standard error.",
				   name, BYTES(profile->info->sample_bytes));
	if (profile->thinnest_interval)
		document_paragraph(document, TONE_PLAIN,
				   "%s has wider errors because memtrack fell behind: for a while, "
				   "a thread was sampled only once in %s.",
				   name, BYTES(profile->thinnest_interval));
	if (profile->info->flags & TRACE_HAS_POOL_SAMPLES)
		document_paragraph(document, TONE_PLAIN,
				   "%s samples Python's small objects, so their bytes and counts "
				   "are estimates; "
				   "--python-objects records each one. A figure after \xc2\xb1 is "
				   "one standard error.",
				   name);
	if (profile->info->flags & TRACE_HAS_POOL_ESTIMATES)
		document_paragraph(
			document, TONE_PLAIN,
			"%s samples Python's small objects, so their bytes are estimates and their "
			"counts are too low; --python-objects records each one.",
			name);
	if (profile->outcome->reached_size_limit)
		document_paragraph(
			document, TONE_PLAIN,
			"%s ends where its file reached --max-size, not where the program "
			"did.",
			name);
}

void caveats_write(struct document *document, const struct profile *profile, const char *name)
{
	for (size_t i = excess_over(profile->kills.count, MAX_PROCESSES_LISTED);
	     i < profile->kills.count; i++)
		document_paragraph(document, TONE_BAD, "%s",
				   kill_sentence(document, profile, &profile->kills.items[i]));
	caveats_write_gaps(document, profile, name);
	caveats_write_notes(document, profile, name);
}

static char *as_text(void (*write)(struct document *, const struct profile *, const char *),
		     const struct profile *profile, const char *name)
{
	struct text_buffer buffer;
	struct view view = {.out = text_buffer_open(&buffer)};
	struct document document = {.view = &view};

	write(&document, profile, name);
	document_free(&document);
	return text_buffer_close(&buffer);
}

char *caveats_of_gaps(const struct profile *profile, const char *name)
{
	return as_text(put_gaps, profile, name);
}

static void put_with_names(struct document *document, const struct profile *profile,
			   const char *name)
{
	caveats_write(document, profile, name);
	missing_names_note_all(document, profile);
	missing_names_write(document, profile);
}

char *caveats_as_text(const struct profile *profile, const char *name)
{
	return as_text(put_with_names, profile, name);
}
