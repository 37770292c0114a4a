// Parses a command's flags from a table, in any order among its other arguments.
#pragma once

#include "util/vec.h"

// Exactly one of the targets is set. A table ends with a row that has no name.
struct flag {
	const char *name;
	char letter;
	bool *is_set;
	const char **text;
	uint32_t *number;      // a whole number up to INT32_MAX
	word_list *list;       // for a flag that may be repeated
	uint64_t *duration_ns; // above zero, as in 30, 30s or 1h30m
	uint64_t *size;        // in bytes, as in 4096, 512K or 1.5GiB
};

enum {
	ANY_OPERANDS = -1
};

struct usage {
	const char *help;  // starts with a line that shows the command's form
	int operand_count; // or ANY_OPERANDS
};

// Returns the operands, within argv. NULL means that the command should end with `*status`,
// after printing its help or a message about a bad argument.
char **flags_parse(int argc, char **argv, const struct flag *flags, struct usage usage,
		   int *status);

static inline void cleanup_word_list(word_list *list)
{
	vec_free(list);
}

#define AUTO_WORDS CLEANUP(cleanup_word_list)
