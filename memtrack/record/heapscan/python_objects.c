// Names Python's objects by their types, and its modules' global variables. The fields that this
// reads lie at the same places in every version that memtrack knows, unless it says otherwise.
#include <string.h>

#include "binary/python/layout.h"
#include "record/heapscan/capture.h"

enum {
	WORD = sizeof(uint64_t),
	LONGEST_NAME = 200,
	// An object may follow the collector's two links, and two more words before those.
	HEADER_WORDS = 2,
	MOST_HEADER_WORDS = 4,
	// Counts of references are below any address, or else near 2^32 for an immortal object.
	MOST_REFERENCES = 4 << 20,
	SMALLEST_TYPE = 400,
	TYPE_NAME_WORD = 3,
	TYPE_IS_METATYPE_BIT = 31,
	MODULE_DICT_WORD = 2,
	DICT_KEYS_WORD = 4,
	OBJECT_WORDS = 6, // of a list, a dict or a set, up to the pointer to its buffer
	MOST_GLOBALS = 1 << 16,
	FRAME_CHUNK = 16 << 10,
	FIRST_WITH_KEY_KINDS = 11,
	FIRST_WITH_SHORT_STRINGS = 12,
};

static uint64_t word_of(const struct capture *capture, uint64_t object, size_t index)
{
	uint64_t word = 0;

	return capture_read(capture, object + index * WORD, &word, WORD) ? word : 0;
}

static uint32_t name_type(struct capture *capture, uint64_t type)
{
	const uint64_t type_type = capture->python->file->type_type + capture->python->bias;
	uint64_t words[PYTHON_TYPE_FLAGS / WORD + 1];
	char name[LONGEST_NAME];

	if (!capture_read(capture, type, words, sizeof(words)) ||
	    !(words[PYTHON_TYPE_FLAGS / WORD] & PYTHON_TYPE_IS_READY))
		return 0;

	uint64_t metatype = words[PYTHON_OBJECT_TYPE / WORD];
	bool is_type =
		metatype == type_type ||
		(word_of(capture, metatype, PYTHON_OBJECT_TYPE / WORD) == type_type &&
		 word_of(capture, metatype, PYTHON_TYPE_FLAGS / WORD) >> TYPE_IS_METATYPE_BIT & 1);

	return is_type && capture_read_name(capture, words[TYPE_NAME_WORD], name, sizeof(name))
		       ? capture_name(capture, name)
		       : 0;
}

static uint32_t type_of_object(struct capture *capture, const uint64_t *object)
{
	const uint64_t type = object[PYTHON_OBJECT_TYPE / WORD];

	if (!*object || (*object >= MOST_REFERENCES && (uint32_t)*object < 3U << 30) || !type ||
	    type % WORD)
		return 0;

	const struct map_slot *known = map_find(&capture->python_types, type);

	if (known)
		return (uint32_t)known->value;

	uint32_t block = graph_find(capture->graph, type);

	if (block == NO_BLOCK ? !memory_map_area_at(&capture->survey->map, type)
			      : capture->survey->blocks.items[block].size < SMALLEST_TYPE)
		return 0;

	uint32_t name = name_type(capture, type);

	return (uint32_t)(map_slot(&capture->python_types, type)->value = name);
}

// A list's buffer may have unused room, and the pointers in a weak reference hold nothing.
static void claim_used_words(struct capture *capture, uint32_t block, uint32_t name,
			     const uint64_t *object)
{
	const char *text = string_table_text(&capture->cache->names, name);
	uint32_t items = !strcmp(text, "list") ? graph_find(capture->graph, object[3]) : NO_BLOCK;

	if (items != NO_BLOCK)
		containers_claim(capture->snapshot, items, 0,
				 object[PYTHON_OBJECT_SIZE / WORD] * WORD);
	else if (!strncmp(text, "weakref", strlen("weakref")) || !strcmp(text, "KeyedRef"))
		containers_claim(capture->snapshot, block, (HEADER_WORDS + 3ULL) * WORD,
				 (HEADER_WORDS + 4ULL) * WORD);
}

uint32_t python_type_of_block(struct capture *capture, uint32_t block, const uint64_t *words)
{
	for (size_t start = 0; start <= MOST_HEADER_WORDS; start += HEADER_WORDS) {
		uint32_t name = type_of_object(capture, words + start);

		if (!name)
			continue;
		claim_used_words(capture, block, name, words + start);
		return python_type(name, start);
	}
	return 0;
}

// Py_Version came with 3.11.
static int minor_version(const struct capture *capture)
{
	const struct module_data *python = capture->python;

	return python->file->version
		       ? (int)(word_of(capture, python->file->version + python->bias, 0) >> 16 &
			       0xff)
		       : FIRST_WITH_KEY_KINDS - 1;
}

