#include "trace/chain.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "trace/merged_names.h"
#include "util/log.h"
#include "util/regular_file.h"

enum {
	// How much detail is read before the part that is asked for. A file has only so many
	// processes, so a limit on files keeps those within what a reader takes.
	USUAL_BYTES = 6 << 20,
	USUAL_FILES = 16,
	MOST_FILES = 200,
	MOST_ATTEMPTS = 20, // files may be deleted between listing and opening them
};

struct link {
	uint64_t number, size, detail_from_ns;
	bool joins_previous;
};

typedef VEC(struct link) link_list;

struct trace_chain {
	// Open from the start, since the recorder may delete them.
	VEC(struct open_link {
		int fd;
		uint64_t number, detail_from_ns;
	})
	files;
	size_t next;
	struct trace_reader *reader;
	bool is_in_summary; // of a later file
	bool stops_early;
	char engine[32];
	struct merged_names merged;
	struct trace_outcome *outcome;
};

// The files that can be read, oldest first. `info` gets the newest one's.
static link_list survey(struct trace_chain *chain, int folder, struct trace_info *info)
{
	trace_file_numbers numbers = trace_folder_list(folder);
	link_list links = {0};

	vec_for_each (number, &numbers) {
		struct trace_reader *reader = trace_folder_open_file(folder, *number);
		bool has_previous =
			links.count && links.items[links.count - 1].number == *number - 1;
		struct stat status;

		if (reader && !fstatat(folder, trace_file_name(*number).text, &status, 0)) {
			*info = *trace_reader_info(reader);
			snprintf(chain->engine, sizeof(chain->engine), "%s", info->engine);
			vec_push(&links, {*number, (uint64_t)status.st_size, info->detail_from_ns,
					  has_previous && info->joins_previous});
		}
		trace_reader_free(reader);
	}
	info->engine = chain->engine;
	vec_free(&numbers);
	return links;
}

static size_t choose_first(const link_list *links, const struct trace_interest *interest,
			   uint64_t start_ns)
{
	uint64_t to_ns = interest->to_ns ? start_ns + interest->to_ns : UINT64_MAX;
	// A window from before all detail is read from the latest summary.
	size_t last = (vec_count_up_to(links, detail_from_ns, to_ns) ?: links->count) - 1;
	size_t first = last;
	uint64_t bytes = links->items[last].size;

	for (; links->items[first].joins_previous && last - first + 1 < MOST_FILES; first--) {
		const struct link *link = &links->items[first];

		bytes += link[-1].size;

		bool is_cheap = bytes <= USUAL_BYTES && last - first + 1 < USUAL_FILES;
		bool is_asked_for =
			interest->wants_all ||
			(interest->from_ns && link->detail_from_ns > start_ns + interest->from_ns);

		if (interest->first_file ? link->number <= interest->first_file
					 : !is_cheap && !is_asked_for)
			break;
	}
	return first;
}

static void close_files(struct trace_chain *chain)
{
	vec_for_each (file, &chain->files)
		cleanup_close(&file->fd);
	vec_free(&chain->files);
}

static bool open_files(struct trace_chain *chain, int folder, const link_list *links, size_t first)
{
	close_files(chain);
	for (size_t i = first; i < links->count && (i == first || links->items[i].joins_previous);
	     i++) {
		chain->stops_early = i + 1 < links->count;
		if (chain->files.count == MOST_FILES)
			break;

		int fd = regular_file_open(folder, trace_file_name(links->items[i].number).text, 0);

		if (fd < 0)
			return false;
		vec_push(&chain->files,
			 {fd, links->items[i].number, links->items[i].detail_from_ns});
	}
	return true;
}

static bool start_file(struct trace_chain *chain)
{
	FILE *file = fdopen(TAKE_FD(chain->files.items[chain->next].fd), "rb");

	if (!file)
		exit_out_of_memory();
	trace_reader_free(chain->reader);
	merged_names_start_file(&chain->merged);
	chain->is_in_summary = chain->next++;
	return (chain->reader = trace_reader_new(file, NULL));
}

