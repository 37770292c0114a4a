// The library that the player loads and unloads. It is built twice.
#include <stdlib.h>

void *site_plugin(size_t size)
{
	return malloc(size);
}
