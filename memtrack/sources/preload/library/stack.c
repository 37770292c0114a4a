// Every address is checked before it is read. For code without unwind tables, the frame pointer is
// followed if the file's functions keep one, and otherwise the instructions are read up to the
// function's return. If that fails, the thread asks the recorder, and waits.
#include "sources/preload/library/stack.h"

#include "binary/allocators/entry_points.h"
#include "binary/unwind/lookup.h"
#include "binary/unwind/return_search.h"
#include "binary/unwind/step.h"
#include "sources/preload/library/delivery.h"
#include "sources/preload/library/hooks.h"
#include "sources/preload/library/own_image.h"
#include "sources/preload/library/plain_frames.h"

enum {
	RULE_SET_BITS = 11,
	RULE_WAYS = 4,
	DEEP_FRAMES = 20,
	WALKS_BETWEEN_TRIES = 16,
	SMALLEST_PAGE = 4096,
	MAX_SIGNAL_FRAMES = 256,
	MAX_RELATED_FRAMES = 4096,
	MOST_THREAD_VARIABLES = 1 << 20, // in bytes, between a stack and its thread pointer
};

#define KEY_BEING_WRITTEN 1

// Shared by all threads without a lock: a reader checks that the key did not change as it read.
static struct cached_rule {
	uint64_t key;
	struct unwind_rule rule;
} __attribute__((aligned(32))) rules[RULE_WAYS << RULE_SET_BITS];

static bool find_module(uint64_t address, struct shared_module *found)
{
	const struct shared_area *area = session->area;

	if (is_our_code(address)) {
		*found = own_image_module();
		return true;
	}
	if (!area)
		return false;

	uint32_t version = LOAD(area->modules_version);
	size_t low = 0, high = MIN(area->module_count, MAX_MODULES);

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		*found = area->modules[middle];
		if (address < found->start)
			high = middle;
		else if (address >= found->end)
			low = middle + 1;
		else
			break;
	}
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return low < high && !(version & 1) && LOAD(area->modules_version) == version;
}

struct rule_search {
	uint64_t frame;
	struct unwind_rule rule;
};

// As unwind_guess(), but it gives up at a rare instruction, and at a jump to a trampoline.
static __attribute__((noinline)) struct unwind_rule guess_rule(const struct span *code, uint64_t pc,
							       bool is_return_address)
{
	struct search_path paths[64];
	uint64_t far[256];
	const struct return_search search = {x86_64_skim,       true,           paths, far,
					     ARRAY_SIZE(paths), ARRAY_SIZE(far)};

	return return_search_run(
		&search, &(struct code){ARCH_NATIVE, code->bytes, code->address, code->size}, pc,
		is_return_address);
}

static void search_cfi(void *context)
{
	struct rule_search *search = context;
	bool is_return_address = !(search->frame & FRAME_INTERRUPTED);
	uint64_t pc = search->frame & ~FRAME_INTERRUPTED;
	struct shared_module module;

	if (!find_module(pc - is_return_address, &module))
		return;

	struct cfi_table table = {
		.frames = {(const uint8_t *)module.frames, module.frames_size, module.frames},
		.header = {(const uint8_t *)module.header, module.header_size, module.header},
	};
	struct span code = {(const uint8_t *)module.start, module.end - module.start, module.start};

	search->rule = unwind_lookup(&table, &code, pc, is_return_address);
	if (search->rule.kind != RULE_NONE || !module.guessing)
		return;
	if (module.guessing == GUESS_FRAME_POINTER && is_return_address)
		search->rule.kind = RULE_FRAME_POINTER;
	else
		search->rule = guess_rule(&code, pc, is_return_address);
}

static void cache_rule(struct cached_rule *set, uint64_t key, const struct unwind_rule *rule)
{
	static unsigned int next_victim;
	struct cached_rule *slot = set;

	while (slot < set + RULE_WAYS && LOAD(slot->key) >> 48 == key >> 48)
		slot++;
	if (slot == set + RULE_WAYS)
		slot = &set[__atomic_fetch_add(&next_victim, 1, __ATOMIC_RELAXED) % RULE_WAYS];

	uint64_t former = LOAD(slot->key);

	if (former != KEY_BEING_WRITTEN && SWAP_IF(slot->key, former, KEY_BEING_WRITTEN)) {
		slot->rule = *rule;
		STORE(slot->key, key);
	}
}

