// A process's resident memory as the program's own; see footprints.c. Each call does nothing for a
// process that has had no fork or exec event.
#pragma once

#include "record/recording.h"

// The range holds memtrack's private memory until the process's next exec.
void footprint_exclude(struct recording *recording, pid_t pid, uint64_t start, uint64_t size);
// `measure` gives the bytes of shared memory that memtrack has in a process. It may be NULL.
void footprints_exclude_shared(struct recording *recording,
			       uint64_t (*measure)(void *engine, pid_t pid), void *engine);
// Reads /proc, through a thread of the process. This also happens about ten times a second. Call
// it as the process is about to end, and whenever memtrack's memory in it has grown much.
void footprint_read_peak(struct recording *recording, pid_t pid, pid_t tid);
// For a process that has ended with no chance of that. Its peak is then only a lower bound.
void footprint_note_unread_end(struct recording *recording, pid_t pid);
// For an image that has gone. ru_maxrss also covers the process's earlier images, and from wait()
// its children, so it counts only if it beats all that has been seen of those. After an attach it
// never counts, since it also covers the time before.
void footprint_note_usage(struct recording *recording, pid_t pid, uint64_t max_rss_bytes,
			  bool covers_children);
// The process's own ru_maxrss at a moment when memtrack had at most `shared_bytes` in it.
void footprint_note_earlier_usage(struct recording *recording, pid_t pid, uint64_t max_rss_bytes,
				  uint64_t shared_bytes);
// 0 if it is not known.
uint64_t footprint_peak(const struct recording *recording, pid_t pid);
// For the kernel's events. The first takes memtrack's memory off a TRACE_RSS.
void footprint_take_own_off(struct recording *recording, struct trace_event *event);
bool footprint_is_own(const struct recording *recording, pid_t pid, uint64_t address);
