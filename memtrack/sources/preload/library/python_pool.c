// Python takes blocks of up to 512 bytes from a pool of its own, and passes larger ones on to
// malloc, whose hook records them. Only what the pool itself hands out is recorded here.
//
// The GIL is held throughout, and keeps the pool's events in order.
//
// The pool is wrapped through PyMem_SetAllocator. If tracemalloc.stop() drops the wrappers, they
// are put back at the next call of malloc. After a detach they stay, and pass each call on.
#include "sources/preload/library/clearing.h"
#include "sources/preload/library/events.h"
#include "sources/preload/library/python_codes.h"
#include "sources/preload/library/sampler.h"
#include "sources/preload/library/turns.h"

enum {
	DOMAIN_MEMORY = 1,
	DOMAIN_OBJECTS,
	DOMAINS
};

enum {
	POOL_MALLOC,
	POOL_CALLOC,
	POOL_REALLOC,
	POOL_FREE,
	// Python's debug hooks put 16 bytes before a block, and a large block passes them twice.
	DEBUG_HEADERS = 32,
	NEIGHBOURHOOD_BITS = 6,
	NEIGHBOURHOODS = 1 << 18,
	// Sets the pool's blocks apart from malloc's in the sampler's table.
	POOL_KEY = 1,
};

// PyMemAllocatorEx.
struct allocator {
	uint64_t context, functions[POOL_FUNCTIONS];
};

typedef uint64_t pool_function(uint64_t context, uint64_t first, uint64_t second);

bool python_pool_is_wrapped;

static struct hook hooks[DOMAINS][POOL_FUNCTIONS];
static uint64_t code_type, largest_pooled, countdown, random_state;
static uint32_t countdown_epoch;
static bool wraps_other_wrappers;
// How many sampled blocks start near each address, or NULL. Objects tend to be freed in order of
// address, so this stays in the cache where the sampler's own hashed filter does not.
static uint8_t *sampled_nearby;

static inline uint64_t go_on(const struct hook *hook, uint64_t context, uint64_t first,
			     uint64_t second)
{
	return ((pool_function *)hook->original)(context, first, second);
}

static inline bool is_pooled_size(uint64_t size)
{
	return size - 1 < largest_pooled;
}

// The countdown stays at 0 when each object is recorded. Interpreters that have a GIL each may
// overwrite one another's subtractions, which makes their samples a little too rare.
static inline bool counts_down(uint64_t size)
{
	uint64_t left = LOAD(countdown);

	if (size > left || countdown_epoch != session->epoch)
		return false;
	STORE(countdown, left - size);
	return true;
}

static inline uint8_t *count_near(uint64_t block)
{
	return &sampled_nearby[(block >> NEIGHBOURHOOD_BITS) % NEIGHBOURHOODS];
}

static inline bool may_be_recorded(uint64_t block)
{
	return !countdown || !sampled_nearby || LOAD(*count_near(block));
}

// A count that has overflowed stays as it is, which costs only time.
static void change_count_near(uint64_t block, int change)
{
	for (uint8_t seen; sampled_nearby && (seen = LOAD(*count_near(block))) != UINT8_MAX;)
		if (SWAP_IF(*count_near(block), seen, (uint8_t)(seen + change)))
			return;
}

static void remember_sampled(uint64_t block)
{
	if (sampler_remember(block | POOL_KEY))
		change_count_near(block, 1);
	else
		session_count_loss(LOSS_NO_MEMORY);
}

// Returns whether the block was a sampled one.
static bool forget_sampled(uint64_t block)
{
	if (!sampler_forget(block | POOL_KEY))
		return false;
	change_count_near(block, -1);
	return true;
}

static inline uint64_t allocate(const struct hook *hook, uint64_t context, uint64_t first,
				uint64_t second, uint64_t size)
{
	if (!is_pooled_size(size) || counts_down(size))
		return go_on(hook, context, first, second);
	return enter_from_c(context, first, second, hook);
}

