// holders MODE COUNT: one factory feeds an audit log that never drops, and a small cache.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

struct Message {
	char text[992];

	virtual ~Message() = default;
};

using Messages = std::vector<std::shared_ptr<Message>>;

Messages audit, later;
std::map<int, std::shared_ptr<Message>> cache;
extern "C" void keep(void *block); // in a thread-local variable of a library

static __attribute__((noinline)) std::shared_ptr<Message> make()
{
	auto message = std::make_shared<Message>();

	strcpy(message->text, getenv("SECRET") ?: "");
	return message;
}

static __attribute__((noinline)) void fill(Messages &messages, int count)
{
	for (int i = 0; i < count; i++) {
		messages.push_back(make());
		cache[i % 10] = make();
	}
}

static __attribute__((noinline)) void serve(int count)
{
	Messages pending;

	pthread_setname_np(pthread_self(), "worker");
	fill(pending, count);
}

// Fills the audit log by that many more for each line, and waits in a call that a stop cuts short.
static int obey()
{
	epoll_event event = {EPOLLIN, {}};
	int poller = epoll_create1(0);
	char line[32] = "";

	epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
	while (write(1, "ready\n", 6) == 6) {
		if (epoll_wait(poller, &event, 1, -1) != 1)
			return 1;
		memset(line, 0, sizeof(line));
		if (read(0, line, sizeof(line) - 1) <= 0)
			break;
		fill(audit, atoi(line));
	}
	return 0;
}

int main(int, char **argv)
{
	auto is = [argv](const char *mode) { return !strcmp(argv[1], mode); };
	const int count = atoi(argv[2]);

	if (is("obey"))
		return obey();
	if (is("thread")) {
		std::thread(serve, count).join();
		return 0;
	}
	fill(audit, count);
	if (is("swap")) {
		Messages().swap(audit);
	} else if (is("phases")) {
		audit.clear();
		fill(later, 2 * count);
	} else if (is("fork") && !fork()) {
		fill(later, 2 * count);
	} else if (is("library")) {
		keep(calloc(1, 123456));
	} else if (is("exec")) {
		execlp("true", "true", nullptr);
	} else if (is("array")) {
		static void *volatile array[100];

		for (auto &element : array)
			element = malloc(5000);
	} else if (is("stop")) {
		dprintf(1, "%d\n", getpid());
		raise(SIGSTOP);
	} else if (is("kill")) {
		raise(SIGKILL);
	}
	wait(nullptr);
	return 0;
}
