#include "harness/variants.h"

// Before glibc 2.34, a static program that links only a part of libpthread can call a null pointer.
#define ALL_OF_PTHREAD " -Wl,--whole-archive -lpthread -Wl,--no-whole-archive"

// A static allocator other than libc's sits in a dynamically linked program, as it usually does.
// clang-format off
const struct setup setups[] = {
	{"glibc", "dynamic", "", .standard = true},
	{"glibc", "static", "static-program", .link_flags = "-static" ALL_OF_PTHREAD, .standard = true},
	{"glibc", "static-pie", "static-program", .link_flags = "-static-pie" ALL_OF_PTHREAD},
	{"glibc", "non-pie", "", .link_flags = "-fno-pie -no-pie"},
	{"musl", "dynamic", "musl", .standard = true},
	{"musl", "static", "musl static-program", .link_flags = "-static", .standard = true},
	{"jemalloc", "dynamic", "", "libjemalloc.so.2", "mallocx", .standard = true},
	{"jemalloc", "static", "static-allocator", "libjemalloc_pic.a", "mallocx", "-lstdc++ -lm", .standard = true},
	{"jemalloc", "preloaded", "", "libjemalloc.so.2", "mallocx", .standard = true},
	{"jemalloc", "prefix-je", "static-allocator", "libjemalloc_je.a", "je_mallocx", "-lm", "je_", false},
	{"jemalloc", "prefix-rjem", "static-allocator", "libjemalloc_rjem.a", "_rjem_mallocx", "-lm", "_rjem_", false},
	{"mimalloc", "dynamic", "", "libmimalloc.so", "mi_malloc", .standard = true},
	{"mimalloc", "static", "static-allocator", "libmimalloc.a", "mi_malloc", "-lstdc++", .standard = true},
	{"mimalloc", "preloaded", "", "libmimalloc.so", "mi_malloc", .standard = true},
	{"tcmalloc", "dynamic", "", "libtcmalloc_minimal.so.4", "tc_malloc", .standard = true},
	{"tcmalloc", "static", "static-allocator", "libtcmalloc_minimal.a", "tc_malloc", "-lstdc++ -lm", .standard = true},
	{"tcmalloc", "preloaded", "", "libtcmalloc_minimal.so.4", "tc_malloc", .standard = true},
};

#define OMIT " -fomit-frame-pointer"
#define KEEP " -fno-omit-frame-pointer"

const struct build builds[] = {
	{"gcc-O2", COMPILER_GCC, "-O2" OMIT, false},
	{"gcc-O2-fp", COMPILER_GCC, "-O2" KEEP, true},
	{"gcc-O0", COMPILER_GCC, "-O0" OMIT, false},
	{"clang-O2", COMPILER_CLANG, "-O2" OMIT, false},
	{"clang-O2-fp", COMPILER_CLANG, "-O2" KEEP, true},
	{"clang-O0-fp", COMPILER_CLANG, "-O0" KEEP, true},
	{"rustc-O2", COMPILER_RUSTC, "-Copt-level=2", false},
	{"rustc-O0-v0-fp", COMPILER_RUSTC, "-Copt-level=0 -Csymbol-mangling-version=v0 -Cforce-frame-pointers=yes", true},
};
// clang-format on

const size_t setup_count = ARRAY_SIZE(setups), build_count = ARRAY_SIZE(builds);

const char *setup_name(const struct setup *setup)
{
	static const char *names[ARRAY_SIZE(setups)];
	const char **name = &names[setup - setups];

	return *name ?: (*name = text("%s-%s", setup->allocator, setup->linking));
}

bool setup_matches(const struct setup *setup, const char *word)
{
	return same(word, setup->allocator) || text_matches(word, setup_name(setup));
}

const struct setup *setup_named(const char *name)
{
	for (size_t i = 0; i < setup_count; i++)
		if (same(setup_name(&setups[i]), name))
			return &setups[i];
	return NULL;
}
