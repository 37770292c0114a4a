// A stack is unwound with the tables in .eh_frame, and the rule for each address is cached. For
// code without tables, such as musl's, the instructions are followed to their return. The frame
// pointer is used if the function is seen to set one up, as Chromium's do, or if nothing else
// works, as in JIT code.
#include "record/walk.h"

#include <string.h>

enum {
	WINDOW_SIZE = 1 << 15,
	MAX_ALLOCATOR_FRAMES = 64,
	SAVED_BYTES = 56,
	MAX_SIGNAL_FRAMES = 256, // they alone may lead down the stack, and so round in circles
};

struct stack_memory {
	const struct stack_sample *sample;
	const uint8_t *bytes;
	uint64_t start, size;
};

static bool read_held_thread(struct stack_memory *memory, uint64_t address)
{
	static uint8_t window[WINDOW_SIZE];

	if (!memory->sample->thread_is_held)
		return false;
	// A frame's other saved registers lie just below the first one that is read.
	memory->start = MAX(address - 256, address & ~0xfffULL);
	memory->size = proc_read_memory(memory->sample->tid, memory->start, window, sizeof(window));
	memory->bytes = window;
	return memory->start + memory->size >= address + 8;
}

UNWIND_INLINE bool read_word(void *context, uint64_t address, uint64_t *word)
{
	struct stack_memory *memory = context;

	if ((memory->size < 8 || address - memory->start > memory->size - 8) &&
	    !read_held_thread(memory, address))
		return false;
	memcpy(word, memory->bytes + (address - memory->start), sizeof(*word));
	return true;
}

static struct code_point *point_behind_trampoline(const struct stack_sample *sample, uint64_t batch,
						  struct unwind_registers *registers,
						  size_t *passed)
{
	const struct mapping *mapping = space_mapping_at(sample->space, registers->pc);

	if (!mapping || !mapping->is_trampoline || *passed == sample->hijacked_count)
		return NULL;
	registers->pc = sample->hijacked[(*passed)++];
	return space_point(sample->space, sample->tid, batch, registers->pc, true);
}

// A copy comes from another CPU's cache, and a walk would wait for each of its frames in turn.
static void prefetch_frames(const struct frame_ends *ends, const struct stack_memory *memory)
{
	for (size_t i = 0; i < ends->count; i++) {
		uint64_t offset = ends->addresses[i] - memory->start;

		// Saved registers lie just below the return address, and may be in the line before.
		if (offset - SAVED_BYTES < memory->size) {
			prefetch(memory->bytes + offset - SAVED_BYTES);
			prefetch(memory->bytes + offset - 8);
		}
	}
}

// Which of the walk's points make up the stack.
struct walked {
	size_t first, count;
	bool is_whole, has_own_code;
};

static struct walked walk_points(struct walk *walk, const struct stacks *stacks,
				 const struct stack_sample *sample)
{
	struct unwind_registers registers = sample->registers;
	struct stack_memory memory = {sample, sample->copy, registers.sp, sample->copy_size};
	uint64_t first_return = sample->first_return;
	size_t count = 0, first = sample->skipped_frames, trampolines = 0, signals = 0;
	size_t capacity = walk->max_frames + MAX_ALLOCATOR_FRAMES;
	size_t own_frames = 0;
	enum unwind_result result = UNWIND_MORE;
	struct frame_ends *ends = &walk->recent[(size_t)sample->tid % ARRAY_SIZE(walk->recent)];

	prefetch_frames(ends, &memory);
	ends->count = 0;
	vec_reserve(&walk->points, capacity);
	walk->entry_sp = 0;
	while (result == UNWIND_MORE && count + own_frames < capacity &&
	       signals < MAX_SIGNAL_FRAMES) {
		struct code_point *point =
			space_point(sample->space, sample->tid, stacks->batch, registers.pc,
				    registers.at_return_address)
				?: point_behind_trampoline(sample, stacks->batch, &registers,
							   &trampolines);

		if (!point)
			break;
		if (registers.pc == first_return && count < MAX_ALLOCATOR_FRAMES) {
			first = count;
			first_return = 0;
		}
		if (point->rule.kind == RULE_SIGNAL)
			signals++;
		else if (space_is_own_code(sample->space, registers.pc))
			own_frames++;
		else
			walk->points.items[count++] = point;
		result = unwind_step(&point->rule, &registers, sample->stack_top, read_word,
				     &memory);
		if (ends->count < ARRAY_SIZE(ends->addresses))
			ends->addresses[ends->count++] = registers.sp;
		if (point->rule.kind == RULE_OUTERMOST)
			walk->entry_sp = registers.sp;
	}
	first = MIN(first, count);
	return (struct walked){first, count - first, result == UNWIND_WHOLE, own_frames};
}

uint32_t walk_stack(struct walk *walk, struct stacks *stacks, const struct stack_sample *sample)
{
	struct walked walked = walk_points(walk, stacks, sample);

	return stacks_intern(stacks, sample->space, sample->tid, walk->points.items + walked.first,
			     MIN(walked.count, walk->max_frames),
			     !walked.is_whole || walked.count > walk->max_frames);
}

bool walk_meets_own_code(struct walk *walk, const struct stacks *stacks,
			 const struct stack_sample *sample)
{
	return walk_points(walk, stacks, sample).has_own_code;
}
