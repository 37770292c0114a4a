// What a call of jemalloc's says about its arenas. The BPF programs and the preloaded library both
// use this, so it needs no libc. As a heap, an arena is its index plus one.
#pragma once

#define ARENA_INLINE static inline __attribute__((always_inline))

enum {
	ARENA_NAME_SIZE = 24, // holds "arena.4095.destroy"
	ARENA_FLAGS_SHIFT = 20,
	ARENA_MIB_LENGTH = 3,
	ARENA_SELECTION_MIB_LENGTH = 2,
	ARENA_SELECTED = 1 << 16, // is added to a heap that a control selects, rather than clears
	ARENA_CREATED = 1 << 17,  // stands for the heap that a control is about to make
};

// A call that concerns a whole heap is reported with its argument as it starts. As it returns, it
// is reported again with this added to the heap that it gave, or to 0. A control that failed is
// not.
#define HEAP_RESULT (1ULL << 63)

// 0 unless the flags have MALLOCX_ARENA.
ARENA_INLINE unsigned int arena_in_flags(unsigned long long flags)
{
	return (unsigned int)flags >> ARENA_FLAGS_SHIFT;
}

// `size` is at most 8.
ARENA_INLINE int arena_text_is(const char *text, const char *wanted, unsigned int size)
{
	unsigned char difference = 0;

	for (unsigned int i = 0; i < size; i++)
		difference |= (unsigned char)(text[i] ^ wanted[i]);
	return !difference;
}

// These three take mallctl's name, padded with zeros to ARENA_NAME_SIZE.
ARENA_INLINE int arena_is_selected_by(const char *name)
{
	return arena_text_is(name, "thread.", 7) && arena_text_is(name + 7, "arena", 6);
}

ARENA_INLINE int arena_is_created_by(const char *name)
{
	return arena_text_is(name, "arenas.", 7) && arena_text_is(name + 7, "create", 7);
}

// 0 unless it is arena.N.reset or arena.N.destroy.
ARENA_INLINE unsigned int arena_cleared_by(const char *name)
{
	unsigned int index = 0;

	if (!arena_text_is(name, "arena.", 6))
		return 0;
#pragma GCC unroll 4
	for (int at = 6; at < 10; at++) {
		const char *rest = name + at + 2;

		if (name[at] < '0' || name[at] > '9')
			return 0;
		index = index * 10 + (unsigned int)(name[at] - '0');
		if (name[at + 1] == '.')
			return arena_text_is(rest, "reset", 6) || arena_text_is(rest, "destroy", 8)
				       ? index + 1
				       : 0;
	}
	return 0;
}

// The same for the numbers that stand for those names in mallctlbymib. "arena" is 7 in jemalloc 5.0
// and 8 since, and no other name of three parts starts with either.
ARENA_INLINE unsigned int arena_cleared_by_mib(const unsigned long long *mib)
{
	return (mib[0] == 7 || mib[0] == 8) && (mib[2] == 3 || mib[2] == 4) && mib[1] < 4096
		       ? (unsigned int)mib[1] + 1
		       : 0;
}

// "thread" is 3 in jemalloc 5.0 and 4 since, and no other name that can be set has those numbers.
ARENA_INLINE int arena_is_selected_by_mib(const unsigned long long *mib)
{
	return (mib[0] == 3 || mib[0] == 4) && mib[1] == 0;
}
