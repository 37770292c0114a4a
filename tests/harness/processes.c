#include "harness/processes.h"

struct process *processes_get(struct processes *processes, uint64_t pid)
{
	struct map_slot *slot = map_slot(&processes->by_pid, pid);

	if (!slot->pointer) {
		struct process *process = NEW(struct process);

		*process = (struct process){
			.space = NEW(struct address_space), .program = "", .exit_status = -1};
		slot->pointer = process;
	}
	return slot->pointer;
}

static void inherit(struct processes *processes, struct process *child, uint64_t parent_pid)
{
	const struct process *parent = processes_get(processes, parent_pid);

	child->parent_pid = parent_pid;
	child->program = parent->program;
	child->space = NEW(struct address_space);
	map_for_each (block, &parent->space->blocks)
		map_slot(&child->space->blocks, block->key)->value = block->value;
}

void processes_apply(struct processes *processes, const struct event *event)
{
	struct process *process = processes_get(processes, event->pid);

	if (event->type == EVENT_FORK && event->parent_pid) {
		inherit(processes, process, event->parent_pid);
	} else if (event->type == EVENT_EXEC) {
		process->space = NEW(struct address_space);
		process->program = text("%s", path_name(event->program));
	} else if (event->type == EVENT_EXIT) {
		process->exit_status = (int)event->status;
	}
}
