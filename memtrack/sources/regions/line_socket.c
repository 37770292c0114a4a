#include "sources/regions/line_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "sources/regions/messages.h"
#include "util/log.h"

enum {
	MAX_CLIENTS = 256
};

struct client {
	int fd;
	pid_t pid;
	struct inbox inbox;
};

struct line_socket {
	struct marks *marks;
	int listener, poller;
	VEC(struct client *) clients; // oldest first
};

static void drop_client(struct line_socket *server, size_t index)
{
	struct client **clients = server->clients.items, *client = clients[index];

	if (client->inbox.size)
		marks_warn(server->marks,
			   "pid %d left in the middle of a region message, which is ignored",
			   client->pid);
	epoll_ctl(server->poller, EPOLL_CTL_DEL, client->fd, NULL);
	close(client->fd);
	free(client);
	server->clients.count--;
	memmove(clients + index, clients + index + 1,
		(server->clients.count - index) * sizeof(void *));
}

static bool watch(const struct line_socket *server, int fd)
{
	return !epoll_ctl(server->poller, EPOLL_CTL_ADD, fd,
			  &(struct epoll_event){.events = EPOLLIN});
}

static bool accept_client(struct line_socket *server)
{
	AUTO_CLOSE int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct ucred peer = {0};

	if (fd < 0 || !watch(server, fd))
		return false;
	if (server->clients.count == MAX_CLIENTS) {
		marks_warn(server->marks,
			   "over %d region clients are connected, so the oldest is dropped",
			   MAX_CLIENTS);
		drop_client(server, 0);
	}

	struct client *client = xcalloc(1, sizeof(*client));

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	client->fd = TAKE_FD(fd);
	client->pid = peer.pid;
	vec_push(&server->clients, client);
	return true;
}

static char *obey(struct marks *marks, const struct client *client, const struct request *request)
{
	bool start = request->kind == REQUEST_START;
	const char *problem = request->problem;

	if (!problem && request->kind == REQUEST_LIMIT)
		return marks_judge(marks, request->name);
	if (request->kind == REQUEST_END)
		marks_end_tests(marks, client->pid);
	else if (problem)
		marks_warn(marks, "a region message from pid %d is refused: %s", client->pid,
			   problem);
	else if ((problem = (start ? marks_start : marks_stop)(marks, client->pid, request->name)))
		marks_warn(marks, "cannot %s '%.200s' for pid %d: %s", start ? "start" : "stop",
			   request->name, client->pid, problem);
	return problem ? xasprintf("error: %s\n", problem) : xstrdup("ok\n");
}

// False if the connection cannot go on.
static bool answer(struct marks *marks, const struct client *client, const struct request *request)
{
	AUTO_FREE char *reply = obey(marks, client, request);

	if (send(client->fd, reply, strlen(reply), MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
		marks_warn(marks, "pid %d does not read its region replies, so it is dropped",
			   client->pid);
		return false;
	}
	return request->kind != REQUEST_OVERSIZED;
}

static bool serve_client(struct marks *marks, struct client *client)
{
	ssize_t got = inbox_fill(&client->inbox, client->fd);
	struct request request;

	if (got <= 0)
		return got < 0 && errno == EAGAIN;
	for (;;) {
		inbox_take_line(&client->inbox, &request);
		if (request.kind == REQUEST_UNFINISHED)
			return true;
		if (!answer(marks, client, &request)) {
			client->inbox.size = 0;
			return false;
		}
	}
}

static void serve_clients(struct line_socket *server)
{
	for (size_t i = 0; i < server->clients.count;)
		if (serve_client(server->marks, server->clients.items[i]))
			i++;
		else
			drop_client(server, i);
}

// Clients are served between arrivals, so that a crowd of short ones never pushes one out.
static void serve(void *context)
{
	struct line_socket *server = context;
	int arrivals = 0;

	do
		serve_clients(server);
	while (arrivals++ < MAX_CLIENTS && accept_client(server));
}

struct line_socket *line_socket_open(struct marks *marks, const char *path)
{
	struct line_socket *server = xcalloc(1, sizeof(*server));
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	server->marks = marks;
	server->poller = epoll_create1(EPOLL_CLOEXEC);
	server->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (server->listener < 0 ||
	    bind(server->listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(server->listener, SOMAXCONN) || !watch(server, server->listener)) {
		log_error("cannot listen for regions at %s: %m; set TMPDIR to another folder",
			  path);
		line_socket_close(server);
		return NULL;
	}
	loop_watch(marks->recording, server->poller, serve, server);
	return server;
}

void line_socket_close(struct line_socket *server)
{
	if (!server)
		return;
	if (recording_has_begun(server->marks->recording))
		serve(server);
	while (server->clients.count)
		drop_client(server, 0);
	vec_free(&server->clients);
	cleanup_close(&server->listener);
	cleanup_close(&server->poller);
	free(server);
}
