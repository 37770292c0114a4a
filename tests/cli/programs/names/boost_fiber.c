// Boost.Context's own two functions, which its C++ classes wrap.
#include <stdlib.h>

struct transfer {
	void *from, *data;
};

void *make_fcontext(void *top, size_t size, void (*body)(struct transfer));
struct transfer jump_fcontext(void *to, void *data);

static char stack[128 * 1024];

static void body(struct transfer caller)
{
	jump_fcontext(caller.from, malloc(7001));
	abort();
}

int main(void)
{
	return !jump_fcontext(make_fcontext(stack + sizeof(stack), sizeof(stack), body), NULL).data;
}
