#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "graphs.h"

enum {
	MAX_NODES = 2048,
	MAX_ROOTS = 256,
	LINKS = 4, // a block's pointers lie in this many of its words
	WORD = sizeof(void *),
};

struct link {
	int target;
	uint32_t word, offset;
	uint16_t tag;
};

static struct node {
	uintptr_t inverted;
	size_t size, room;
	struct link links[LINKS];
	bool is_live, is_pinned, is_inherited, is_reached;
} nodes[MAX_NODES];

static struct root {
	void *volatile *word;
	struct link link;
} roots[MAX_ROOTS];

static int node_count, root_count;
static uint64_t random_state;

void fail(const char *what)
{
	fprintf(stderr, "graphs: %s does not hold\n", what);
	_exit(2);
}

void choose_seed(uint64_t seed)
{
	random_state = seed;
}

uint32_t below(uint32_t limit)
{
	uint64_t mixed = random_state += 0x9e3779b97f4a7c15ULL;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ULL;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebULL;
	return (uint32_t)(mixed >> 32) % limit;
}

static char *address_of(int node)
{
	return (char *)~nodes[node].inverted;
}

static void store(void *volatile *word, const struct link *link)
{
	*word = link->target == NO_NODE ? NULL
					: (void *)((uintptr_t)address_of(link->target) +
						   link->offset + ((uintptr_t)link->tag << 48));
}

static void store_link(int node, const struct link *link)
{
	store((void *volatile *)address_of(node) + link->word, link);
}

static void aim(struct link *link, int target)
{
	size_t size = target == NO_NODE ? 0 : nodes[target].size;

	link->target = target;
	link->offset = size && !below(4) ? below((uint32_t)size) : 0;
	link->tag = below(8) ? 0 : (uint16_t)below(1 << 16);
}

// Few sizes come up often, so that blocks are reused.
static size_t choose_size(void)
{
	static const uint32_t limits[] = {1, 24, 64, 64, 200, 200, 1100, 9000};

	return below(60) ? below(limits[below(8)]) : 100000 + below(300000);
}

static int choose_node(void)
{
	for (int tries = 0; node_count && tries < 8; tries++) {
		int node = (int)below((uint32_t)node_count);

		if (nodes[node].is_live)
			return node;
	}
	return NO_NODE;
}

static void settle(int node, void *block, size_t size)
{
	check(block);
	nodes[node].inverted = ~(uintptr_t)block;
	nodes[node].size = size;
	nodes[node].room = below(4) ? size : malloc_usable_size(block);
	nodes[node].is_inherited = false;
}

// Most of its bytes are never written.
static int add_node(void)
{
	size_t size = choose_size();
	uint32_t way = below(8);
	void *block = way == 0   ? calloc(1, size)
		      : way == 1 ? memalign((size_t)16 << below(6), size ?: 1)
		      : way == 2 ? realloc(NULL, size ?: 1)
				 : malloc(size);
	int node = node_count++;

	check(node < MAX_NODES);
	nodes[node].is_live = true;
	settle(node, block, size);
	for (int i = 0; i < LINKS; i++)
		nodes[node].links[i].target = NO_NODE;
	if (!below(4))
		memset(block, 'a', size < 40 ? size : below(40));
	return node;
}

static void link_from_block(int node, int target)
{
	uint32_t words = (uint32_t)(nodes[node].room / WORD), which = below(LINKS);
	struct link *link = &nodes[node].links[which];

	if (link->target == NO_NODE) {
		uint32_t word = below(2) ? words - 1 : below(words ?: 1);

		for (int i = 0; i < LINKS; i++)
			if (!words || (nodes[node].links[i].target != NO_NODE &&
				       nodes[node].links[i].word == word))
				return;
		link->word = word;
	}
	aim(link, target);
	store_link(node, link);
}

static void link_to(int target)
{
	struct root *root = &roots[below((uint32_t)root_count)];
	int node = choose_node();

	if (node != NO_NODE && below(4)) {
		link_from_block(node, target);
	} else if (root->word) {
		aim(&root->link, target);
		store(root->word, &root->link);
	}
}

// No pointer is left dangling.
static void redirect(int from, int to)
{
	for (struct root *root = roots; root < roots + root_count; root++)
		if (root->word && root->link.target == from) {
			aim(&root->link, to);
			store(root->word, &root->link);
		}
	for (int node = 0; node < node_count; node++)
		for (struct link *link = nodes[node].links; link < nodes[node].links + LINKS;
		     link++)
			if (nodes[node].is_live && link->target == from) {
				aim(link, to);
				store_link(node, link);
			}
}

// The pointers in it stay as they are.
static void free_node(int node)
{
	nodes[node].is_live = false;
	redirect(node, NO_NODE);
	free(address_of(node));
}

static void resize_node(int node)
{
	size_t size = choose_size() ?: 1;

	for (struct link *link = nodes[node].links; link < nodes[node].links + LINKS; link++)
		if ((link->word + 1ULL) * WORD > size && link->target != NO_NODE) {
			link->target = NO_NODE;
			// Most of a pointer would be left.
			if ((size_t)link->word * WORD < size)
				store_link(node, link);
		}
	settle(node, realloc(address_of(node), size), size);
	redirect(node, node);
}

APART void change_graph(uint32_t count)
{
	while (count--) {
		uint32_t kind = below(10);
		int node = choose_node();

		if (kind < 4 || node == NO_NODE)
			link_to(add_node());
		else if (kind < 6)
			link_to(below(3) ? node : NO_NODE);
		else if (!nodes[node].is_pinned)
			(kind < 9 ? free_node : resize_node)(node);
	}
}

APART int add_root(void *volatile *word)
{
	struct root *root = &roots[root_count];

	check(root_count < MAX_ROOTS);
	root->word = word;
	aim(&root->link, add_node());
	store(word, &root->link);
	return root_count++;
}

void forget_root(int root)
{
	roots[root].word = NULL;
}

APART void *add_loose_block(void)
{
	int node = add_node();

	return address_of(node);
}

APART void *add_pinned_block(void)
{
	int node = add_node();

	nodes[node].is_pinned = true;
	return address_of(node);
}

void disown_blocks(void)
{
	for (int node = 0; node < node_count; node++)
		nodes[node].is_inherited = true;
}

static void reach(int node)
{
	if (node == NO_NODE || nodes[node].is_reached)
		return;
	nodes[node].is_reached = true;
	for (int i = 0; i < LINKS; i++)
		reach(nodes[node].links[i].target);
}

APART void print_lost_blocks(uint64_t seed)
{
	for (const struct root *root = roots; root < roots + root_count; root++)
		if (root->word)
			reach(root->link.target);
	for (int node = 0; node < node_count; node++)
		if (nodes[node].is_pinned)
			reach(node);
	printf("%lu %d", seed, getpid());
	for (int node = 0; node < node_count; node++)
		if (nodes[node].is_live && !nodes[node].is_reached && !nodes[node].is_inherited)
			printf(" %lx", nodes[node].inverted);
	printf("\n");
	check(fflush(stdout) == 0);
}
