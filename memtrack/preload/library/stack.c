#include "preload/library/stack.h"

#include <errno.h>

#include "preload/library/bindings.h"
#include "preload/library/loaded.h"
#include "preload/library/plain_frames.h"
#include "unwind/lookup.h"
#include "unwind/step.h"

enum {
	RULE_SET_BITS = 12,
	RULE_WAYS = 4,
	SMALLEST_PAGE = 4096,
	MAX_SIGNAL_FRAMES = 256
};

#define KEY_BEING_WRITTEN 1

// Shared by all threads without a lock: a reader checks that the key did not change as it read.
static struct cached_rule {
	uint64_t key;
	struct unwind_rule rule;
} __attribute__((aligned(32))) rules[RULE_WAYS << RULE_SET_BITS];

static bool find_module(uint64_t address, struct shared_module *found)
{
	const struct area *area = session->area;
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

// What CFI in memory does not cover (new libraries, JIT code, musl) is the recorder's to work out.
static __attribute__((noinline)) struct unwind_rule find_rule(struct ring *ring, uint64_t frame)
{
	bool is_return_address = !(frame & FRAME_INTERRUPTED);
	uint64_t pc = frame & ~FRAME_INTERRUPTED;
	struct unwind_rule rule = {.kind = RULE_NONE};
	struct shared_module module;

	if (find_module(pc - is_return_address, &module)) {
		struct cfi_table table = {
			.frames = {(const uint8_t *)module.frames, module.frames_size,
				   module.frames},
			.header = {(const uint8_t *)module.header, module.header_size,
				   module.header},
		};
		struct span code = {(const uint8_t *)module.start, module.end - module.start,
				    module.start};

		rule = unwind_lookup(&table, &code, pc, is_return_address);
	}
	if (rule.kind == RULE_NONE && message_say(ring, MESSAGE_RULE, frame, true))
		rule = ring->answer;
	return rule;
}

static __attribute__((noinline)) void cache_rule(struct cached_rule *set, uint64_t key,
						 const struct unwind_rule *rule)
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

	struct unwind_rule found = find_rule(ring, frame);

	cache_rule(set, key, &found);
	return found;
}

// Wrong CFI or a wild frame pointer must not crash the program, so every read is checked.
struct readable {
	uintptr_t start, size;
};

// The kernel reads the set before it looks at the invalid first argument.
static bool is_readable(uintptr_t page)
{
	return page && SYSTEM(SYS_rt_sigprocmask, -1, page, 0, 8) == -EINVAL;
}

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

extern const char *gnu_get_libc_version(void) __attribute__((weak));
// Only musl's are called. Before glibc 2.34 these are in libpthread, which a program may not link.
#pragma weak pthread_self
#pragma weak pthread_getattr_np
#pragma weak pthread_attr_getstack

// Only start-up code without CFI needs this: the loader's, and musl's for threads.
static __attribute__((noinline)) uintptr_t find_stack_top(const struct thread *thread)
{
	pthread_attr_t attributes;
	void *base;
	size_t size;

	// glibc's pthread_getattr_np allocates; musl's does not.
	if (gnu_get_libc_version || thread->tid == session->own_pid ||
	    pthread_getattr_np(pthread_self(), &attributes) ||
	    pthread_attr_getstack(&attributes, &base, &size))
		return session->welcome.main_stack_top;
	return (uintptr_t)base + size;
}

static uint32_t catch_up_with_unloading(struct ring *ring)
{
	static uint32_t plain_generation = 1;
	uint32_t generation = LOAD(code_generation);

	if (unlikely(LOAD(plain_generation) != generation)) {
		plain_frames_forget();
		STORE(plain_generation, generation);
	}
	if (unlikely(LOAD(session->refreshed_generation) != generation) &&
	    message_say(ring, MESSAGE_UNLOADED, 0, true))
		STORE(session->refreshed_generation, generation);
	return generation;
}

struct walked_stack stack_walk(struct thread *thread, const struct caller *caller)
{
	struct ring *ring = thread->ring;
	const uint32_t max_frames = session->welcome.max_frames;
	const uintptr_t first_sp = (uintptr_t)(caller + 1);
	// Addresses leave these bits free; the lowest of them keeps a key from looking empty.
	uint64_t generation = catch_up_with_unloading(ring), salt = (generation % 0x3fff + 1) << 48;
	struct unwind_registers registers = {
		.pc = unwind_strip_signature(caller->return_address),
		.sp = first_sp,
		.fp = caller->fp,
#ifndef __aarch64__
		.spare = caller->spare,
#endif
		.at_return_address = true,
	};
	bool on_known_stack = first_sp - thread->stack_low < thread->stack_high - thread->stack_low;
	struct readable readable = {first_sp, on_known_stack ? thread->stack_high - first_sp : 0};
	enum unwind_result result = UNWIND_MORE;
	uint64_t hash = generation * 0x9e3779b97f4a7c15ULL;
	uint32_t count = 0, signals = 0;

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
			return (struct walked_stack){frame_hash(hash, registers.pc) ?: 1, count,
						     false};
		}
		if (unlikely(!registers.pc || registers.pc >> 48)) {
			result = registers.pc ? UNWIND_CUT : UNWIND_WHOLE;
			break;
		}

		uint64_t frame =
			registers.pc | (registers.at_return_address ? 0 : FRAME_INTERRUPTED);
		struct unwind_rule rule = rule_for(ring, frame, salt);

		if (unlikely(rule.kind == RULE_SIGNAL || is_our_code(registers.pc))) {
			signals += rule.kind == RULE_SIGNAL;
		} else if (unlikely(rule.kind == RULE_NONE || count == max_frames)) {
			break;
		} else {
			ring->frames[count++] = frame;
			hash = frame_hash(hash, frame);
			if (registers.at_return_address)
				plain_frames_learn(frame, &rule);
		}
		result = unwind_step(&rule, &registers, thread->stack_top, read_word, &readable);
	}
	// One unbroken stack, up to its entry: next time it needs no checking.
	if (unlikely(!on_known_stack) && result == UNWIND_WHOLE && !signals) {
		thread->stack_low = first_sp;
		thread->stack_high = registers.sp;
		thread->entry_pc = registers.pc ?: UINT64_MAX;
	}
	return (struct walked_stack){(hash + (result != UNWIND_WHOLE)) ?: 1, count,
				     result != UNWIND_WHOLE};
}
