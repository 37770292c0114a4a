// A life is what one process held over time while it ran one program. It has time steps of its
// own, so each run of a service that is restarted again and again can be judged in full detail.
#pragma once

#include "profile/trail.h"

// In less time than this, a program that is merely starting up rises to the end too.
#define SHORTEST_LIFE_NS (100 * NS_PER_MS)

enum life_ending {
	LIFE_GOES_ON, // past the end of the recording or the window
	LIFE_EXITED,  // or executed another program
	LIFE_STOPPED, // by a signal that asks a program to end
	LIFE_KILLED,  // by SIGKILL or a crash, as when memory runs out
};

// The trails that every life has, before those of its stacks.
enum {
	LIFE_HEAP,          // its live bytes
	LIFE_ALLOCATIONS,   // their running count; in a sampled trace, that of the samples
	LIFE_EARLIER_FREES, // likewise, of blocks from before an attach or a fork
	LIFE_RESIDENT,      // its anonymous and shared RSS; 0 until that is first read
	LIFE_TOTALS
};

struct life_trail {
	uint32_t stack; // an index into the profile's stacks; unused in a total
	struct trail trail;
};

struct life {
	uint32_t process;
	const char *argv; // as in struct process
	uint32_t argv_size;
	struct time_scale scale;
	uint64_t end_ns;
	enum life_ending ending;
	size_t points; // in all its trails
	VEC(struct life_trail) trails;
};

// The steps up to which a life is judged.
struct life_ends {
	size_t last;    // the last whole one
	size_t working; // the last before it stalled or began to shut down, or else `last`
	size_t busy;    // the same, if it did so in stages: the last before the first stage
	size_t idle;    // if it was idle for too long to call that a stall, when that began; or 0
};

static inline uint64_t life_length_ns(const struct life *life)
{
	return life->end_ns - life->scale.start_ns;
}

static inline uint64_t life_step_end_ns(const struct life *life, size_t step)
{
	return life->scale.start_ns + (step + 1) * life->scale.step_ns;
}

enum life_ending life_ending_by(int signal);
struct life_ends life_find_ends(const struct life *life);
// Adds another life's trails to a life that starts no later and whose steps are no shorter.
void life_absorb(struct life *sum, const struct life *life);
void life_free(struct life *life);
