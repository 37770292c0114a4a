#include "record/heapscan/thread_roots.h"

#include "record/heapscan/frame_slots.h"
#include "record/heapscan/thread_state.h"

enum {
	MAX_ENDING_FRAMES = 16,
	MAX_WALKED_FRAMES = 4096,
	MOST_OF_OWN_STACK = 256 << 10,
	LARGEST_SIGNAL_FRAME = 16 << 10,
	DESCRIPTOR_REACH = 64,  // a thread pointer may lie just past its descriptor
	MAIN_ENTRY_REACH = 256, // the first thread's outermost frame is this near to its arguments
#ifdef __aarch64__
	RED_ZONE = 0,
#else
	RED_ZONE = 128,
#endif
};

// What the frames of one thread show.
struct frames {
	uint64_t lowest_sp; // on the stack that the thread library gave it
	bool is_on_coroutine;
	bool is_in_start_function;
	// The edges of the frames from the innermost to that of a call of exit() or abort().
	uint64_t ending_edges[MAX_ENDING_FRAMES + 1];
	const struct code_point *ending_points[MAX_ENDING_FRAMES]; // NULL for the program's own
	size_t ending_count;
	uint32_t named_arguments; // of the last, if that is errx() or its like
};

static bool read_word(void *tid, uint64_t address, uint64_t *word)
{
	return proc_read_memory(*(pid_t *)tid, address, word, sizeof(*word)) == sizeof(*word);
}

static bool is_in_function(const struct survey *survey, uint64_t pc, uint64_t function)
{
	const struct mapping *mapping = space_mapping_at(survey->space, pc);
	uint64_t start, end;

	return function && pc >= function && mapping && mapping->file &&
	       module_function_bounds(mapping->file->module, pc - mapping->bias, &start, &end) &&
	       start + mapping->bias == function;
}

static struct frames read_frames(struct thread_roots *roots, const struct survey *survey, pid_t tid,
				 struct unwind_registers frame, const struct thread_stack *home,
				 enum ending_kind ending_kind)
{
	struct frames frames = {UINT64_MAX, .ending_edges = {frame.sp}};
	uint64_t top = home && home->is_main ? home->frames_end + MAIN_STACK_SLACK : 0;
	enum unwind_result result = UNWIND_MORE;
	bool may_be_ending = true;

	for (size_t count = 1; result == UNWIND_MORE && count <= MAX_WALKED_FRAMES; count++) {
		const struct code_point *point =
			space_point(survey->space, tid, 0, frame.pc, frame.at_return_address);
		const uint64_t pc = frame.pc - frame.at_return_address;
		const struct address_range *function =
			range_set_find(&survey->found.ending_functions, pc);
		const struct address_range *on_path = range_set_find(&survey->found.exit_paths, pc);

		if (home && frame.sp >= home->start && frame.sp < home->end)
			frames.lowest_sp = MIN(frames.lowest_sp, frame.sp);
		if (!point)
			break;
		frames.is_in_start_function = frames.is_in_start_function ||
					      (home && is_in_function(survey, pc, home->function));

		struct live_frame live = {frame.sp - (count == 1 ? RED_ZONE : 0), 0, frame.pc,
					  point, tid};

		result = unwind_step(&point->rule, &frame, top, read_word, &tid);
		live.end = frame.sp;
		if (result == UNWIND_MORE && live.end > live.start &&
		    point->rule.kind != RULE_SIGNAL)
			vec_push(&roots->frames, live);
		frames.is_on_coroutine =
			result == UNWIND_WHOLE && (point->rule.kind == RULE_COROUTINE ||
						   (top && point->rule.kind == RULE_OUTERMOST &&
						    top - frame.sp > MAIN_ENTRY_REACH));
		may_be_ending = may_be_ending && result == UNWIND_MORE &&
				count <= MAX_ENDING_FRAMES && point->rule.kind != RULE_SIGNAL &&
				!frame.sp_is_estimate &&
				frame.sp - frames.ending_edges[0] <= MOST_OF_OWN_STACK;
		if (may_be_ending) {
			// An exit handler may end the process, and its variables still count.
			bool is_programs = ending_kind == ENDS_BY_EXIT && !function && !on_path &&
					   !space_is_own_code(survey->space, pc) &&
					   !range_set_find(&survey->found.shared_libc_code, pc);

			frames.ending_edges[count] = frame.sp;
			frames.ending_points[count - 1] = is_programs ? NULL : point;
		}
		// memtrack's own frames are on the way out, even if libc's cannot be unwound.
		if (may_be_ending && ending_kind == ENDS_BY_EXIT &&
		    frames.ending_count == count - 1 && space_is_own_code(survey->space, pc))
			frames.ending_count = count;
		if (may_be_ending && function && function->tag == ending_kind)
			frames.ending_count = count;
		if (may_be_ending && frames.ending_count && on_path && on_path->tag) {
			frames.ending_count = count;
			frames.named_arguments = on_path->tag;
			may_be_ending = false;
		}
	}
	return frames;
}

