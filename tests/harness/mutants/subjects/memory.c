// REQUIRES: rss mmap
// RECORD: --rss --mmap
#include "rss/resident.h"

#include <malloc.h>

int main(void)
{
	// The markers must not move the break.
	check(mallopt(M_TOP_PAD, MIB));
	allocate_unjudged();
	BEGIN(main);
	// EXPECT: mmap a 8M by mmap at ... < main
	char *memory = keep(mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

	touch(memory, 8 * MIB);
	CHECKPOINT();
	check(munmap(memory, 8 * MIB) == 0); // EXPECT: munmap a 8M by munmap
	CHECKPOINT();
	END();
}
