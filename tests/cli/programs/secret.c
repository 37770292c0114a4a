// Allocates while its input lies on the stack.
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noinline)) static int hold_secret(void)
{
	char secret[64];
	ssize_t size = read(STDIN_FILENO, secret, sizeof(secret));

	kept = malloc(8888);
	return write(STDOUT_FILENO, secret, (size_t)size) != size;
}

int main(void)
{
	return hold_secret();
}
