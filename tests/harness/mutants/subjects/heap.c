// Every call that this program makes is in a track, so all of a tracker's output can be judged.
// TRACK(child): parent=main exit=3
// TRACK(spawned): parent=main executes
// TRACK(again): parent=main exec=heap exit=4
// EXIT: 5
#include "fixture.h"

INLINE void *take(void)
{
	return keep(calloc(3, 10)); // EXPECT: alloc a 30 at inline:take < work < main
}

FRAME void *work(void)
{
	void *first = take();
	void *second = keep(malloc(200)); // EXPECT: alloc b 200 at work < main

	keep(malloc(200)); // EXPECT: alloc leak 200 at work < main
	second = keep(realloc(second, 5000)); // EXPECT: realloc c 5000 from b at work < main
	free(first); // EXPECT: free a
	return second;
}

int main(int argc, UNUSED char **argv)
{
	if (argc > 1) {
		BEGIN(again);
		keep(malloc(70)); // EXPECT(again): alloc e 70 at main
		END();
		return 4;
	}
	BEGIN(main);
	void *block = work();
	END();

	pid_t pid = fork();
	if (pid == 0) {
		BEGIN(child);
		free(block); // EXPECT(child): free c
		keep(malloc(60)); // EXPECT(child): alloc d 60 at main
		END();
		_exit(3);
	}
	wait_for_exit(pid, 3);
	pid = fork();
	if (pid == 0) {
		BEGIN(spawned);
		execute(beside(NULL), "again");
	}
	wait_for_exit(pid, 4);
	return 5;
}
