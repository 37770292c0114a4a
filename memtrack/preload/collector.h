// The preload engine's state, shared by its parts:
//
//   engine     starts the command, and works in rounds until the tree has ended
//   greeter    answers each process's hello
//   processes  keeps the process tree, and reports its births, execs and deaths
//   areas      keeps the shared memory of each address space
//   merge      reads all rings in order of time
//   messages   turns a message into an event or an answer
//
// A traced program can write to its shared memory, so nothing read from there is trusted.
#pragma once

#include "preload/doorbell.h"
#include "record/lifecycle.h"

struct process {
	pid_t pid;
	int pidfd;
	struct memory *memory; // NULL until it says hello

	// It has exec'd these, and has not said hello since.
	char *pending_arguments;
	size_t pending_size;
	bool has_ended;
	int status, kernel_status; // from wait or the library, and from /proc; -1 while unknown
	uint64_t peak_rss_bytes, exit_ns;
};

// One thread's ring, as the recorder sees it.
struct stream {
	struct ring *ring;
	struct memory *memory;
	struct process *process; // NULL until the ring has an owner
	pid_t tid;
	uint64_t tail, head, published_tail;
	// Of the message at the tail, while it is due in this round.
	bool is_due;
	uint64_t sort_key;
	size_t length;
	struct move *move;
};

struct memory {
	int fd;
	struct area *area;
	struct space *space;
	struct map stacks; // a hash of frames -> the stack's id
	VEC(struct stream *) streams;
	unsigned int users;
	pid_t own_pid, pid; // of the process that said hello: as it numbers itself, and as we do
	size_t published_mappings;
};

struct collector {
	struct recording *recording;
	struct doorbell doorbell;
	int listener, events;
	struct map processes;
	struct map deaths; // a pid -> when it was last seen to end
	VEC(struct memory *) memories;
	VEC(struct stream *) heap;
	uint64_t round_ns, previous_round_ns, sampled_ns;
	bool has_ended_processes, has_later_messages;
};

struct process *process_find(const struct collector *collector, pid_t pid);
// Reports the birth, unless `parent` is 0.
struct process *process_add(struct collector *collector, pid_t pid, pid_t parent,
			    bool shares_memory, uint64_t time_ns);
void process_report_unseen(struct collector *collector, const struct process *process,
			   const char *reason);
void process_expect_hello(struct process *process, const char *arguments, size_t size);
void process_executed(struct collector *collector, struct process *process);
// Reads its status, as soon as it is known to have ended.
void process_note_end(struct collector *collector, struct process *process);
void process_started_another(struct collector *collector, struct process *process);
void process_remove(struct collector *collector, struct process *process);
void process_sample(struct collector *collector, struct process *process);
// A thread's or a child's id in our namespace, given the one that it has in its own; or 0.
pid_t process_translate_id(pid_t pid, pid_t own_id, bool is_child);

// NULL, with errno set, on failure. `parent` may be NULL.
struct memory *memory_new(struct collector *collector, pid_t pid, pid_t own_pid,
			  const struct memory *parent);
void memory_leave(struct collector *collector, struct process *process);
void memory_map_new_rings(struct collector *collector, struct memory *memory);
void memory_publish_modules(struct memory *memory, pid_t tid);
// A descriptor, or -1 with errno set.
int shared_memory_new(off_t size);

// Reports a failure and returns false.
bool greeter_start(struct collector *collector);
void greeter_answer(struct collector *collector, int channel);

// Reads the messages from before `collector->round_ns`. Returns how many there were.
size_t merge_rings(struct collector *collector);
// Returns whether the thread is waiting for the message to be acted on.
bool message_handle(struct collector *collector, struct stream *stream,
		    const struct message *message, size_t length);
void stream_end_move(struct collector *collector, struct stream *stream, struct trace_event *event);
