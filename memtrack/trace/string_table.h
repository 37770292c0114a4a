// Numbers distinct strings from 1, in the order that they are first seen. A zeroed one is empty.
#pragma once

#include "util/map.h"
#include "util/vec.h"

struct string_table {
	VEC(char *) strings;
	struct map ids; // by hash
};

// Copies the `size` bytes, which hold no NUL, if they are new.
uint32_t string_table_add(struct string_table *table, const char *text, size_t size);
// NULL has the id 0.
uint32_t string_table_id(struct string_table *table, const char *text);
void string_table_free(struct string_table *table);

static inline const char *string_table_text(const struct string_table *table, uint32_t id)
{
	return id ? table->strings.items[id - 1] : NULL;
}