// What CFI in memory does not cover (JIT code, musl, trampolines) is the recorder's to work out.
static COLD struct unwind_rule learn_rule(struct ring *ring, uint64_t frame,
					  struct cached_rule *set, uint64_t key)
{
	struct rule_search search = {frame, {.kind = RULE_NONE}};

	call_on_own_stack(search_cfi, &search, ring_stack_top(ring));
	if (search.rule.kind == RULE_NONE) {
		if (!message_say(ring, MESSAGE_RULE, frame, true))
			return search.rule;
		search.rule = ring->answer;
	}
	cache_rule(set, key, &search.rule);
	return search.rule;
}

UNWIND_INLINE struct unwind_rule rule_for(struct ring *ring, uint64_t frame, uint64_t salt)
{
	uint64_t key = frame ^ salt;
	struct cached_rule *set =
		&rules[(size_t)((uint32_t)frame * 0x9e3779b1U >> (32 - RULE_SET_BITS)) * RULE_WAYS];
	struct unwind_rule rule;

	for (struct cached_rule *slot = set; slot < set + RULE_WAYS; slot++)
		if (likely(LOAD(slot->key) == key)) {
			rule = slot->rule;
			__atomic_thread_fence(__ATOMIC_ACQUIRE);
			if (likely(LOAD(slot->key) == key))
				return rule;
		}

	return learn_rule(ring, frame, set, key);
}

// Wrong CFI or a wild frame pointer must not crash the program, so every read is checked.
struct readable {
	uintptr_t start, size;
};

UNWIND_INLINE bool read_word(void *context, uint64_t address, uint64_t *word)
{
	struct readable *readable = context;

	if (unlikely(address - readable->start >= readable->size)) {
		uintptr_t page = address & ~(uintptr_t)(SMALLEST_PAGE - 1);

		if (address % 8 || !is_readable(page))
			return false;
		*readable = (struct readable){page, SMALLEST_PAGE - 7};
	}
	__builtin_memcpy(word, (const void *)address, sizeof(*word));
	return true;
}

// Only start-up code without CFI needs this: the loader's, and musl's for threads.
static COLD uintptr_t find_stack_top(const struct thread *thread)
{
	pthread_t (*self)(void) = (void *)settings.pthread_self;
	int (*describe)(pthread_t, pthread_attr_t *) = (void *)settings.pthread_getattr_np;
	int (*stack_of)(pthread_attr_t *, void **, size_t *) =
		(void *)settings.pthread_attr_getstack;
	pthread_attr_t attributes;
	void *base;
	size_t size;

	if (!self || !describe || !stack_of || session_is_first_thread(thread) ||
	    describe(self(), &attributes) || stack_of(&attributes, &base, &size))
		return settings.main_stack_top;
	return (uintptr_t)base + size;
}

// Whatever is cached by address is suspect once code has been unloaded. That may have happened
// unseen between two sessions, too.
static uint32_t generation_now, seen_unloads, seen_epoch;

static COLD void start_generation(uint32_t unloads)
{
	// A forked child has the same code as its parent, unless that was attached to.
	if (unloads || thread_table) {
		plain_frames_forget();
		__atomic_fetch_add(&generation_now, 1, __ATOMIC_SEQ_CST);
	}
	STORE(seen_unloads, unloads);
	STORE(seen_epoch, session->epoch);
}

static inline uint32_t code_generation(void)
{
	const struct shared_area *area = session->area;
	uint32_t unloads = area ? LOAD(area->unloads) : 0;

	if (unlikely(LOAD(seen_unloads) != unloads || LOAD(seen_epoch) != session->epoch))
		start_generation(unloads);
	return LOAD(generation_now);
}

static inline uint64_t first_hash(uint64_t generation)
{
	return (generation + 1) * 0x9e3779b97f4a7c15ULL;
}

// Addresses leave these bits free; the lowest of them keeps a key from looking empty.
static uint64_t salt_of(uint64_t generation)
{
	return (generation % 0x3fff + 1) << 48;
}

static inline struct unwind_registers registers_of(const struct caller *caller)
{
	return (struct unwind_registers){
		.pc = unwind_strip_signature(caller->return_address),
		.sp = (uintptr_t)(caller + 1),
		.fp = caller->fp,
#ifndef __aarch64__
		.spare = caller->spare,
#endif
		.at_return_address = true,
	};
}