struct trace_chain *trace_chain_open(const char *path, struct trace_interest *interest,
				     struct trace_info *info, struct trace_names *names,
				     struct trace_outcome *outcome)
{
	struct trace_chain *chain = xcalloc(1, sizeof(*chain));
	AUTO_CLOSE int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int error = errno;

	chain->merged.names = names;
	chain->outcome = outcome;
	for (int attempt = 0; folder >= 0 && !chain->reader && attempt < MOST_ATTEMPTS; attempt++) {
		link_list links = survey(chain, folder, info);
		size_t first = links.count ? choose_first(&links, interest, info->start_ns) : 0;

		if (links.count && open_files(chain, folder, &links, first)) {
			chain->next = 0;
			interest->first_file = links.items[first].number;
			info->detail_from_ns = links.items[first].detail_from_ns;
			start_file(chain);
		}
		vec_free(&links);
	}
	if (chain->reader)
		return chain;
	if (folder < 0)
		log_error("cannot open %s: %s; name a folder that you can read", path,
			  strerror(error));
	else
		log_error("%s is a folder, and has no files of `memtrack watch` that can be read; "
			  "name a trace file, or check the folder's rights",
			  path);
	trace_chain_free(chain);
	return NULL;
}

// Returns how many of the events are left.
static size_t adopt_events(struct trace_chain *chain, struct trace_event *events, size_t count)
{
	const struct trace_event *last = &events[count - 1];

	// An event that is not the heap's is always the last of its batch.
	if (chain->is_in_summary) {
		chain->is_in_summary =
			last->type != TRACE_SUMMARY || last->size != TRACE_SUMMARY_ENDS;
		return 0;
	}
	for (size_t i = 0; i < count; i++)
		merged_names_translate(&chain->merged, trace_reader_names(chain->reader),
				       &events[i]);
	return count;
}

static void end_chain(struct trace_chain *chain, const char *problem)
{
	struct trace_outcome *outcome = chain->outcome;

	if (problem)
		snprintf(outcome->incomplete, sizeof(outcome->incomplete), "%s", problem);
	trace_reader_free(TAKE_PTR(chain->reader));
}

size_t trace_chain_read(struct trace_chain *chain, struct trace_event *events, size_t limit)
{
	while (chain->reader) {
		size_t count = trace_reader_read(chain->reader, events, limit);
		const struct trace_outcome *outcome = trace_reader_outcome(chain->reader);

		chain->outcome->end_ns = MAX(chain->outcome->end_ns, outcome->end_ns);
		chain->outcome->lost_events =
			MAX(chain->outcome->lost_events, outcome->lost_events);
		if (count) {
			count = adopt_events(chain, events, count);
			if (count)
				return count;
		} else if (chain->next == chain->files.count) {
			uint64_t end_ns =
				chain->outcome->end_ns; // the last file may be cut in its summary

			*chain->outcome = *outcome;
			chain->outcome->end_ns = end_ns;
			// What became of its processes is in the later files.
			chain->outcome->is_cut_short &= !chain->stops_early;
			end_chain(chain,
				  chain->stops_early
					  ? "only the files around this window were read, so "
					    "blocks that were freed later count as leaked"
					  : NULL);
		} else if (outcome->end_ns < chain->files.items[chain->next].detail_from_ns) {
			// A file that its recorder's death has cut does reach the next one.
			AUTO_FREE char *problem = xasprintf(
				"its file %s is damaged, so nothing after it was read; delete that "
				"file, since the later ones have its totals",
				trace_file_name(chain->files.items[chain->next - 1].number).text);

			end_chain(chain, problem);
		} else if (!start_file(chain)) {
			end_chain(chain, "one of its files was overwritten while it was read");
		}
	}
	return 0;
}

unsigned trace_chain_percent(const struct trace_chain *chain)
{
	unsigned part = chain->reader ? trace_reader_percent(chain->reader) : 100;

	return (unsigned)(((chain->next - 1) * 100 + part) / chain->files.count);
}

void trace_chain_free(struct trace_chain *chain)
{
	if (!chain)
		return;
	close_files(chain);
	trace_reader_free(chain->reader);
	merged_names_free(&chain->merged);
	free(chain);
}
