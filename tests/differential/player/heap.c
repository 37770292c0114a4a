// The calls to the allocator. Each is made from a site_ function, below a route of hop_ functions,
// so that the log knows the top of its stack.
#include <dlfcn.h>
#include <limits.h>

#include "player.h"

pthread_mutex_t loader_lock = PTHREAD_MUTEX_INITIALIZER;

static FRAME void *site_malloc(size_t size)
{
	return malloc(size);
}

static FRAME void *site_calloc(size_t size)
{
	return calloc(1, size);
}

static FRAME void *site_realloc(void *block, size_t size)
{
	return realloc(block, size);
}

static FRAME void *site_aligned(size_t size)
{
	void *block;

	return posix_memalign(&block, 64, size) ? NULL : block;
}

void free_block(struct actor *actor, void **block)
{
	if (*block)
		log_call(actor, (struct call){CALL_FREE, .address = (uintptr_t)*block});
	free(*block);
	*block = NULL;
}

struct request {
	struct actor *actor;
	void *(*plugin)(size_t size); // allocate through this, if it is set
};

static FRAME void call_allocator(const struct request *request, uint32_t route)
{
	struct actor *actor = request->actor;
	void **block = &actor->blocks[pick(actor, MAX_BLOCKS)];
	struct call call = {CALL_ALLOC, SITE_MALLOC + pick(actor, 4), route,
			    .size = 1 + pick(actor, pick(actor, 16) ? 300 : 300000)};

	if (!pick(actor, 16)) {
		// Calls that fail are no events, and leave the block live.
		check(!site_malloc(SIZE_MAX / 2) && !site_realloc(*block, SIZE_MAX / 2));
		return;
	}
	// Now and then the old block is leaked.
	if ((request->plugin || call.site != SITE_REALLOC) && pick(actor, 8))
		free_block(actor, block);
	errno = EDOM;
	if (request->plugin) {
		call.site = SITE_PLUGIN;
		*block = request->plugin(call.size);
	} else if (call.site == SITE_REALLOC) {
		call.kind = *block ? CALL_REALLOC : CALL_ALLOC;
		call.old_address = (uintptr_t)*block;
		*block = site_realloc(*block, call.size);
	} else {
		*block = (call.site == SITE_MALLOC   ? site_malloc
			  : call.site == SITE_CALLOC ? site_calloc
						     : site_aligned)(call.size);
	}
	check(*block);
	// Short of address space, the allocator itself may fail once and try another way.
	check(errno == EDOM || actor->limited);
	call.address = (uintptr_t)*block;
	log_call(actor, call);
}

typedef void hop(const struct request *request, uint32_t route, unsigned left);
static hop hop_1, hop_2, hop_3;
static hop *const hops[] = {hop_1, hop_2, hop_3};

// The three have frames of different shapes.
#define HOP(digit, bytes)                                                                          \
	static FRAME void hop_##digit(const struct request *request, uint32_t route,               \
				      unsigned left)                                               \
	{                                                                                          \
		char padding[bytes];                                                               \
                                                                                                   \
		__asm__ volatile("" : : "r"(padding) : "memory");                                  \
		if (left)                                                                          \
			hops[pick(request->actor, 3)](request, route * 4 + (digit), left - 1);     \
		else                                                                               \
			call_allocator(request, route * 4 + (digit));                              \
	}
HOP(1, 8)
HOP(2, 700)
HOP(3, 16 + 64 * left)

static void allocate_some(const struct request *request)
{
	for (unsigned left = 1 + pick(request->actor, 6); left; left--) {
		hop *first = hops[pick(request->actor, 3)];

		first(request, 0, pick(request->actor, 6));
	}
}

void act_allocate(struct actor *actor)
{
	allocate_some(&(struct request){.actor = actor});
}

void act_load_plugin(struct actor *actor)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s-plugin-%u.so", player_path, pick(actor, 2));
	pthread_mutex_lock(&loader_lock);
	void *plugin = dlopen(path, pick(actor, 2) ? RTLD_LAZY : RTLD_NOW);
	check(plugin);
	struct request request = {actor, dlsym(plugin, "site_plugin")};
	pthread_mutex_unlock(&loader_lock);

	check(request.plugin);
	allocate_some(&request);

	pthread_mutex_lock(&loader_lock);
	check(!pick(actor, 4) || dlclose(plugin) == 0);
	pthread_mutex_unlock(&loader_lock);
}
