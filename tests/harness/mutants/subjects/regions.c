// REQUIRES: regions
// RECORD: --regions
#include "fixture.h"
#include "regions/memtrack.h"

int main(void)
{
	check(memtrack_region_start("only") == 0);
	BEGIN(main);
	keep(malloc(10)); // EXPECT: alloc a 10 at main
	END();
	check(memtrack_region_stop("only") == 0);
}