static inline uint64_t frame_of(const struct unwind_registers *registers)
{
	return registers->pc | (registers->at_return_address ? 0 : FRAME_INTERRUPTED);
}

static inline bool is_on_known_stack(const struct thread *thread, const struct caller *caller)
{
	return (uintptr_t)(caller + 1) - thread->stack_low < thread->stack_high - thread->stack_low;
}

static COLD struct unwind_registers outside_trampoline(struct unwind_registers registers)
{
	hooks_leave_trampoline(&registers.pc, &registers.sp);
	return registers;
}

enum stack_relation stack_relation(struct thread *thread, struct ring *ring,
				   const struct caller *caller)
{
	struct unwind_registers registers = registers_of(caller);
	const uintptr_t marked = (uintptr_t)thread->mark.caller;
	const uint64_t salt = salt_of(code_generation());
	struct readable readable = {0};
	enum unwind_result result = UNWIND_MORE;

	thread->stack_top = thread->stack_top ?: find_stack_top(thread);
	for (int i = 0; i < MAX_RELATED_FRAMES && result == UNWIND_MORE; i++) {
		if (registers.pc - (uintptr_t)enter < (uintptr_t)(enter_end - enter)) {
			const struct hook *hook = ((const struct caller *)registers.sp)->hook;

			if (registers.sp == marked)
				return RELATION_INSIDE;
			if (hook->kind == HOOK_ALLOCATOR && !(hook->traits & TRAIT_CALLS_HANDLER))
				return RELATION_INSIDE_OTHER;
		}
		if (registers.pc >> 48)
			return RELATION_UNKNOWN;

		struct unwind_rule rule = rule_for(ring, frame_of(&registers), salt);

		if (rule.kind == RULE_SIGNAL)
			return RELATION_HANDLER;
		result = unwind_step(&rule, &registers, thread->stack_top, read_word, &readable);
	}
	return result == UNWIND_WHOLE ? RELATION_APART : RELATION_UNKNOWN;
}

// A coroutine's stack may be unmapped, and a smaller one made in its place.
static COLD bool is_top_of_own_stack(const struct thread *thread, uintptr_t sp)
{
	return thread->stack_top - sp + SMALLEST_PAGE <= 2 * SMALLEST_PAGE ||
	       (!session_is_first_thread(thread) && thread_pointer() - sp <= MOST_THREAD_VARIABLES);
}

static __attribute__((noinline)) struct walked_stack walk_any_stack(struct thread *thread,
								    struct ring *ring,
								    const struct caller *caller,
								    uint32_t max_frames)
{
	const uintptr_t first_sp = (uintptr_t)(caller + 1);
	const uint64_t generation = code_generation(), salt = salt_of(generation);
	struct unwind_registers registers = registers_of(caller);
	bool on_known_stack = is_on_known_stack(thread, caller);
	struct readable readable = {first_sp, on_known_stack ? thread->stack_high - first_sp : 0};
	enum unwind_result result = UNWIND_MORE;
	uint64_t hash = first_hash(generation);
	uint32_t count = 0, signals = 0;
	bool is_coroutine = false;

	if (unlikely(!thread->stack_top))
		thread->stack_top = find_stack_top(thread);
	while (result == UNWIND_MORE && signals < MAX_SIGNAL_FRAMES) {
		if (likely(on_known_stack && !signals && !registers.sp_is_estimate &&
			   registers.sp - first_sp < thread->stack_high - first_sp))
			count = (uint32_t)(plain_frames_walk(&registers, thread->stack_high,
							     ring->frames + count,
							     ring->frames + max_frames, &hash) -
					   ring->frames);
		// This thread's entry, which the last walk ended in too.
		if (likely(registers.pc == thread->entry_pc && registers.sp == thread->stack_high &&
			   on_known_stack && !signals && count < max_frames)) {
			ring->frames[count++] = registers.pc;
			ring->last_frame_count = count;
			return (struct walked_stack){frame_hash(hash, registers.pc) ?: 1, count,
						     false};
		}
		if (unlikely(!registers.pc || registers.pc >> 48)) {
			result = registers.pc ? UNWIND_CUT : UNWIND_WHOLE;
			break;
		}

		if (unlikely(!registers.at_return_address))
			registers = outside_trampoline(registers);

		uint64_t frame = frame_of(&registers);
		struct unwind_rule rule = rule_for(ring, frame, salt);

		if (unlikely(rule.kind == RULE_SIGNAL || is_our_code(registers.pc))) {
			signals += rule.kind == RULE_SIGNAL;
		} else if (unlikely(rule.kind == RULE_NONE || count == max_frames)) {
			break;
		} else {
			// No call precedes the address at a coroutine's entry.
			frame |= rule.kind == RULE_COROUTINE ? FRAME_INTERRUPTED : 0;
			ring->frames[count++] = frame;
			hash = frame_hash(hash, frame);
		}
		is_coroutine = rule.kind == RULE_COROUTINE;
		result = unwind_step(&rule, &registers, thread->stack_top, read_word, &readable);
		if (result == UNWIND_MORE && !(frame & FRAME_INTERRUPTED) && !is_our_code(frame))
			plain_frames_learn(frame, &rule);
	}
	// One unbroken stack, up to its entry: next time it needs no checking.
	if (unlikely(!on_known_stack) && result == UNWIND_WHOLE && !signals &&
	    !registers.changed_stack && !is_coroutine &&
	    is_top_of_own_stack(thread, registers.sp)) {
		thread->stack_low = first_sp;
		thread->stack_high = registers.sp;
		thread->entry_pc = registers.pc ?: UINT64_MAX;
	}
	return (struct walked_stack){(hash + (result != UNWIND_WHOLE)) ?: 1, count,
				     result != UNWIND_WHOLE};
}

