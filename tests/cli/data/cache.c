// With -DREGRESSED, it holds 2 MiB more at its peak, and every line has moved.
#include <stdlib.h>

#ifdef REGRESSED
#line 200
enum {
	CACHE_BYTES = 4096 + (2 << 20)
};
#else
enum {
	CACHE_BYTES = 4096
};
#endif

static void *load_settings(void)
{
	return malloc(300);
}

static void *grow_cache(void)
{
	return malloc(CACHE_BYTES);
}

int main(void)
{
	void *settings = load_settings();

	free(grow_cache());
	free(settings);
	return 0;
}