static inline uint64_t resize(const struct hook *hook, uint64_t context, uint64_t block,
			      uint64_t size)
{
	if (!may_be_recorded(block) && (!is_pooled_size(size) || counts_down(size)))
		return go_on(hook, context, block, size);
	return enter_from_c(context, block, size, hook);
}

static inline uint64_t release(const struct hook *hook, uint64_t context, uint64_t block)
{
	if (!block || !may_be_recorded(block))
		return go_on(hook, context, block, 0);
	return enter_from_c(context, block, 0, hook);
}

// A block may be shorter than an object's header, but an aligned one has that on its own page.
static inline void forget_if_code(uint64_t block)
{
	if (unlikely(block && block % 16 == 0 && word_of(block, PYTHON_OBJECT_TYPE) == code_type))
		python_code_forget(block);
}

// The context stays Python's own, so that another thread may see any mix of old and new fields.
#define DEFINE_WRAPPERS(name, domain)                                                              \
	static uint64_t name##_malloc(uint64_t context, uint64_t size)                             \
	{                                                                                          \
		return allocate(&hooks[domain][POOL_MALLOC], context, size, 0, size);              \
	}                                                                                          \
	static uint64_t name##_calloc(uint64_t context, uint64_t count, uint64_t size)             \
	{                                                                                          \
		return allocate(&hooks[domain][POOL_CALLOC], context, count, size, count * size);  \
	}                                                                                          \
	static uint64_t name##_realloc(uint64_t context, uint64_t block, uint64_t size)            \
	{                                                                                          \
		return resize(&hooks[domain][POOL_REALLOC], context, block, size);                 \
	}

DEFINE_WRAPPERS(memory, DOMAIN_MEMORY)
DEFINE_WRAPPERS(objects, DOMAIN_OBJECTS)

static uint64_t memory_free(uint64_t context, uint64_t block)
{
	return release(&hooks[DOMAIN_MEMORY][POOL_FREE], context, block);
}

static uint64_t objects_free(uint64_t context, uint64_t block)
{
	forget_if_code(block);
	return release(&hooks[DOMAIN_OBJECTS][POOL_FREE], context, block);
}

static uint64_t objects_free_without_pool(uint64_t context, uint64_t block)
{
	const struct python_layout *python = python_if_ready();

	if (python)
		python_close_free_lists(python);
	else
		python_reopen_free_lists();
	forget_if_code(block);
	return go_on(&hooks[DOMAIN_OBJECTS][POOL_FREE], context, block, 0);
}

static struct allocator allocator_of(const struct python_layout *python, int domain)
{
	struct allocator allocator = {0};

	((void (*)(int, struct allocator *))python->get_allocator)(domain, &allocator);
	return allocator;
}

static void wrap_domain(const struct python_layout *python, int domain,
			const uint64_t wrappers[POOL_FUNCTIONS])
{
	struct allocator allocator = allocator_of(python, domain);
	uint64_t wrapped = hooks[domain][POOL_FREE].original;

	// Anything else may lead to the wrappers, which must not call themselves.
	if (wrapped && allocator.functions[POOL_FREE] != wrapped)
		return;
	for (int function = 0; function < POOL_FUNCTIONS; function++)
		if (wrappers[function])
			hooks[domain][function] = (struct hook){
				.original = TAKE(allocator.functions[function], wrappers[function]),
				.kind = HOOK_POOL,
				.function = (uint16_t)(FIRST_POOL_FUNCTION + function)};
	((void (*)(int, struct allocator *))python->set_allocator)(domain, &allocator);
}

// PYTHONMALLOC chooses among "pymalloc", "malloc" and "mimalloc", each of which may have "_debug"
// added. An allocator of the program's own has no name, and is treated as pymalloc is.
static const char *allocator_name(const struct python_layout *python)
{
	return python->allocator_name ? ((const char *(*)(void))python->allocator_name)() : NULL;
}

