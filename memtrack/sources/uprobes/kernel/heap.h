// Allocator calls.
//
// One call by the program is one event, whatever the allocator calls inside. So each thread has a
// small stack of the calls under way, and what starts inside one is ignored. operator new is the
// exception: the program's new-handler runs inside it, and it may only forward to malloc. A signal
// handler is not inside either; the recorder marks where one starts.
//
// A probe may fire twice for one hit, when two links cover one address space. Entering a call again
// replaces it, completing it again finds nothing, and the recorder drops a repeated free,
// and a repeated allocation from a probe that is both entry and exit.
#pragma once

#include "binary/allocators/arenas.h"
#include "sources/uprobes/kernel/call_stacks.h"
#include "sources/uprobes/kernel/sampling.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, HASH_FLAGS);
	__uint(max_entries, MAX_SITES);
	__type(key, __u64);
	__type(value, struct site);
} sites SEC(".maps");

// A copy, so that the verifier does not follow each of its two sources as a path of its own.
static __always_inline bool find_site(__u64 key, struct site *site)
{
	const struct shared_state *state = shared_state();

	if (!state)
		return false;

	const struct cached_site *cached = &state->cached_sites[site_cache_index(key)];
	const struct site *found =
		cached->key == key ? &cached->site : bpf_map_lookup_elem(&sites, &key);

	if (found)
		*site = *found;
	return found;
}

// Laid out as the architecture's. The verifier knows a function's context argument by this name.
#ifdef __TARGET_ARCH_arm64
#define pt_regs user_pt_regs
#endif
struct pt_regs {
	__u64 words[34];
};

#ifdef __TARGET_ARCH_arm64
static __always_inline __u64 caller_frame(const struct pt_regs *regs)
{
	return regs->words[REGS_SP];
}

static __always_inline __u64 return_address(const struct pt_regs *regs, __u64 frame)
{
	return regs->words[REGS_SPARE];
}

static __always_inline __u32 x86_flags(const struct pt_regs *regs)
{
	return 0;
}
#else
static __always_inline __u64 caller_frame(const struct pt_regs *regs)
{
	return regs->words[REGS_SP] + 8;
}

static __always_inline __u64 return_address(const struct pt_regs *regs, __u64 frame)
{
	__u64 address = 0;

	bpf_probe_read_user(&address, sizeof(address), (void *)(frame - 8));
	return address;
}

// Carry, parity, zero, sign and overflow, from bit 0 up.
static __always_inline __u32 x86_flags(const struct pt_regs *regs)
{
	__u64 flags = regs->words[REGS_FLAGS];

	return (flags & 1) | (flags >> 1 & 2) | (flags >> 4 & 12) | (flags >> 7 & 16);
}
#endif

// To tell the caller's frame from those of the allocator in which an exit lies.
static __always_inline bool needs_return_address(__u8 flags)
{
	return (flags & (SITE_BY_EXITS | SITE_OWN_EXITS)) == SITE_BY_EXITS;
}

// Whether a return probe has replaced this call's return address. Another tool's may do that,
// although it was attached to another process.
static __always_inline bool is_hijacked(const struct call *call)
{
	struct task_struct *task = current_task();

	return needs_return_address(call->flags) &&
	       BPF_CORE_READ(task, utask, return_instances, orig_ret_vaddr) == call->return_address;
}

// After a longjmp, the program may be deeper in the stack than the call that it left. On x86-64 it
// has then mostly overwritten that call's return address, as only a return probe would otherwise.
static __always_inline bool was_overwritten(const struct pt_regs *regs, const struct call *call)
{
#ifdef __TARGET_ARCH_x86
	return needs_return_address(call->flags) &&
	       !(call->flags & (SITE_CALLS_HANDLER | SITE_RETURN_PROBE)) &&
	       return_address(regs, call->frame) != call->return_address && !is_hijacked(call);
#else
	return false;
#endif
}

