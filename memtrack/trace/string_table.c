#include "trace/string_table.h"

#include <string.h>
#include <xxhash.h>

uint32_t string_table_add(struct string_table *table, const char *text, size_t size)
{
	// Strings whose hashes collide move on to the next seed.
	for (uint64_t seed = 0;; seed++) {
		struct map_slot *slot = map_slot(&table->ids, XXH64(text, size, seed) | 1);

		if (!slot->value) {
			vec_push(&table->strings, xasprintf("%.*s", (int)size, text));
			slot->value = table->strings.count;
			return (uint32_t)slot->value;
		}

		const char *known = table->strings.items[slot->value - 1];

		if (!strncmp(known, text, size) && !known[size])
			return (uint32_t)slot->value;
	}
}

uint32_t string_table_id(struct string_table *table, const char *text)
{
	return text ? string_table_add(table, text, strlen(text)) : 0;
}

void string_table_free(struct string_table *table)
{
	vec_for_each (text, &table->strings)
		free(*text);
	vec_free(&table->strings);
	map_free(&table->ids);
}
