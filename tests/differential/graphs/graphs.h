// A program that builds and drops a random graph of pointers, and says which of its blocks are
// lost.
//
// Its model keeps every address inverted, so that the model itself holds no block.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))
#define check(condition) ((condition) ? (void)0 : fail(#condition))

enum {
	NO_NODE = -1
};

_Noreturn void fail(const char *what);
void choose_seed(uint64_t seed);
uint32_t below(uint32_t limit);

// Makes `count` random changes to the graph.
void change_graph(uint32_t count);
// Makes the word a root that holds a new block, and that later changes may use.
int add_root(void *volatile *word);
// The word has gone, with whatever it still holds.
void forget_root(int root);
// A new block that stays where it is, for a holder that cannot be changed later.
void *add_pinned_block(void);
// A new block that nothing in the model holds.
void *add_loose_block(void);

// In a forked child: the blocks so far are not its own.
void disown_blocks(void);
void print_lost_blocks(uint64_t seed);
