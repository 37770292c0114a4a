// libdw and the demanglers need far more stack than a small `ulimit -s` allows. The limit may be a
// hard one, and the recorded command must inherit it unchanged, so memtrack brings its own stacks.
#pragma once

// Calls `function` on the same thread, and gives threads that are started later enough stack too.
int run_with_enough_stack(int (*function)(int argc, char **argv), int argc, char **argv);
