// Decodes perf's pipe format. One record describes the layout of samples, and the kernel's own
// records follow it.
#pragma once

#include "binary/unwind/step.h"
#include "process/maps.h"

enum perf_record_kind {
	PERF_OTHER,
	PERF_SAMPLE,
	PERF_MAPPING, // of code
	PERF_EXEC,
	PERF_FORK, // of a process or a thread
	PERF_EXIT, // of a thread
	PERF_LOST,
	PERF_LOST_TOTAL, // at the end: one event's losses, which those above mostly told of
	PERF_THROTTLE,
};

struct perf_sample {
	bool in_kernel, has_registers;
	struct unwind_registers registers;
	const uint8_t *stack, *chain;
	size_t stack_size, chain_length;
};

// Its pointers lead into the bytes that were decoded.
struct perf_record {
	enum perf_record_kind kind;
	uint64_t time_ns;
	pid_t pid, tid;
	union {
		struct perf_sample sample;
		struct proc_mapping mapping;
		const char *name; // of an exec
		pid_t parent_pid;
		uint64_t lost;
	};
};

struct perf_layout {
	uint64_t sample_type, user_registers;
};

// `bytes` is a whole record. False if it is damaged.
bool perf_record_decode(struct perf_layout *layout, const uint8_t *bytes, size_t size,
			struct perf_record *record);
