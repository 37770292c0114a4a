// Python takes blocks of up to 512 bytes from a pool of its own, and passes larger ones on to
// malloc, whose hook records them. Only what the pool itself hands out is recorded here.
//
// The GIL is held throughout, and keeps the pool's events in order.
#include "preload/library/events.h"
#include "preload/library/python.h"
#include "preload/library/sampler.h"

enum {
	DOMAIN_RAW,
	DOMAIN_MEMORY,
	DOMAIN_OBJECTS,
	DOMAINS
};

enum {
	POOL_MALLOC,
	POOL_CALLOC,
	POOL_REALLOC,
	POOL_FREE,
	// Python's debug hooks put this much before a block.
	DEBUG_HEADER = 16,
};

// PyMemAllocatorEx.
struct allocator {
	uint64_t context, functions[POOL_FUNCTIONS];
};

typedef uint64_t pool_function(uint64_t context, uint64_t first, uint64_t second);

bool python_pool_is_wrapped;

static struct hook hooks[DOMAINS][POOL_FUNCTIONS];
static uint64_t countdown, random_state;
static uint32_t countdown_epoch;

static inline uint64_t go_on(const struct hook *hook, uint64_t context, uint64_t first,
			     uint64_t second)
{
	return ((pool_function *)hook->original)(context, first, second);
}

static inline bool is_pooled_size(uint64_t size)
{
	return size - 1 < PYTHON_LARGEST_POOLED;
}

// The countdown stays at 0 when each object is recorded.
static inline uint64_t allocate(const struct hook *hook, uint64_t context, uint64_t first,
				uint64_t second, uint64_t size)
{
	if (unlikely(!is_pooled_size(size)))
		return go_on(hook, context, first, second);
	if (size > countdown || countdown_epoch != session->epoch)
		return enter_from_c(context, first, second, hook);
	countdown -= size;
	return go_on(hook, context, first, second);
}

static inline uint64_t release(const struct hook *hook, uint64_t context, uint64_t block)
{
	if (countdown && !LOAD(session->filter[address_hash(block, FILTER_BITS)]))
		return go_on(hook, context, block, 0);
	return enter_from_c(context, block, 0, hook);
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
		return enter_from_c(context, block, size, &hooks[domain][POOL_REALLOC]);           \
	}                                                                                          \
	static uint64_t name##_free(uint64_t context, uint64_t block)                              \
	{                                                                                          \
		return release(&hooks[domain][POOL_FREE], context, block);                         \
	}

DEFINE_WRAPPERS(memory, DOMAIN_MEMORY)
DEFINE_WRAPPERS(objects, DOMAIN_OBJECTS)

COLD void python_wrap_pool(const struct python_layout *python)
{
	void (*get)(int, struct allocator *) = (void *)python->get_allocator;
	void (*set)(int, struct allocator *) = (void *)python->set_allocator;
	const uint64_t wrappers[DOMAINS][POOL_FUNCTIONS] = {
		[DOMAIN_MEMORY] = {(uintptr_t)memory_malloc, (uintptr_t)memory_calloc,
				   (uintptr_t)memory_realloc, (uintptr_t)memory_free},
		[DOMAIN_OBJECTS] = {(uintptr_t)objects_malloc, (uintptr_t)objects_calloc,
				    (uintptr_t)objects_realloc, (uintptr_t)objects_free},
	};
	struct allocator raw = {0}, allocator = {0};

	if (!SWAP_IF(python_pool_is_wrapped, false, true))
		return;
	get(DOMAIN_RAW, &raw);
	for (int domain = DOMAIN_MEMORY; domain < DOMAINS; domain++) {
		get(domain, &allocator);
		// Under PYTHONMALLOC=malloc there is no pool.
		if (allocator.functions[POOL_MALLOC] == raw.functions[POOL_MALLOC] &&
		    !allocator.context)
			continue;
		for (int function = 0; function < POOL_FUNCTIONS; function++) {
			hooks[domain][function] = (struct hook){
				.original = TAKE(allocator.functions[function],
						 wrappers[domain][function]),
				.kind = HOOK_POOL,
				.function = (uint16_t)(FIRST_POOL_FUNCTION + function)};
		}
		set(domain, &allocator);
	}
}

static bool is_picked(uint64_t size, uint64_t interval)
{
	if (TAKE(countdown_epoch, session->epoch) != session->epoch) {
		random_state = ~settings.seed;
		countdown = interval ? sampler_draw(&random_state, interval) : 0;
	}
	if (size <= countdown) {
		countdown -= size;
		return false;
	}
	countdown = interval ? sampler_draw(&random_state, interval) : 0;
	return true;
}

static bool went_to_malloc(const struct thread *thread, uint64_t block)
{
	uint64_t seen = thread->last_block & ~(uint64_t)LAST_BLOCK_RELEASED;

	return seen && (block == seen || block == seen + DEBUG_HEADER);
}

// Either block may be 0. Python's own functions are called for the stack, hence the mark.
static void send_event(struct thread *thread, const struct caller *caller, uint64_t block,
		       const struct request *request, bool is_sampled)
{
	struct mark outer = TAKE(thread->mark, ((struct mark){caller, 0}));
	struct lane lane = lane_take(thread);
	bool was_sent = block && lane.ring && (request->old_block || !LOAD(control->paused)) &&
			send_call(lane.ring, request->old_block ? MESSAGE_REALLOC : MESSAGE_ALLOC,
				  caller, stack_of(thread, lane.ring, caller), block, request);

	if (was_sent && is_sampled && !sampler_remember(block))
		session_count_loss(LOSS_NO_MEMORY);
	if (!was_sent && request->old_block)
		send_release(lane.ring, MESSAGE_FREE, caller, request->old_block);
	lane_give_back(thread, lane);
	thread->mark = outer;
}

uint64_t python_handle_pool(struct caller *caller)
{
	const struct python_layout *python = session_resume() ? python_if_ready() : NULL;
	struct thread *thread = python ? current_thread() : NULL;
	const int function = caller->hook->function - FIRST_POOL_FUNCTION;
	const uint64_t first = caller->registers[1], second = caller->registers[2];

	if (!thread) {
		countdown = UINT64_MAX;
		countdown_epoch = session->epoch;
		return caller->hook->original;
	}

	const uint64_t interval = python->pool_interval;
	struct request request = {.size = function == POOL_MALLOC    ? first
					  : function == POOL_CALLOC  ? first * second
					  : function == POOL_REALLOC ? second
								     : 0,
				  .old_block = function >= POOL_REALLOC ? first : 0};
	bool is_wanted = is_pooled_size(request.size) && is_picked(request.size, interval);

	// Under --sample the table has malloc's blocks too, and either hook may report those.
	if (interval && !sampler_forget(request.old_block))
		request.old_block = 0;
	if (!is_wanted && !request.old_block)
		return caller->hook->original;
	thread->last_block = 0;
	call_original(caller, caller->hook->original, 0);

	uint64_t block = function == POOL_FREE ? 0 : CALLER_RESULT(caller);

	if (function == POOL_REALLOC && !block) {
		if (interval && request.old_block)
			sampler_remember(request.old_block);
		return CALL_IS_DONE;
	}
	// A block that malloc has made stays malloc's, however it is resized.
	if (went_to_malloc(thread, block ?: first)) {
		is_wanted = false;
		if (!interval && (thread->last_block & LAST_BLOCK_RELEASED))
			request.old_block = 0;
	}
	if (is_wanted && block)
		send_event(thread, caller, block, &request, interval);
	else if (request.old_block)
		send_event(thread, caller, 0, &request, interval);
	return CALL_IS_DONE;
}