// exit() and what it calls lie where main's callees were, and their unused slots still hold those
// functions' pointers. Only the registers that they have saved are the program's, and the values
// that errx() or its like has printed.
static void drop_ending_frames(struct thread_roots *roots, const struct frames *frames)
{
	for (size_t i = 0; i < frames->ending_count; i++)
		if (frames->ending_points[i])
			frame_slots_add_unsaved(
				&roots->dead, frames->ending_edges[i], frames->ending_edges[i + 1],
				frames->ending_points[i],
				i + 1 == frames->ending_count ? frames->named_arguments : 0);
}

// libc's frames that call main hold nothing of the program's. They lie where the constructors'
// were, and their unset slots still have those functions' pointers, or the top halves of them.
static void drop_callers_of_main(struct thread_roots *roots, const struct survey *survey)
{
	vec_for_each (frame, &roots->frames)
		if (range_set_find(&survey->found.callers_of_main, frame->pc - 1))
			range_set_add(&roots->dead, frame->start, frame->end, 0);
}

// The stack that the thread was started on.
static const struct thread_stack *home_of(const struct survey *survey,
					  const struct stopped_state *state)
{
	const struct thread_stack *home =
		thread_stack_at(&survey->stacks, state->thread_pointer - DESCRIPTOR_REACH);

	return home ?: thread_stack_at(&survey->stacks, state->frame.sp);
}

// Until a thread returns, this is the result of the last thread that had its stack.
static void drop_old_result(struct thread_roots *roots, const struct thread_stack *stack)
{
	if (stack->result)
		range_set_add(&roots->dead, stack->result, stack->result + sizeof(uint64_t), 0);
}

// A coroutine's stack may be an array in a live frame, with more live frames below it. And a thread
// that is on another stack may have frames anywhere on its own.
static void drop_dead_frames(struct thread_roots *roots, const struct thread_stack *home,
			     const struct frames *frames, uint64_t sp, uint64_t red_zone)
{
	if (home && sp >= home->start && sp < home->end && !frames->is_on_coroutine)
		range_set_add(&roots->dead, home->start, frames->lowest_sp - red_zone, 0);
}

// The kernel has saved the vector registers among the rest, so they are kept only as a whole.
static void drop_handler(struct thread_roots *roots, const struct stopped_state *state,
			 uint64_t context, bool keeps_vectors)
{
	uint64_t end = state->frame.sp - context < LARGEST_SIGNAL_FRAME
			       ? state->frame.sp - RED_ZONE
			       : context + sizeof(ucontext_t);

	range_set_add(&roots->dead, state->handler_sp - RED_ZONE, end, 0);
	if (keeps_vectors)
		range_set_remove(&roots->dead, context, end);
}

// Returns the thread's stack through `home`.
static bool add_thread(struct thread_roots *roots, const struct survey *survey, pid_t tid,
		       struct ending ending, const struct thread_stack **home)
{
	struct stopped_state state;
	const uint64_t context = tid == ending.tid ? ending.signal_context : 0;
	const bool is_exiting = tid == ending.tid && !context;

