// Names Python's objects by their types, and its modules' global variables. The fields that this
// reads lie at the same places in every version that memtrack knows, unless it says otherwise.
#include <ctype.h>
#include <string.h>

#include "binary/python/text.h"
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
	OLDEST_MINOR = 9,
	FIRST_WITH_INLINE_FRAMES = 11,
	FIRST_WITH_KEY_KINDS = 11,
	FIRST_WITH_OWN_FREE_BLOCKS = 11, // in each deque
	DEQUE_BLOCK_ITEMS = 64,
	MOST_FREE_BLOCKS = 16,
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

static bool has_old_frames(const struct capture *capture)
{
	return capture->python->file->python_minor < FIRST_WITH_INLINE_FRAMES;
}

static uint32_t type_of_object(struct capture *capture, const uint64_t *object, bool may_be_dead)
{
	const uint64_t type = object[PYTHON_OBJECT_TYPE / WORD];

	if ((!*object && !may_be_dead) ||
	    (*object >= MOST_REFERENCES && (uint32_t)*object < 3U << 30) || !type || type % WORD)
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

static void claim_words(struct capture *capture, uint64_t address, uint64_t first, uint64_t end)
{
	uint32_t block = graph_find(capture->graph, address);

	if (block != NO_BLOCK)
		containers_claim(capture->snapshot, block, first * WORD, end * WORD);
}

// Each of its blocks has a link, the items, and another link.
static void claim_deque(struct capture *capture, uint64_t object)
{
	struct {
		uint64_t head[3], left, right, left_index, right_index, state, longest;
		uint64_t free_count, free_blocks[MOST_FREE_BLOCKS];
	} deque = {0};
	const bool has_free_blocks =
		capture->python->file->python_minor >= FIRST_WITH_OWN_FREE_BLOCKS;

	if (!capture_read(capture, object, &deque,
			  has_free_blocks ? sizeof(deque)
					  : offsetof(__typeof__(deque), free_count)))
		return;
	claim_words(capture, deque.left, deque.left_index + 1,
		    (deque.left == deque.right ? deque.right_index : DEQUE_BLOCK_ITEMS) + 2);
	if (deque.left != deque.right)
		claim_words(capture, deque.right, 0, deque.right_index + 2);
	for (size_t i = 0; i < MIN(deque.free_count, MOST_FREE_BLOCKS); i++)
		claim_words(capture, deque.free_blocks[i], 0, 0);
}

// Before 3.11 a frame ends with a stack of values. A code object keeps its last frame, dead, for
// the next call.
static void claim_old_frame(struct capture *capture, uint64_t object)
{
	struct {
		uint64_t references, head[7], values;
		uint64_t top; // in 3.9; 0 while it runs
		int depth;    // in 3.10; -1 while it runs
	} frame;

	if (!capture_read(capture, object, &frame, sizeof(frame)))
		return;

	const uint64_t end = capture->python->file->python_minor == OLDEST_MINOR
				     ? MAX(frame.top, frame.values)
				     : frame.values + (uint64_t)MAX(frame.depth, 0) * WORD;

	claim_words(capture, object, 0,
		    frame.references ? HEADER_WORDS + (end - object) / WORD : 0);
}

// Lists and deques have unused room, and only a weak reference's callback is held by it.
static void note_object(struct capture *capture, uint64_t address, uint32_t name,
			const uint64_t *object)
{
	const char *text = string_table_text(&capture->cache->names, name);

	if (!strcmp(text, "list"))
		claim_words(capture, object[3], 0, object[PYTHON_OBJECT_SIZE / WORD]);
	else if (!strcmp(text, "collections.deque"))
		claim_deque(capture, address);
	else if (!strncmp(text, "weakref", strlen("weakref")) || !strcmp(text, "KeyedRef"))
		claim_words(capture, address, HEADER_WORDS + 3, HEADER_WORDS + 4);
	else if (!strcmp(text, "frame") && has_old_frames(capture))
		claim_old_frame(capture, address);
	else if (name == capture->snapshot->coroutine_name)
		vec_push(&capture->python_coroutines, address);
}

// Numbers, text and bytecode often look like addresses in an interpreter that is not
// position-independent. And an instance does not share what its class holds.
enum pointer_strength python_weigh(const struct capture *capture, uint32_t source, uint64_t offset)
{
	const uint32_t type = capture->snapshot->types[source];
	const struct python_offsets *offsets = &capture->python->file->python;
	const char *name = string_table_text(&capture->cache->names, type & TYPE_NAME_MASK);

	offset -= (uint64_t)python_object_word(type) * WORD;
	if (offset == PYTHON_OBJECT_TYPE)
		return POINTER_WEAK;
	if (python_object_word(type)) // the collector follows it
		return POINTER_STRONG;
	return !strcmp(name, "int") || !strcmp(name, "float") || !strcmp(name, "bytes") ||
			       (!strcmp(name, "str") && offset >= offsets->compact_size) ||
			       (!strcmp(name, "code") && offsets->code_instructions &&
				offset >= offsets->code_instructions)
		       ? POINTER_IGNORED
		       : POINTER_STRONG;
}

uint32_t python_type_of_block(struct capture *capture, uint32_t block, const uint64_t *words)
{
	for (size_t start = 0; start <= MOST_HEADER_WORDS; start += HEADER_WORDS) {
		uint32_t name = type_of_object(capture, words + start,
					       start == HEADER_WORDS && has_old_frames(capture));

		if (!name ||
		    (!words[start] &&
		     strcmp(string_table_text(&capture->cache->names, name), "frame") != 0))
			continue;
		note_object(capture, capture->survey->blocks.items[block].address + start * WORD,
			    name, words + start);
		capture->snapshot->has_one_owner[block] = words[start] == 1;
		return python_type(name, start);
	}
	return 0;
}

// NULL unless it could be the name of a variable, a function or a module. The caller frees it.
static char *read_identifier(const struct capture *capture, uint64_t string)
{
	enum {
		WIDTH_SHIFT = 2,
		IS_COMPACT = 1 << 5,
		IS_ASCII = 1 << 6,
	};
	const struct python_offsets *offsets = &capture->python->file->python;
	uint64_t head[PYTHON_STRING_STATE / WORD + 1];
	uint32_t characters[LONGEST_NAME];

	if (!capture_read(capture, string, head, sizeof(head)))
		return NULL;

	const uint64_t length = head[PYTHON_OBJECT_SIZE / WORD],
		       state = head[PYTHON_STRING_STATE / WORD];
	const size_t width = state >> WIDTH_SHIFT & 7;
	AUTO_FREE char *name =
		(state & IS_COMPACT) && length <= LONGEST_NAME && width <= sizeof(*characters) &&
				capture_read(capture,
					     string + (state & IS_ASCII ? offsets->ascii_size
									: offsets->compact_size),
					     characters, length * width)
			? python_text(characters, length * width, width)
			: NULL;

	for (const char *c = name; c && *c; c++)
		if (isascii(*c) && !isalnum(*c) && !strchr("_.<>", *c))
			return NULL;
	return TAKE_PTR(name);
}

// The entries of a dict's table. Each ends with a key and a value.
struct entries {
	uint64_t start, count, words;
};

static struct entries find_entries(const struct capture *capture, uint64_t table)
{
	uint64_t head[5];

	if (!capture_read(capture, table, head, sizeof(head)))
		return (struct entries){0};
	if (capture->python->file->python_minor >= FIRST_WITH_KEY_KINDS) {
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

static void add_global(struct capture *capture, const char *module, const uint64_t *entry)
{
	uint64_t found[OBJECT_WORDS];
	size_t count = entry[1] ? find_blocks(capture, entry[1], found) : 0;
	AUTO_FREE char *key = count ? read_identifier(capture, entry[0]) : NULL;

	if (!key)
		return;

	AUTO_FREE char *name = xasprintf("%s.%s", module, key);
	uint32_t root = capture_root(capture, (struct root){capture_name(capture, name)});

	// In place of an address, it has its rank among equally near roots.
	for (size_t i = 0; i < count; i++)
		capture_add_root_pointer(capture, root, strcmp(module, "__main__") != 0,
					 graph_find(capture->graph, found[i]), found[i]);
}

// A module's first variable is its name.
static void add_module(struct capture *capture, uint64_t module)
{
	const uint64_t table =
		word_of(capture, word_of(capture, module, MODULE_DICT_WORD), DICT_KEYS_WORD);
	const struct entries entries = find_entries(capture, table);

	if (!entries.count || entries.count > MOST_GLOBALS)
		return;

	AUTO_FREE uint64_t *words = xcalloc(entries.count * entries.words, WORD);
	const uint64_t *first = words + entries.words - 2;

	if (!capture_read(capture, entries.start, words, entries.count * entries.words * WORD))
		return;

	AUTO_FREE char *key = read_identifier(capture, first[0]);
	AUTO_FREE char *name = read_identifier(capture, first[1]);

	if (!key || !name || strcmp(key, "__name__") != 0)
		return;
	for (uint64_t i = 1; i < entries.count; i++)
		add_global(capture, name, first + i * entries.words);
	// Every function points to its module's dict, and would otherwise share all that is in it.
	claim_words(capture, table, 0, 0);
}

// A coroutine is a stack of its own. The event loop only passes it around.
static void add_coroutine(struct capture *capture, uint64_t coroutine, struct map *roots)
{
	enum {
		NAME_WORD_IN_OLDEST =
			7, // it has moved down by one with each of the next three versions
	};
	const int moves = MIN(capture->python->file->python_minor - OLDEST_MINOR, 3);
	const uint64_t string = word_of(capture, coroutine, (size_t)(NAME_WORD_IN_OLDEST - moves));
	struct map_slot *slot = map_slot(roots, string + 1);

	if (!slot->value) {
		AUTO_FREE char *function = read_identifier(capture, string);
		AUTO_FREE char *name =
			function ? xasprintf("[coroutine %s]", function) : xstrdup("[coroutine]");

		slot->value = capture_root(capture, (struct root){capture_name(capture, name),
								  .is_coroutine = true}) +
			      1ULL;
	}
	capture_add_root_pointer(capture, (uint32_t)slot->value - 1, 2,
				 graph_find(capture->graph, coroutine), coroutine);
}

void python_add_roots(struct capture *capture)
{
	CLEANUP(map_free) struct map roots = {0};

	vec_for_each (module, &capture->python_modules)
		add_module(capture, *module);
	vec_for_each (coroutine, &capture->python_coroutines)
		add_coroutine(capture, *coroutine, &roots);
}

char *python_function_in(const struct capture *capture, uint32_t block)
{
	const uint32_t type = capture->snapshot->types[block];

	if (python_object_word(type) == NOT_PYTHON ||
	    strcmp(string_table_text(&capture->cache->names, type & TYPE_NAME_MASK), "code") != 0)
		return NULL;
	return read_identifier(capture,
			       word_of(capture, capture->survey->blocks.items[block].address,
				       (size_t)python_object_word(type) +
					       capture->python->file->python.code_name / WORD));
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