// Calls that longjmp left, and those of the same frame that this entry shows to be over. Another
// function entered in the same frame is a tail call, and leaves its caller under way.
static __always_inline void drop_finished_calls(struct thread_state *thread,
						const struct call *entered)
{
#pragma nounroll
	for (int i = 0; i < MAX_CALL_DEPTH; i++) {
		struct call *call = innermost_call(thread);

		if (!call || call->frame > entered->frame)
			return;
		if (call->frame == entered->frame && call->site != entered->site &&
		    (!(call->flags & SITE_BY_EXITS) ||
		     call->return_address == entered->return_address))
			return;
		thread->stack.depth--;
	}
}

// The context can be indexed only by constants. Mostly the first argument is wanted, where it came.
static __always_inline __u64 read_argument(const struct pt_regs *regs, __u32 index)
{
	__u64 first = regs->words[REGS_FIRST_ARGUMENT];

	KEEP_IN_REGISTER(first);
	return index == REGS_FIRST_ARGUMENT ? first : read_register(regs, index);
}

static __always_inline __u64 read_result(const struct pt_regs *regs, __u32 index)
{
	__u64 usual = regs->words[REGS_RESULT];

	KEEP_IN_REGISTER(usual);
	return index == REGS_RESULT ? usual : read_register(regs, index);
}

static __always_inline void read_arguments(const struct pt_regs *regs, const struct site *site,
					   struct call *call)
{
	if (site->size_register != NO_INDEX)
		call->size = read_argument(regs, site->size_register);
	if (site->count_register != NO_INDEX) {
		__u64 count = read_register(regs, site->count_register);
		bool is_zero = !count || !call->size;

		call->size *= count;
		// Such a call fails. It must not look like realloc(p, 0), which frees.
		if (!call->size && !is_zero)
			call->size = ~0ULL;
	}
	if (site->pointer_register != NO_INDEX)
		call->pointer = read_argument(regs, site->pointer_register);
	if (site->out_register != NO_INDEX)
		call->out = read_register(regs, site->out_register);
	if (site->heap_register != NO_INDEX)
		call->heap = read_register(regs, site->heap_register);
}

static __always_inline void enter_call(const struct pt_regs *regs, const struct site *site,
				       struct thread_state *thread, __u32 tid)
{
	struct call entered = {
		.frame = caller_frame(regs) + site->entry_pushed_bytes,
		.site = regs->words[REGS_PC] - site->entry_distance,
		.function = site->function,
		.kind = site->kind,
		.flags = site->flags,
	};

	follow_stack(thread, tid, entered.frame);
	if (site->flags & SITE_RETURN_PROBE) {
		struct task_struct *task = current_task();

		thread->has_high_signal_stack = CURRENT_FIELD(task, sas_ss_sp) > entered.frame;
	}
	if (thread->stack.depth || needs_return_address(site->flags))
		entered.return_address = return_address(regs, entered.frame);

	struct call *outer = innermost_call(thread);

	if (outer && outer->frame == entered.frame &&
	    outer->return_address != entered.return_address && is_hijacked(outer))
		entered.return_address = outer->return_address;
	drop_finished_calls(thread, &entered);
	outer = innermost_call(thread);
	if (outer && outer->frame == entered.frame) {
		outer->flags |= site->flags & SITE_RETURN_PROBE;
	} else if (outer && was_overwritten(regs, outer)) {
		thread->stack.depth--;
		outer = innermost_call(thread);
	}
	if (outer && outer->kind == SITE_SIGNAL)
		outer = NULL;
	if (outer && !(outer->flags & SITE_CALLS_HANDLER))
		return;
	// A tail call: the stack has a trampoline in it until the caller's return probe reports it.
	if (outer && outer->frame == entered.frame && (site->flags & SITE_OWN_EXITS) &&
	    !(outer->flags & SITE_BY_EXITS))
		return;
	read_arguments(regs, site, &entered);
	if (entered.out && site->kind == SITE_REALLOC) {
		__u64 old_block = 0;

		bpf_probe_read_user(&old_block, sizeof(old_block), (void *)entered.out);
		entered.pointer = old_block;
	}
	entered.origin = thread->stack.depth;
	if (site->kind == SITE_FREE) {
		if (entered.pointer)
			emit_small(RECORD_FREE, tid, site->function, entered.pointer);
		if (!(site->flags & (SITE_RETURN_PROBE | SITE_BY_EXITS)))
			return;
		entered.origin = NO_INDEX;
	} else if (outer && (entered.size >= outer->size || entered.frame == outer->frame)) {
		// This is operator new getting its memory. A new-handler asks for less than failed.
		bool forwarded = (outer->flags & SITE_FORWARDS) || entered.frame == outer->frame;

		entered.origin = forwarded ? outer->origin : NO_INDEX;
	} else if (site->kind == SITE_REALLOC && entered.pointer) {
		emit_small(RECORD_MOVE_BEGIN, tid, site->function, entered.pointer);
	}

