// Finds functions in the loaded objects' symbol tables. dlsym would allocate, is missing from an
// old glibc unless the program links libdl, and cannot see an allocator that a plugin brought with
// it.
#pragma once

#include <link.h>
#include <stdbool.h>

struct definition {
	void *address;
	Elf64_Sym *symbol;
	uintptr_t bias;
	int protection; // of the memory that holds `symbol`
	bool precedes_us;
	bool in_cpp_runtime;
};

// Visits the definitions in other objects, in load order, until `visit` returns true.
void loaded_each_definition(const char *name, bool (*visit)(const struct definition *, void *),
			    void *context);
// The definition that this library's hides. Its address is NULL if there is none.
struct definition loaded_next(const char *name);
// If this one precedes us, it is the program's own, and hides this library's.
struct definition loaded_first(const char *name);

// The function that this library's one of the same name hides.
#define NEXT_ADDRESS(symbol)                                                                       \
	({                                                                                         \
		static void *next_;                                                                \
		if (!next_)                                                                        \
			next_ = loaded_next(symbol).address;                                       \
		next_;                                                                             \
	})
#define NEXT(name) ((__typeof__(&(name)))NEXT_ADDRESS(#name))

// The linker puts the code between these two.
extern const char library_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] __asm__("_DYNAMIC") __attribute__((visibility("hidden")));

// The path under which the loader knows this library.
const char *loaded_own_path(void);

static inline bool is_our_code(uintptr_t address)
{
	return address - (uintptr_t)library_start <
	       (uintptr_t)library_end - (uintptr_t)library_start;
}
