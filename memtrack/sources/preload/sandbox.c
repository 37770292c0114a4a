#include "sources/preload/sandbox.h"

#include "process/proc.h"
#include "sources/preload/inject/filters.h"
#include "sources/preload/inject/seccomp.h"

static bool depends_on_address(const struct sock_filter *program, size_t length)
{
	for (const struct sock_filter *step = program; step < program + length; step++)
		if (step->code == (BPF_LD | BPF_W | BPF_ABS) &&
		    step->k - offsetof(struct seccomp_data, instruction_pointer) < sizeof(uint64_t))
			return true;
	return false;
}

static bool suits_library(const struct sock_filter *program, size_t length)
{
	for (size_t i = 0; i < library_call_count; i++) {
		uint32_t action = seccomp_action_for(program, length, &library_calls[i]);

		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return !depends_on_address(program, length);
}

bool sandbox_to_come_suits_library(pid_t tid, uint64_t address)
{
	static struct sock_filter program[BPF_MAXINSNS];
	struct sock_fprog header;

	if (proc_read_memory(tid, address, &header, sizeof(header)) != sizeof(header) ||
	    header.len > BPF_MAXINSNS)
		return false;

	size_t size = header.len * sizeof(*program);

	return proc_read_memory(tid, (uintptr_t)header.filter, program, size) == size &&
	       suits_library(program, header.len);
}

bool sandbox_of_tracee_suits_library(pid_t tid)
{
	static struct sock_filter program[BPF_MAXINSNS];
	uint64_t count = proc_status_field(tid, "Seccomp_filters");

	// The oldest comes first.
	for (uint64_t i = proc_status_field(getpid(), "Seccomp_filters"); i < count; i++) {
		long length = seccomp_read_filter(tid, (long)i, program);

		if (length >= 0 && !suits_library(program, (size_t)length))
			return false;
	}
	return true;
}
