// linked COUNT [WALKS]: makes that many blocks in two lists, and loses the one with a hundredth of
// them. Then it walks the other so many times, adding a block each time.
#include <stdlib.h>

struct node {
	struct node *next;
	long payload[3];
};

static struct node *volatile head;

static __attribute__((noinline)) struct node *extend(struct node *list, long count)
{
	for (long i = 0; i < count; i++) {
		struct node *node = malloc(sizeof(*node));

		*node = (struct node){list, {i}};
		list = node;
	}
	return list;
}

int main(int argc, char **argv)
{
	long count = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	long walks = argc > 2 ? strtol(argv[2], NULL, 10) : 0;

	head = extend(NULL, count / 100);
	head = extend(NULL, count - count / 100);
	for (long walk = 0; walk < walks; walk++) {
		head = extend(head, 1);
		for (struct node *node = head; node; node = node->next)
			node->payload[1]++;
	}
	return 0;
}
