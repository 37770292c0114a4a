#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "record/state.h"
#include "util/log.h"

enum {
	FAILED_STATUS = 125
};

// The file is not emptied yet: a run that never starts must leave an earlier trace alone.
static bool open_output(struct recording *recording)
{
	const char *path = recording->options->output;

	if (recording->options->store)
		return true;
	if (!strcmp(path, "-")) {
		log_error("the standard output belongs to the command; for a pipe use -o >(gzip "
			  ">t.gz), "
			  "and for a file of that name -o ./-");
		return false;
	}
	user_rights_begin(&recording->user);
	recording->output = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	recording->created_output = recording->output >= 0;
	if (recording->output < 0 && errno == EEXIST)
		recording->output = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
	user_rights_end(&recording->user);
	if (recording->output < 0)
		log_error("cannot write %s: %m; choose another file with -o", path);
	return recording->output >= 0;
}

// Each live process costs a few descriptors. The command keeps the limit that it came with.
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

struct recording *recording_open(const struct record_options *options)
{
	struct recording *recording = xmalloc(sizeof(*recording));

	*recording = (struct recording){
		.options = options,
		.launch.channel = -1,
		.signals.fd = -1,
		.output = -1,
		.files.debug_search = &options->debug_search,
		.stacks.batch = 1,
		.walk.max_frames = options->max_frames,
		.order.stacks = &recording->stacks,
		.paused = options->regions,
		.failed = true,
	};
	if (!proc_is_ours()) {
		log_error("/proc does not show this pid namespace; mount one that does "
			  "(unshare --mount-proc)");
		return recording;
	}
	if (!user_find(&recording->user, options->keep_root) ||
	    (options->command &&
	     !launch_prepare(&recording->launch, options->command, &recording->user)) ||
	    !open_output(recording))
		return recording;
	signals_start(&recording->signals, options->command ? recording->launch.pid : 0);
	raise_descriptor_limit();
	recording->failed = false;
	return recording;
}

void recording_begin(struct recording *recording, struct trace_info info)
{
	const struct record_options *options = recording->options;
	struct stat status;

	recording->engine = info.engine;
	info.flags |= recording->added_flags | (options->stacks ? TRACE_HAS_STACKS : 0) |
		      (options->rss ? TRACE_HAS_RSS : 0) | (options->mmap ? TRACE_HAS_MMAP : 0) |
		      (options->regions ? TRACE_HAS_REGIONS : 0) |
		      (options->leak_check ? TRACE_HAS_LEAK_CHECK : 0) |
		      (options->holders ? TRACE_HAS_HOLDERS : 0) |
		      (options->resident ? TRACE_HAS_RESIDENCY : 0) |
		      (options->command ? 0 : TRACE_ATTACHED);
	recording->footprints.are_wanted = !(info.flags & TRACE_HAS_SAMPLES);
	info.sample_bytes = options->sample_bytes;
	info.page_size = (uint32_t)getpagesize();
	info.start_ns = recording->start_ns = recording->flushed_ns =
		info.start_ns ?: monotonic_ns();
	info.start_unix_ns = unix_ns() - (monotonic_ns() - info.start_ns);
	if (!fstat(recording->output, &status) && S_ISREG(status.st_mode) && status.st_size &&
	    ftruncate(recording->output, 0))
		recording->write_error = -errno;
	recording->writer =
		options->store ? options->store->begin(options->store->context, recording, &info)
			       : trace_writer_new(TAKE_FD(recording->output), &info);
	recording->stacks.writer = recording->writer;
	if (options->max_size && options->max_size != UINT64_MAX)
		trace_writer_limit_size(recording->writer, options->max_size);
}

bool recording_is_nameless(const struct recording *recording)
{
	const char *path = recording->options->output;

	return !strncmp(path, "/proc/", 6) || !strcmp(path, "/dev/null");
}

