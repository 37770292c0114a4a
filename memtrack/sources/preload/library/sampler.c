#include "sources/preload/library/sampler.h"

#include "sources/preload/library/python.h"
#include "util/splitmix.h"

// The table has levels, each four times the size of the last. A block goes in the first level that
// has room in its bucket, so nothing ever moves, and a removal leaves no trace.
enum {
	BUCKET_SLOTS = 8,
	FIRST_LEVEL_BITS = 9,
	LOG_FRACTION_BITS = 24,
	FILTER_STUCK = UINT8_MAX,
	MOST_THINNING = UINT8_MAX >> MESSAGE_THINNING_SHIFT,
};

static uint64_t next_random(uint64_t *state)
{
	return splitmix(*state += SPLITMIX_STEP);
}

// The library may not touch floating-point registers. Squaring a number doubles its logarithm, so
// each squaring yields one bit of it.
static uint64_t fixed_log2(uint64_t value)
{
	int leading = __builtin_clzll(value);
	uint64_t mantissa = value << leading >> 32, log = 63 - (uint64_t)leading;

	for (int bit = 0; bit < LOG_FRACTION_BITS; bit++) {
		mantissa *= mantissa;

		uint64_t carry = mantissa >> 63;

		log = log * 2 + carry;
		mantissa >>= 31 + carry;
	}
	return log;
}

uint64_t sampler_draw(uint64_t *random, uint64_t interval)
{
	const uint64_t ln2 = 0xb17217f8; // with 32 bits of fraction
	uint64_t minus_log2 = (64ULL << LOG_FRACTION_BITS) - fixed_log2(next_random(random) | 1);

	return (uint64_t)((unsigned __int128)(minus_log2 * ln2) * interval >>
			  (LOG_FRACTION_BITS + 32));
}

// A ring that can grow does so when it is half full. This is the number of whole thirty-seconds
// beyond that.
uint8_t sampler_thinning(const struct ring *ring)
{
	uint64_t steps = (ring->head - LOAD(ring->tail)) * 32 / ring->capacity;

	return settings.may_thin ? (uint8_t)MIN(excess_over(steps, 16), MOST_THINNING) : 0;
}

// Keeping each picked byte with a fixed chance is the same as sampling at a longer interval. The
// block stays if its first picked byte is kept, or any later one. An exponential distance has no
// memory, so a new one, taken modulo the size, lies as the first picked byte does.
bool sampler_survives(struct thread *thread, uint64_t size, uint8_t thinning)
{
	uint64_t *random = &thread->random;
	uint64_t interval = thinned_interval(settings.sample_bytes, thinning);

	size += !size;
	if (!thinning || next_random(random) % interval < settings.sample_bytes)
		return true;

	uint64_t bytes_after_pick = size - sampler_draw(random, settings.sample_bytes) % size;

	return sampler_draw(random, interval) < bytes_after_pick;
}

COLD bool sampler_passed_zero(struct thread *thread, uint64_t size)
{
	// A thread's first countdown in a session is no distance yet.
	if (!session_resume())
		return false;
	if (thread->random_epoch != (uint16_t)session->epoch) {
		uint64_t mixer = __atomic_add_fetch(&session->seeds_taken, 1, __ATOMIC_SEQ_CST);

		thread->random = settings.seed ^ next_random(&mixer);
		// Python's pool is wrapped from inside a hook, so until then no call may pass the
		// hooks by. A new draw for each call gives it the same chance.
		if (settings.python && !python_pool_is_wrapped &&
		    LOAD(session->area->python.code_type)) {
			thread->countdown = 0;
			return size > sampler_draw(&thread->random, settings.sample_bytes);
		}
		thread->random_epoch = (uint16_t)session->epoch;
		thread->countdown = sampler_draw(&thread->random, settings.sample_bytes);
		if (size <= thread->countdown) {
			thread->countdown -= size;
			return false;
		}
	}
	thread->countdown = sampler_draw(&thread->random, settings.sample_bytes);
	return true;
}

static unsigned int level_bits(int level)
{
	return FIRST_LEVEL_BITS + 2 * (unsigned int)level;
}

static size_t level_size(int level)
{
	return BUCKET_SLOTS * sizeof(uint64_t) << level_bits(level);
}

static uint64_t *bucket_of(uint64_t *slots, int level, uint64_t block)
{
	return slots + (block * 0x9e3779b97f4a7c15ULL >> (64 - level_bits(level))) * BUCKET_SLOTS;
}

static uint64_t *make_level(int level)
{
	uint64_t *slots = map_private(level_size(level));

	if (!slots)
		return NULL;
	SYSTEM(SYS_madvise, slots, level_size(level), MADV_WIPEONFORK);
	if (!SWAP_IF(session->sampled[level], NULL, slots))
		SYSTEM(SYS_munmap, slots, level_size(level));
	return LOAD(session->sampled[level]);
}

// A count that has overflowed stays as it is, which costs only time.
static void adjust_filter(uint64_t block, int change)
{
	uint8_t *count = &session->filter[address_hash(block, FILTER_BITS)];

	for (uint8_t seen; (seen = LOAD(*count)) != FILTER_STUCK;)
		if (SWAP_IF(*count, seen, (uint8_t)(seen + change)))
			return;
}

bool sampler_remember(uint64_t block)
{
	for (int level = 0; level < SAMPLED_LEVELS; level++) {
		uint64_t *slots = LOAD(session->sampled[level]) ?: make_level(level);

		if (!slots)
			break;

		uint64_t *bucket = bucket_of(slots, level, block);

		for (int i = 0; i < BUCKET_SLOTS; i++)
			if (!LOAD(bucket[i]) && SWAP_IF(bucket[i], 0, block)) {
				adjust_filter(block, 1);
				return true;
			}
	}
	return false;
}

bool sampler_remove(uint64_t block)
{
	for (int level = 0; level < SAMPLED_LEVELS && LOAD(session->sampled[level]); level++) {
		uint64_t *bucket = bucket_of(session->sampled[level], level, block);

		for (int i = 0; i < BUCKET_SLOTS; i++)
			if (LOAD(bucket[i]) == block && SWAP_IF(bucket[i], block, 0)) {
				adjust_filter(block, -1);
				return true;
			}
	}
	return false;
}

// The levels stay mapped, as a stopped thread may be in the middle of reading one.
void sampler_forget_blocks(void)
{
	for (int level = 0; level < SAMPLED_LEVELS && session->sampled[level]; level++)
		for (size_t i = 0; i < level_size(level) / sizeof(uint64_t); i++)
			if (session->sampled[level][i])
				sampler_remove(session->sampled[level][i]);
}
