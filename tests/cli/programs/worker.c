// worker PAIRS: says "started", then makes that many malloc/free pairs in each of two threads that
// block every signal and in a child, and says "done". Without PAIRS, it allocates as many bytes as
// each line of its input says, and echoes the line.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long pairs;
void *volatile kept;

// The frame is large, so that few allocations fill the recorder's ring.
static void *churn(void *unused)
{
	volatile char frame[8192];

	for (size_t i = 0; i < sizeof(frame); i++)
		frame[i] = 0;
	for (long i = 0; i < pairs; i++) {
		void *volatile block = malloc(77);

		free(block);
	}
	return unused;
}

__attribute__((noinline)) static void take(size_t size)
{
	kept = malloc(size);
}

static int echo(void)
{
	// stdio would allocate one, and a test that attaches might or might not see that.
	static char buffer[BUFSIZ];

	setvbuf(stdin, buffer, _IOFBF, sizeof(buffer));
	for (char line[64]; fgets(line, sizeof(line), stdin);) {
		take(strtoul(line, NULL, 10));
		printf("took %s", line);
	}
	return 0;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	sigset_t all;
	int status;

	setvbuf(stdout, NULL, _IONBF, 0);
	printf("started %d\n", getpid());
	if (argc < 2)
		return echo();
	pairs = strtol(argv[1], NULL, 10);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);

	pid_t child = fork();

	if (!child)
		_exit(churn(NULL) != NULL);
	for (int i = 0; i < 2; i++)
		if (pthread_create(&threads[i], NULL, churn, NULL))
			return 1;
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	if (waitpid(child, &status, 0) != child || status)
		return 1;
	puts("done");
	return 0;
}