	if (!thread_state_read(&state, tid, context))
		return false;
	*home = home_of(survey, &state);

	const uint64_t sp = state.frame.sp;
	const struct address_range *own = range_set_find(&survey->heap->own, sp);
	struct frames frames = read_frames(roots, survey, tid, state.frame, *home,
					   is_exiting ? ENDS_BY_EXIT : ENDS_BY_SIGNAL);
	const bool is_ending = is_exiting || (state.is_in_system_call && frames.ending_count);
	// The program has called libc, which keeps no pointer in a vector across a system call.
	const bool is_in_libc =
		is_ending || (state.is_in_system_call &&
			      range_set_find(&survey->found.shared_libc_code, state.frame.pc));

	const size_t first_register = roots->registers.count;

	vec_push(&roots->registers, state.thread_pointer);
	vec_push(&roots->registers, sp);
	drop_dead_frames(roots, *home, &frames, sp, is_ending ? 0 : RED_ZONE);
	if (frames.is_in_start_function)
		drop_old_result(roots, *home);
	if (context)
		drop_handler(roots, &state, context, !is_in_libc);
	if (own)
		range_set_add(&roots->live, sp - RED_ZONE, MIN(own->end, sp + MOST_OF_OWN_STACK),
			      0);
	if (is_ending) {
		thread_state_add_callee_saved(&state, &roots->registers);
		drop_ending_frames(roots, &frames);
	} else {
		thread_state_add_general(&state, &roots->registers);
	}
	thread_state_add_vectors(tid, is_in_libc, &roots->registers);
	vec_push(&roots->threads, {tid, state.thread_pointer, sp, first_register,
				   roots->registers.count - first_register});
	return true;
}

// A stack without a thread is dead only if its thread is known to have ended by itself.
static void drop_ended_thread(struct thread_roots *roots, const struct thread_stack *stack)
{
	if (stack->state == STACK_IN_USE)
		return;

	// Until it is joined, its result counts. On arm64, its own variables lie beyond that.
	uint64_t unused = stack->state == STACK_SPARE ? stack->frames_end : stack->fields_end;

	range_set_add(&roots->dead, stack->start, stack->frames_end, 0);
	range_set_add(&roots->dead, unused, stack->end, 0);
	range_set_add(&roots->spare, unused, stack->end, 0);
}

bool thread_roots_find(struct thread_roots *roots, const struct survey *survey,
		       const struct stopped_threads *threads)
{
	AUTO_FREE bool *has_thread = xcalloc(survey->stacks.count + 1, sizeof(bool));
	pid_t first_tid = (pid_t)proc_status_field(survey->map.tid, "Tgid");
	// In a child that another thread has forked, main's frames are still in use.
	bool has_main_ended = !threads->lacks_some && !survey->heap->is_forked;

	*roots = (struct thread_roots){0};
	vec_for_each (stack, &threads->signal_stacks)
		vec_push(&roots->registers, *stack);
	vec_for_each (tid, &threads->tids) {
		const struct thread_stack *home;

		if (!add_thread(roots, survey, *tid, threads->ending, &home))
			return false;
		if (home)
			has_thread[home - survey->stacks.items] = true;
		has_main_ended &= *tid != first_tid;
	}
	drop_callers_of_main(roots, survey);
	vec_for_each (stack, &survey->stacks) {
		if (has_thread[stack - survey->stacks.items])
			continue;
		drop_ended_thread(roots, stack);
		if (survey->heap->is_forked && stack->state == STACK_IN_USE && !threads->lacks_some)
			drop_old_result(roots, stack);
		if (stack->is_main && has_main_ended)
			range_set_add(&roots->dead, stack->start, stack->frames_end, 0);
	}
	return true;
}

void thread_roots_free(struct thread_roots *roots)
{
	vec_free(&roots->threads);
	vec_free(&roots->frames);
	vec_free(&roots->registers);
	vec_free(&roots->dead);
	vec_free(&roots->live);
	vec_free(&roots->spare);
}