static bool allocator_name_starts(const struct python_layout *python, const char *prefix)
{
	const char *name = allocator_name(python);

	while (name && *prefix && *name == *prefix)
		name++, prefix++;
	return !*prefix;
}

static void wrap_domains(const struct python_layout *python)
{
	code_type = python->code_type;
	largest_pooled =
		allocator_name_starts(python, "mimalloc") ? INT64_MAX : PYTHON_LARGEST_POOLED;
	if (allocator_name_starts(python, "malloc")) {
		wrap_domain(python, DOMAIN_OBJECTS,
			    (const uint64_t[]){0, 0, 0, (uintptr_t)objects_free_without_pool});
		return;
	}
	wrap_domain(python, DOMAIN_MEMORY,
		    (const uint64_t[]){(uintptr_t)memory_malloc, (uintptr_t)memory_calloc,
				       (uintptr_t)memory_realloc, (uintptr_t)memory_free});
	wrap_domain(python, DOMAIN_OBJECTS,
		    (const uint64_t[]){(uintptr_t)objects_malloc, (uintptr_t)objects_calloc,
				       (uintptr_t)objects_realloc, (uintptr_t)objects_free});
}

COLD void python_wrap_pool(const struct python_layout *python)
{
	if (!SWAP_IF(python_pool_is_wrapped, false, true))
		return;
	sampled_nearby = map_private(NEIGHBOURHOODS);

	bool is_nameless = !allocator_name(python);

	wrap_domains(python);
	STORE(wraps_other_wrappers, is_nameless);
}

COLD void python_rewrap_pool(const struct python_layout *python)
{
	bool was_loaded_again = code_type && code_type != python->code_type;

	if (was_loaded_again)
		memset(hooks, 0, sizeof(hooks));
	if (was_loaded_again || allocator_of(python, DOMAIN_OBJECTS).functions[POOL_FREE] ==
					hooks[DOMAIN_OBJECTS][POOL_FREE].original) {
		python_reopen_free_lists();
		wrap_domains(python);
	}
}

// tracemalloc.stop() puts back the allocator that it found, and so drops any wrapper that came
// after it started. The allocator then has a name again.
void python_check_wrappers(const struct python_layout *python)
{
	if (likely(!LOAD(wraps_other_wrappers)) || !allocator_name(python) ||
	    !SWAP_IF(wraps_other_wrappers, true, false))
		return;
	for (int domain = DOMAIN_MEMORY; domain < DOMAINS; domain++)
		hooks[domain][POOL_FREE].original =
			allocator_of(python, domain).functions[POOL_FREE];
	wrap_domains(python);
}

static bool is_picked(uint64_t size, uint64_t interval)
{
	if (TAKE(countdown_epoch, session->epoch) != session->epoch) {
		random_state = ~settings.seed;
		countdown = interval ? sampler_draw(&random_state, interval) : 0;
	}
	if (counts_down(size))
		return false;
	countdown = interval ? sampler_draw(&random_state, interval) : 0;
	return true;
}

static bool went_to_malloc(const struct thread *thread, uint64_t block)
{
	uint64_t seen = thread->last_block & ~(uint64_t)LAST_BLOCK_RELEASED;

	return seen && block - seen <= DEBUG_HEADERS;
}

// Either block may be 0. Python's own functions are called for the stack, hence the mark.
static void send_event(struct thread *thread, const struct caller *caller, uint64_t block,
		       const struct request *request, bool is_sampled)
{
	struct mark outer = TAKE(thread->mark, ((struct mark){caller, 0}));
	struct lane lane = lane_take(thread);
	bool was_sent = block && lane.ring && (request->old_block || wants_new_blocks()) &&
			send_with_stack(thread, lane.ring,
					request->old_block ? MESSAGE_REALLOC : MESSAGE_ALLOC,
					caller, block, request);

	if (was_sent && is_sampled)
		remember_sampled(block);
	if (!was_sent && request->old_block)
		send_release(lane.ring, MESSAGE_FREE, caller, request->old_block);
	lane_give_back(thread, lane);
	thread->mark = outer;
}