	struct call *slot = call_at(thread, thread->stack.depth);

	if (!slot) {
		count_lost(LOSS_TOO_DEEP);
		return;
	}
	*slot = entered;
	thread->stack.depth++;
}

static __always_inline bool concerns_heap(__u8 kind)
{
	return kind == SITE_HEAP || kind == SITE_CONTROL;
}

static __always_inline __u64 heap_result(const struct call *call, __u64 result)
{
	__u32 arena = 0;

	if (call->kind == SITE_HEAP)
		return HEAP_RESULT | result;
	if ((__u32)result)
		return 0;
	return HEAP_RESULT |
	       (bpf_probe_read_user(&arena, sizeof(arena), (void *)call->pointer) ? 0 : arena + 1);
}

// The block that a call gave, or 0 if it failed.
static __always_inline __u64 block_of(const struct call *call, __u64 result)
{
	__u64 block = 0;

	if (concerns_heap(call->kind))
		return heap_result(call, result);
	if (call->kind == SITE_RESIZE)
		return result >= call->size ? call->pointer : 0;
	if (!call->out)
		return result;
	if (call->kind == SITE_STRING) // it has filled the caller's buffer
		return 0;
	if (!(__u32)result && bpf_probe_read_user(&block, sizeof(block), (void *)call->out))
		count_lost(LOSS_UNREADABLE);
	return block;
}

// For a call that gave no block. Returns whether it wanted one.
static __always_inline bool end_without_block(const struct call *call, __u32 tid)
{
	bool freed = !call->size || (call->flags & SITE_FREES_ON_FAILURE);

	if (call->kind == SITE_REALLOC && call->pointer)
		emit_small(freed ? RECORD_FREE : RECORD_MOVE_FAILED, tid, call->function,
			   call->pointer);
	return call->size && (call->kind == SITE_ALLOC || call->kind == SITE_REALLOC);
}

static __always_inline void measure_string(struct call_record *record)
{
	struct shared_state *state = shared_state();
	long size = state ? bpf_probe_read_user_str(state->scratch, sizeof(state->scratch),
						    (void *)record->head.address)
			  : 0;

	record->size = size;
	if (size <= 0 || size == MAX_MEASURED_STRING)
		record->head.flags |= RECORD_UNMEASURED;
}

// Ends the call in `frame`, and returns the index of the call to report, or NO_INDEX.
// `*result` becomes its block, or 0 if it failed.
static __always_inline __u32 leave_call(struct thread_state *thread, __u32 tid, __u64 frame,
					bool at_exit, __u64 *result)
{
	struct call *call = NULL;

#pragma nounroll
	for (int i = 0; i <= MAX_CALL_DEPTH; i++) {
		call = innermost_call(thread);
		if (!call || call->frame >= frame)
			break;
		thread->stack.depth--;
	}
	if (!call || call->frame != frame || !(call->flags & SITE_BY_EXITS) == at_exit)
		return NO_INDEX;

	__u32 origin = call->origin;

	*result = block_of(call, *result);
	if (*result && origin != NO_INDEX) {
		thread->stack.depth = origin;
		return origin;
	}
	if (origin != --thread->stack.depth || !end_without_block(call, tid))
		origin = NO_INDEX;
	// The functions that tail-called this one have returned with it.
#pragma nounroll
	for (int i = 0; i < MAX_CALL_DEPTH; i++) {
		call = innermost_call(thread);
		if (!call || call->frame != frame)
			break;
		thread->stack.depth--;
	}
	return origin;
}

