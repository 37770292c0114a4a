// Keeps a catalogue until it exits, which is no leak, and loses the orders that it rejects, which
// is one. Built with -DFIXED, it frees those.
#include <stdlib.h>
#include <string.h>

struct order {
	int quantity;
	char *customer;
};

static char *volatile catalogue[1000];

static struct order *new_order(int quantity)
{
	struct order *order = malloc(sizeof(*order));

	order->quantity = quantity;
	order->customer = strdup("a customer");
	return order;
}

static void handle(struct order *order)
{
#ifndef FIXED
	if (order->quantity % 100 == 0)
		return;
#endif
	free(order->customer);
	free(order);
}

int main(void)
{
	for (int i = 0; i < 1000; i++)
		catalogue[i] = calloc(1, 4096);
	for (int quantity = 0; quantity < 1000; quantity++)
		handle(new_order(quantity));
	return 0;
}
