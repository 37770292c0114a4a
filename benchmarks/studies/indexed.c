// indexed COUNT: makes that many blocks in a hash table, half of them entries and half their
// values, and then frees them. Its pointers lead all over the heap.
#include <stdlib.h>

struct entry {
	struct entry *next;
	long *value;
};

static struct entry **volatile table;

int main(int argc, char **argv)
{
	size_t entries = (argc > 1 ? strtoul(argv[1], NULL, 10) : 0) / 2, buckets = entries / 2 + 1;

	table = calloc(buckets, sizeof(struct entry *));
	for (size_t i = 0; i < entries; i++) {
		struct entry **bucket = &table[(i * 0x9e3779b97f4a7c15ULL >> 20) % buckets];
		struct entry *entry = malloc(sizeof(*entry));

		*entry = (struct entry){*bucket, calloc(5, sizeof(long))};
		*bucket = entry;
	}
	for (size_t i = 0; i < buckets; i++) {
		for (struct entry *entry = table[i], *next; entry; entry = next) {
			next = entry->next;
			free(entry->value);
			free(entry);
		}
	}
	free(table);
	return 0;
}