// Only what could be the name of a variable or a module is taken.
static bool read_identifier(const struct capture *capture, int minor, uint64_t string,
			    char name[LONGEST_NAME])
{
	const uint64_t text = string + (minor >= FIRST_WITH_SHORT_STRINGS ? 5ULL : 6ULL) * WORD;

	return capture_read_name(capture, text, name, LONGEST_NAME) &&
	       !name[strspn(name,
			    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.")];
}

// The entries of a dict's table. Each ends with a key and a value.
struct entries {
	uint64_t start, count, words;
};

static struct entries find_entries(const struct capture *capture, int minor, uint64_t table)
{
	uint64_t head[5];

	if (!capture_read(capture, table, head, sizeof(head)))
		return (struct entries){0};
	if (minor >= FIRST_WITH_KEY_KINDS) {
		uint8_t index_bits = (uint8_t)(head[1] >> 8),
			has_only_strings = (uint8_t)(head[1] >> 16);

		return (struct entries){table + 4ULL * WORD + (1ULL << index_bits % 32), head[3],
					has_only_strings ? 2 : 3};
	}

	uint64_t index_size = head[1] <= UINT8_MAX ? 1 : head[1] <= UINT16_MAX ? 2 : 4;

	return (struct entries){table + sizeof(head) + head[1] * index_size, head[4], 3};
}

// An object that is no known block, as after an attach, may have a buffer that is one.
static size_t find_blocks(const struct capture *capture, uint64_t object,
			  uint64_t found[OBJECT_WORDS])
{
	uint64_t words[OBJECT_WORDS];
	size_t count = 0;

	*found = object;
	if (graph_find(capture->graph, object) != NO_BLOCK)
		return 1;
	if (module_data_at(&capture->modules, object) ||
	    !capture_read(capture, object, words, sizeof(words)))
		return 0;
	for (size_t i = 2; i < OBJECT_WORDS; i++) {
		uint32_t block = graph_find(capture->graph, words[i]);

		if (block != NO_BLOCK && capture->survey->blocks.items[block].address == words[i] &&
		    !capture->snapshot->types[block])
			found[count++] = words[i];
	}
	return count;
}

static void add_global(struct capture *capture, int minor, const char *module,
		       const uint64_t *entry)
{
	uint64_t found[OBJECT_WORDS];
	size_t count = entry[1] ? find_blocks(capture, entry[1], found) : 0;
	char key[LONGEST_NAME];

	if (!count || !read_identifier(capture, minor, entry[0], key))
		return;

	AUTO_FREE char *name = xasprintf("%s.%s", module, key);
	uint32_t root = capture_root(capture, (struct root){capture_name(capture, name)});

	for (size_t i = 0; i < count; i++)
		capture_add_root_pointer(capture, root, strcmp(module, "__main__") != 0,
					 graph_find(capture->graph, found[i]), found[i]);
}

// A module's first variable is its name.
static void add_module(struct capture *capture, int minor, uint64_t module)
{
	const uint64_t table =
		word_of(capture, word_of(capture, module, MODULE_DICT_WORD), DICT_KEYS_WORD);
	const struct entries entries = find_entries(capture, minor, table);
	char name[LONGEST_NAME];

	if (!entries.count || entries.count > MOST_GLOBALS)
		return;

	AUTO_FREE uint64_t *words = xcalloc(entries.count * entries.words, WORD);
	const uint64_t *first = words + entries.words - 2;

	if (!capture_read(capture, entries.start, words, entries.count * entries.words * WORD) ||
	    !read_identifier(capture, minor, first[0], name) || strcmp(name, "__name__") != 0 ||
	    !read_identifier(capture, minor, first[1], name))
		return;
	for (uint64_t i = 1; i < entries.count; i++)
		add_global(capture, minor, name, first + i * entries.words);
	// Every function points to its module's dict, and would otherwise share all that is in it.
	if (graph_find(capture->graph, table) != NO_BLOCK)
		containers_claim(capture->snapshot, graph_find(capture->graph, table), 0, 0);
}

void python_add_globals(struct capture *capture)
{
	const int minor = capture->python ? minor_version(capture) : 0;

	vec_for_each (module, &capture->python_modules)
		add_module(capture, minor, *module);
}

// From 3.11, frames lie in mapped chunks, whose second word is their size.
bool python_is_in_frames(const struct capture *capture, uint64_t address)
{
	const uint64_t page_size = (uint64_t)getpagesize();

	for (uint64_t page = address & -page_size; capture->python && address - page < FRAME_CHUNK;
	     page -= page_size) {
		uint64_t head[3];

		if (memory_map_peek(&capture->survey->map, page, head, sizeof(head)) &&
		    head[1] == FRAME_CHUNK && head[2] < FRAME_CHUNK / WORD)
			return true;
	}
	return false;
}