static bool finish_trace(struct recording *recording)
{
	const char *path = recording->options->output;
	// A service may have been down for all the time that its cgroup was watched.
	bool expects_allocator = recording->options->command || recording->options->pids.count ||
				 recording->lifecycle.unseen_count;
	enum trace_ending ending = recording->failed ? TRACE_ENDED_FAILED
				   : !recording->lifecycle.saw_allocator && expects_allocator
					   ? TRACE_ENDED_NO_ALLOCATOR
					   : TRACE_ENDED_WHOLE;

	blind_spots_finish(recording);
	order_flush(&recording->order, true);

	int error = trace_writer_finish(recording->writer, ending,
					recording->ended_ns ?: monotonic_ns());

	error = recording->write_error ?: error;
	if (error == -ETIMEDOUT)
		log_error("the reader of %s has stalled, so the trace is cut; write to a file",
			  path);
	else if (error)
		log_error(
			"cannot write %s: %s; it holds the recording up to that point. Make room, "
			"or choose another %s with -o",
			path, strerror(-error), recording->options->store ? "folder" : "file");
	else if (recording->lifecycle.lost)
		log_error("%lu events were lost, so %s is incomplete", recording->lifecycle.lost,
			  path);
	else if (ending == TRACE_ENDED_NO_ALLOCATOR)
		log_error("no process had an allocator that could be seen, so %s is incomplete",
			  path);
	else if (ending == TRACE_ENDED_WHOLE && isatty(STDERR_FILENO) &&
		 !recording_is_nameless(recording))
		log_note("recorded to %s; see it with `memtrack report %s`", path, path);
	return !error && !recording->lifecycle.lost && ending == TRACE_ENDED_WHOLE;
}

int recording_close(struct recording *recording)
{
	bool whole = recording->writer ? finish_trace(recording) : !recording->failed;
	int status = whole ? recording->lifecycle.command_status : FAILED_STATUS;

	launch_cancel(&recording->launch);
	if (!recording->writer && recording->created_output) {
		user_rights_begin(&recording->user);
		unlink(recording->options->output);
		user_rights_end(&recording->user);
	}
	cleanup_close(&recording->output);
	cleanup_close(&recording->signals.fd);
	order_free(&recording->order);
	stacks_free(&recording->stacks);
	vec_free(&recording->walk.points);
	vec_free(&recording->services);
	vec_free(&recording->sources);
	map_free(&recording->own_frees.blocks);
	vec_free(&recording->function_ids);
	map_free(&recording->aligning_ids);
	// The code files, and so the recording that holds them, are left to the exit: freeing them
	// is slow, and one may still be being read.
	user_free(&recording->user);
	process_for_each (process, recording, PART_DESCRIPTION) {
		descriptions_forget(recording, process->pid);
		footprints_forget(recording, process->pid);
	}
	pressure_free(recording);
	processes_free(&recording->processes);
	lifecycle_free(&recording->lifecycle);
	return status;
}

void recording_fail(struct recording *recording)
{
	recording->failed = true;
}

bool recording_has_failed(const struct recording *recording)
{
	return recording->failed;
}

bool recording_has_begun(const struct recording *recording)
{
	return recording->writer;
}

bool recording_is_full(const struct recording *recording)
{
	return trace_writer_is_full(recording->writer);
}

bool recording_is_paused(const struct recording *recording)
{
	return recording->paused;
}

bool recording_writes_to(const struct recording *recording, int fd)
{
	struct stat ours, other;

	return !fstat(recording->output, &ours) && !fstat(fd, &other) &&
	       ours.st_dev == other.st_dev && ours.st_ino == other.st_ino;
}

void recording_set_end(struct recording *recording, uint64_t time_ns)
{
	recording->ended_ns = recording->ended_ns ?: time_ns;
}

const struct record_options *recording_options(const struct recording *recording)
{
	return recording->options;
}

const struct user *recording_user(const struct recording *recording)
{
	return &recording->user;
}

struct code_files *recording_files(struct recording *recording)
{
	return &recording->files;
}

struct stacks *recording_stacks(struct recording *recording)
{
	return &recording->stacks;
}

struct walk *recording_walk(struct recording *recording)
{
	return &recording->walk;
}

void recording_add_flags(struct recording *recording, uint32_t flags)
{
	recording->added_flags |= flags;
}