// An exit may be that of a function that the call forwards to, with a return probe on it. This is
// global, so that the verifier does not follow the rest of its caller once for each branch here.
__noinline __u64 displaced_return(__u32 flags, __u64 return_address)
{
	if ((flags & RECORD_AT_RETURN) || !return_address)
		return 0;

	struct task_struct *task = current_task();

	return BPF_CORE_READ(task, utask, return_instances, orig_ret_vaddr);
}

// Reports the call at `index`, which has just ended with `block`, or failed. The stack is taken
// here and not on entry, since it has no trampoline in it now.
__noinline int report_call(struct pt_regs *regs, __u32 tid, __u32 index, __u64 block, __u32 flags)
{
	struct thread_state *thread = find_thread(tid);
	struct call *call = thread ? call_at(thread, index) : NULL;

	if (!call)
		return 0;
	if (concerns_heap(call->kind)) {
		emit_small(RECORD_HEAP, tid, call->function, block);
		return 0;
	}

	struct call_record record = {
		.head = {!block          ? RECORD_FAILED
			 : call->pointer ? RECORD_REALLOC
					 : RECORD_ALLOC,
			 flags, call->function, tid, 0, block},
		.size = call->size,
		.old_address = call->pointer,
		.heap = call->flags & SITE_ARENA_FLAGS ? arena_in_flags(call->heap) : call->heap,
		.pc = regs->words[REGS_PC],
		.sp = regs->words[REGS_SP],
		.fp = regs->words[REGS_FP],
		.spare = regs->words[REGS_SPARE],
		.returns = {needs_return_address(call->flags) ? call->return_address : 0},
	};

	record.returns[1] = displaced_return(flags, record.returns[0]);
	if (call->kind == SITE_STRING)
		measure_string(&record);
	if (!block || (record.head.flags & RECORD_UNMEASURED) || is_sampled(thread, record.size))
		emit_call(&record, thread);
	else if (record.old_address)
		emit_small(RECORD_FREE, tid, record.head.function, record.old_address);
	return 0;
}

__noinline int complete_call(struct pt_regs *regs, __u32 tid, __u64 frame, __u64 result,
			     __u32 at_exit)
{
	struct thread_state *thread = find_thread(tid);

	if (!thread)
		return 0;
	follow_stack(thread, tid, frame);

	__u32 index = leave_call(thread, tid, frame, at_exit, &result);

	if (index != NO_INDEX)
		report_call(regs, tid, index, result, at_exit ? 0 : RECORD_AT_RETURN);
	if (thread->hold_on_return && !thread->stack.depth)
		emit_small(RECORD_RETURNED, tid, 0, 0);
	return 0;
}

// An exception is being made, so no call that runs a new-handler is going to return. Returns the
// index of the operator new that has failed, or NO_INDEX.
static __always_inline __u32 abandon_throwing_calls(struct thread_state *thread)
{
	__u32 failed = NO_INDEX;

#pragma nounroll
	for (int i = 0; i < MAX_CALL_DEPTH; i++) {
		struct call *call = innermost_call(thread);

		if (!call || !(call->flags & SITE_BY_EXITS))
			break;
		if (call->flags & SITE_CALLS_HANDLER)
			failed = call->origin;
		thread->stack.depth--;
	}
	return failed;
}