// If the block is pymalloc's, its size is in the header of its pool, which is 16 KiB or, before
// Python 3.10, 4 KiB. Returns 0 if no such header is there.
static uint64_t pooled_size_of(uint64_t block)
{
	enum {
		SIZE_STEP = 16
	};
	const struct pool_header {
		uint64_t count_and_links[4];
		uint32_t arena, size_index, next_offset, last_offset;
	} *header;

	for (uint64_t pool_size = 4 << 10; pool_size <= 16 << 10; pool_size *= 4) {
		header = (const struct pool_header *)(block & -pool_size);
		if (!is_readable((uintptr_t)header))
			continue;

		uint64_t size = (header->size_index + 1ULL) * SIZE_STEP;

		if (header->last_offset + size == pool_size &&
		    (block - (uintptr_t)(header + 1)) % size == 0)
			return size;
	}
	return 0;
}

// The pool tells a block's size only at the price of a system call, so all count as the same.
static void await_turn(bool is_free)
{
	enum {
		USUAL_SIZE = 64
	};

	if (is_free) {
		turns_await_before_free(0, USUAL_SIZE);
		turns_note_free(USUAL_SIZE);
	} else {
		turns_await_before_allocation();
		turns_note_allocation(0, USUAL_SIZE, 0);
	}
}

// python_if_ready() would miss the last frees: Python's types stop being ready as it shuts down.
uint64_t python_handle_pool(struct caller *caller)
{
	const struct python_layout *python =
		session_resume() && session_has_recorder() && LOAD(session->area->python.code_type)
			? &session->area->python
			: NULL;
	struct thread *thread = python ? current_thread() : NULL;
	const int function = caller->hook->function - FIRST_POOL_FUNCTION;
	const uint64_t first = caller->registers[1], second = caller->registers[2];

	if (!thread) {
		python_reopen_free_lists();
		countdown = UINT64_MAX;
		countdown_epoch = session->epoch;
		return caller->hook->original;
	}

	python_close_free_lists(python);

	const uint64_t interval = python->pool_interval;
	struct request request = {.size = function == POOL_MALLOC    ? first
					  : function == POOL_CALLOC  ? first * second
					  : function == POOL_REALLOC ? second
								     : 0,
				  .old_block = function >= POOL_REALLOC ? first : 0};
	bool is_wanted = is_pooled_size(request.size) && is_picked(request.size, interval);

	if (interval && !forget_sampled(request.old_block))
		request.old_block = 0;
	if (!is_wanted && !request.old_block)
		return caller->hook->original;
	if (interval && function == POOL_FREE) {
		send_event(thread, caller, 0, &request, true);
		return caller->hook->original;
	}

	uint64_t old_size = settings.checks_leaks && function == POOL_REALLOC && first
				    ? pooled_size_of(first)
				    : 0;

	if (settings.tells_turns && function != POOL_REALLOC)
		await_turn(function == POOL_FREE);
	thread->last_block = 0;
	call_original(caller, caller->hook->original, 0);

	uint64_t block = function == POOL_FREE ? 0 : CALLER_RESULT(caller);

	if (function == POOL_REALLOC && !block) {
		if (interval && request.old_block)
			remember_sampled(request.old_block);
		return CALL_IS_DONE;
	}
	// A block that malloc has made stays malloc's, however it is resized.
	if (went_to_malloc(thread, block ?: first)) {
		is_wanted = false;
		if (!interval && (thread->last_block & LAST_BLOCK_RELEASED))
			request.old_block = 0;
	}
	if (settings.checks_leaks && block && (request.old_block ? old_size : is_wanted))
		clear_memory(block + old_size, block + request.size);
	if (is_wanted && block)
		send_event(thread, caller, block, &request, interval);
	else if (request.old_block)
		send_event(thread, caller, 0, &request, interval);
	return CALL_IS_DONE;
}
