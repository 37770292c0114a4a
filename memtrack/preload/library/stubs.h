#pragma once

#define STUB_SIZE 16
// Beyond one for each entry point: for allocators that a program reaches around the usual binding.
#define SPARE_STUBS 512

#ifndef __ASSEMBLER__
#include <stdint.h>

// It lies just below the caller's stack pointer.
struct caller {
	uint64_t arguments[6];
	uint64_t fp;
#ifndef __aarch64__
	uint64_t spare, padding;
#endif
	uint64_t return_address;
};

extern const char stubs[] __attribute__((visibility("hidden")));

uint64_t intercept(const struct caller *caller, uint32_t stub);
int on_unwinding(void);
void *before_vfork(struct caller *caller);
void *before_clone(struct caller *caller);
void *before_dlopen(struct caller *caller);
void *before_dlsym(struct caller *caller);
void *before_prctl(struct caller *caller);
void *before_syscall(struct caller *caller);
void *before_exit(struct caller *caller);
void *before_main(struct caller *caller);
#endif