static inline size_t depth_of(const struct thread *thread, const struct caller *caller)
{
	return (thread->stack_high - (uintptr_t)caller) / sizeof(uint64_t);
}

// `layout` is NULL if the stack need not be recognised later.
UNWIND_INLINE struct walked_stack walk_stack(struct thread *thread, struct ring *ring,
					     const struct caller *caller, uint32_t max_frames,
					     struct stack_layout *layout,
					     struct known_stack *learnt)
{
	const uint64_t generation = code_generation();
	struct whole_walk walk = {unwind_strip_signature(caller->return_address),
				  first_hash(generation), layout ? layout->slots : NULL};

	if (ring->last_frame_count >= DEEP_FRAMES)
		plain_frames_prefetch(ring->frames, MIN(ring->last_frame_count, max_frames));
	// A thread whose stacks are never plain, as in JIT code, tries only now and then.
	if (likely(is_on_known_stack(thread, caller) &&
		   (ring->unplain_walks < WALKS_BETWEEN_TRIES ||
		    ring->unplain_walks % WALKS_BETWEEN_TRIES == 0))) {
		uint64_t *end =
			plain_frames_walk_whole(&walk, caller, (const uint64_t *)thread->stack_high,
						ring->frames, ring->frames + max_frames - 1);

		if (layout)
			layout->depth = 0;
		if (likely(end && walk.pc == thread->entry_pc)) {
			uint64_t hash = frame_hash(walk.hash, walk.pc) ?: 1;

			if (layout &&
			    layout_finish(layout, walk.slot_count, depth_of(thread, caller)))
				*learnt = (struct known_stack){
					fingerprint_of(layout, caller, generation), hash};
			*end++ = walk.pc;
			ring->unplain_walks = 0;
			ring->last_frame_count = (uint32_t)(end - ring->frames);
			return (struct walked_stack){hash, ring->last_frame_count, false};
		}
	}
	ring->unplain_walks++;
	return walk_any_stack(thread, ring, caller, max_frames);
}

struct walked_stack stack_walk(struct thread *thread, struct ring *ring,
			       const struct caller *caller, uint32_t max_frames)
{
	return walk_stack(thread, ring, caller, max_frames, NULL, NULL);
}

struct walked_stack stack_learn(struct thread *thread, struct ring *ring,
				const struct caller *caller, uint32_t max_frames,
				struct known_stack *learnt)
{
	return walk_stack(thread, ring, caller, max_frames, layout_for(ring->known_stacks, caller),
			  learnt);
}

uint64_t stack_recognise(const struct thread *thread, struct ring *ring,
			 const struct caller *caller)
{
	const struct stack_layout *layout = layout_for(ring->known_stacks, caller);

	if (!is_on_known_stack(thread, caller) || layout->depth != depth_of(thread, caller))
		return 0;

	uint64_t fingerprint = fingerprint_of(layout, caller, code_generation());
	const struct known_stack *known = known_stack_for(ring->known_stacks, fingerprint);

	return known->fingerprint == fingerprint ? known->hash : 0;
}