// The heap that a call of mallctl or mallctlbymib clears, selects or creates, or 0.
__noinline int read_control(__u64 name, __u64 mib_length, __u64 new_value)
{
	union {
		char text[ARENA_NAME_SIZE];
		unsigned long long mib[ARENA_MIB_LENGTH];
	} copy = {0};
	__u32 arena = 0;

	if (mib_length == ARENA_MIB_LENGTH &&
	    !bpf_probe_read_user(copy.mib, sizeof(copy.mib), (void *)name))
		return (int)arena_cleared_by_mib(copy.mib);
	if (mib_length == ARENA_SELECTION_MIB_LENGTH) {
		if (bpf_probe_read_user(copy.mib, ARENA_SELECTION_MIB_LENGTH * sizeof(*copy.mib),
					(void *)name) ||
		    !arena_is_selected_by_mib(copy.mib))
			return 0;
	} else if (mib_length ||
		   bpf_probe_read_user_str(copy.text, sizeof(copy.text), (void *)name) < 0) {
		return 0;
	} else if (!arena_is_selected_by(copy.text)) {
		return arena_is_created_by(copy.text) ? ARENA_CREATED
						      : (int)arena_cleared_by(copy.text);
	}
	if (bpf_probe_read_user(&arena, sizeof(arena), (void *)new_value))
		return 0;
	return (int)(ARENA_SELECTED + arena + 1);
}

// Returns whether the call is to be followed until it returns.
static __always_inline bool report_heap_call(const struct pt_regs *regs, const struct site *site,
					     __u32 tid)
{
	if (site->heap_register == NO_INDEX)
		return true;

	__u64 heap = read_register(regs, site->heap_register);

	if (site->kind == SITE_CONTROL)
		heap = (__u32)read_control(heap,
					   site->count_register == NO_INDEX
						   ? 0
						   : read_register(regs, site->count_register),
					   read_register(regs, site->out_register));
	if (heap)
		emit_small(RECORD_HEAP, tid, site->function, heap);
	return heap && (site->flags & (SITE_RETURN_PROBE | SITE_BY_EXITS));
}

// From Linux 6.13, a program's variables may live in a stack that belongs to the CPU. A uprobe can
// be preempted, and the next thread to run it there then overwrites them, so that events vanish.
// A program with a tail call keeps the thread's own stack, even if the call is dead code.
static __always_inline void keep_own_stack(struct pt_regs *regs)
{
	if (settings.never)
		bpf_tail_call(regs, NULL, 0);
}

SEC("uprobe")
int on_probe(struct pt_regs *regs)
{
	keep_own_stack(regs);

	__u32 tid = current_tid();

#ifdef DIRECT
	// With uprobe_multi it serves return probes too: loading on_return would take half as long
	// again.
	if (settings.multi && bpf_get_attach_cookie(regs) == RETURN_COOKIE) {
		complete_call(regs, tid, regs->words[REGS_SP], regs->words[REGS_RESULT], false);
		return 0;
	}
#endif

	struct thread_state *thread = find_thread(tid);

	if (!thread)
		return 0;

	struct site copy;
	const struct site *site = &copy;

	if (!find_site(site_key(regs->words[REGS_PC], thread->layout), &copy))
		return 0;
	if (site->kind == SITE_LOADER)
		emit_small(RECORD_LOADER, tid, 0, 0);
	else if (site->kind == SITE_PTRACE || site->kind == SITE_EXEC)
		emit_small(site->kind == SITE_PTRACE ? RECORD_PTRACE : RECORD_EXEC, tid,
			   read_register(regs, site->size_register),
			   read_register(regs, site->pointer_register));
	else if (site->kind == SITE_EXCEPTION)
		report_call(regs, tid, abandon_throwing_calls(thread), 0, 0);
	else if (concerns_heap(site->kind) ? report_heap_call(regs, site, tid)
					   : site->kind != SITE_EXIT_ONLY)
		enter_call(regs, site, thread, tid);
	if ((site->exit_condition >> x86_flags(regs) & 1) &&
	    (thread->stack.depth || has_parked_calls()))
		complete_call(regs, tid, regs->words[REGS_SP] + site->exit_frame_offset,
			      read_result(regs, site->result_register), true);
	return 0;
}

SEC("uretprobe")
int on_return(struct pt_regs *regs)
{
	keep_own_stack(regs);
	complete_call(regs, current_tid(), regs->words[REGS_SP], regs->words[REGS_RESULT], false);
	return 0;
}
