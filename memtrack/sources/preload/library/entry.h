// The way from a trampoline into C, and from there to the function that was patched.
//
// A compiler that sees both a function and its caller may keep values in any register that the
// function does not touch. So the library uses no vector register, and saves all the others.
#pragma once

#include "sources/preload/patch/hook.h"

// It lies just below the caller's stack pointer. The first six registers are the arguments.
struct caller {
#ifdef __aarch64__
	uint64_t registers[16];
	const struct hook *hook;
	uint64_t padding, fp;
#else
	uint64_t registers[9];
	uint64_t fp, spare, padding;
	const struct hook *hook;
#endif
	uint64_t return_address;
};

#ifdef __aarch64__
#define CALLER_RESULT(caller) ((caller)->registers[0])
#define CALLER_SECOND_RESULT(caller) ((caller)->registers[1])
#else
#define CALLER_RESULT(caller) ((caller)->registers[6])
#define CALLER_SECOND_RESULT(caller) ((caller)->registers[2])
#endif

// What a hook's handler returns when the call is complete. Otherwise it returns the address to go
// on to, which then runs on the caller's own frame.
#define CALL_IS_DONE 0

extern const char enter[] __attribute__((visibility("hidden")));
extern const char enter_end[] __attribute__((visibility("hidden")));

uint64_t handle_hook(struct caller *caller);
// Runs the patched function with the caller's registers, and stores them again afterwards.
// `stack_words` of arguments, an even number, are copied from the caller's stack.
void call_original(struct caller *caller, uint64_t original, uint64_t stack_words);
// Enters the library as a trampoline does, for a function of three arguments.
uint64_t enter_from_c(uint64_t first, uint64_t second, uint64_t third, const struct hook *hook);
// The personality routine of `enter`: an exception that passes through it ends the call.
int on_unwinding(void);

// With this set, `enter` leaves no copy of a pointer on the stack below its caller's frame.
extern bool clears_stack __attribute__((visibility("hidden")));
// Clears as much of the stack below the caller as a hook may use.
void clear_dead_stack(void);
void return_from_signal(void);
