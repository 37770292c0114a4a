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

static void inherit(struct processes *processes, struct process *child, const struct event *fork)
{
	const struct process *parent = processes_get(processes, fork->parent_pid);

	child->parent_pid = fork->parent_pid;
	child->shares_memory = fork->shares_memory;
	child->program = parent->program;
	child->command = parent->command;
	child->space = fork->shares_memory ? parent->space : NEW(struct address_space);
	if (fork->shares_memory)
		return;
	map_for_each (block, &parent->space->blocks) {
		union origin origin = {.bits = block->value};

		origin.inherited = true;
		map_slot(&child->space->blocks, block->key)->value = origin.bits;
	}
}

void processes_apply(struct processes *processes, const struct event *event)
{
	struct process *process = processes_get(processes, event->pid);

	if (event->type == EVENT_FORK && event->parent_pid) {
		inherit(processes, process, event);
	} else if (event->type == EVENT_EXEC) {
		process->space = NEW(struct address_space);
		process->has_executed = true;
		process->program = text("%s", path_name(event->program));
		process->command = event->command;
	} else if (event->type == EVENT_EXIT) {
		process->exit_status = (int)event->status;
	}
}
