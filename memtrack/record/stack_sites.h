// For --holders: which line of the program each stack stands for; see trace/allocation_site.h.
#pragma once

#include "trace/allocation_site.h"
#include "trace/string_table.h"

struct stack_site {
	uint32_t line;    // equal for stacks whose own frames are at one line; 0 without a stack
	uint32_t context; // a hash of that frame's address, and of the line of the own frame before
			  // it
	uint32_t stack;   // the part of the stack that ends at `line`
	uint8_t container;
	bool is_own, is_in_wrapper;
	bool has_lines; // so inlined functions are known, and `container` can be trusted
};

typedef VEC(struct stack_site) stack_site_list;

// A zeroed one is empty, and takes note of nothing.
struct stack_sites {
	bool are_wanted, has_python;
	stack_site_list of_locations, of_stacks; // by id
	struct string_table lines;
};

void stack_sites_note_location(struct stack_sites *sites, uint32_t id,
			       const struct trace_location *location);
void stack_sites_note_stack(struct stack_sites *sites, uint32_t id, uint32_t caller,
			    uint32_t location);
void stack_sites_free(struct stack_sites *sites);

// One line may allocate both a container's nodes and the strings in them.
static inline uint32_t stack_site_kind(struct stack_site site)
{
	return site.line * CONTAINERS + site.container;
}

static inline struct stack_site stack_site_in(const stack_site_list *sites, uint32_t id)
{
	return id < sites->count ? sites->items[id] : (struct stack_site){0};
}
