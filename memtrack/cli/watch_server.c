#include "cli/watch_server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "cli/file_channel.h"
#include "cli/watch_address.h"
#include "profile/replay.h"
#include "record/capabilities.h"
#include "util/log.h"
#include "views/scrape.h"
#include "views/text.h"

enum {
	NOBODY = 65534,
	NICENESS = 10,
	MOST_DESCRIPTORS = 512,
	MOST_REQUEST_BYTES = 16 << 10,
	IDLE_SECONDS = 20,
	// Where the server keeps the two descriptors that it was given.
	LISTENER_FD = 3,
	CHANNEL_FD,
};

struct site {
	struct event_base *base;
	const struct rotation_counts *counts;
	struct fold_rules fold_rules;
	struct filter filter;
	int next_file; // not read yet, or -1
	int spare_fd;  // so that there is room for a file, however many clients there are
	struct replay *replay;
};

static void receive_files(MAYBE_UNUSED evutil_socket_t fd, MAYBE_UNUSED short what, void *context)
{
	struct site *site = context;

	close(site->spare_fd);
	for (int file; (file = file_channel_receive(CHANNEL_FD)) != -EAGAIN;) {
		if (file < 0) // the recorder has gone
			_exit(EXIT_SUCCESS);
		replay_free(TAKE_PTR(site->replay));
		cleanup_close(&site->next_file);
		site->next_file = file;
	}
	site->spare_fd = dup(CHANNEL_FD);
}

// False while there is no file.
static bool catch_up(struct site *site)
{
	// A file gets its ending just before the next one is sent.
	for (int attempt = 0; attempt < 100; attempt++) {
		receive_files(CHANNEL_FD, EV_READ, site);

		FILE *file = site->next_file < 0 ? NULL : fdopen(TAKE_FD(site->next_file), "rb");
		struct trace_reader *reader = file ? trace_reader_new(file, NULL) : NULL;

		if (reader)
			site->replay = replay_new(reader, "the recording", &site->filter);
		if (!site->replay)
			return false;
		replay_catch_up(site->replay, UINT64_MAX);
		if (!site->replay->profile.outcome->goes_on)
			return true;
		usleep(10000);
	}
	return false;
}

static void reply(struct evhttp_request *request, int code, const char *type,
		  struct text_buffer *body)
{
	AUTO_FREE char *bytes = text_buffer_close(body);
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

	evhttp_add_header(headers, "Content-Type", type);
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
		evbuffer_add(evhttp_request_get_output_buffer(request), bytes, body->size);
	evhttp_send_reply(request, code, NULL, NULL);
}

static void reply_in_words(struct evhttp_request *request, int code, const char *words)
{
	struct text_buffer body;

	fprintf(text_buffer_open(&body), "%s\n", words);
	reply(request, code, "text/plain; charset=utf-8", &body);
}

// `shown` is a profile's default sample type, or NULL for the metrics.
static void reply_with_scrape(struct site *site, struct evhttp_request *request, const char *shown)
{
	struct scrape scrape = {
		&site->replay->profile,
		.kills = __atomic_load_n(&site->counts->kills, __ATOMIC_RELAXED),
		.lost_events = __atomic_load_n(&site->counts->lost_events, __ATOMIC_RELAXED)};
	struct text_buffer body;

	vec_for_each (process, &scrape.profile->processes)
		scrape.process_count += !process->end_ns;
	if (shown) {
		scrape_write_pprof(text_buffer_open(&body), &scrape, shown);
		reply(request, HTTP_OK, "application/octet-stream", &body);
		return;
	}
	scrape_write_metrics(text_buffer_open(&body), &scrape);
	reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &body);
}

static void serve(struct evhttp_request *request, void *context)
{
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
	const char *path = evhttp_uri_get_path(uri) ?: "";
	const char *shown = !strcmp(path, "/debug/pprof/heap")     ? "inuse_space"
			    : !strcmp(path, "/debug/pprof/allocs") ? "alloc_space"
								   : NULL;

	if (!shown && strcmp(path, "/metrics") != 0)
		reply_in_words(
			request, strcmp(path, "/") ? HTTP_NOTFOUND : HTTP_OK,
			"memtrack serves /metrics, /debug/pprof/heap and /debug/pprof/allocs");
	else if (shown && strstr(evhttp_uri_get_query(uri) ?: "", "seconds="))
		reply_in_words(request, HTTP_BADREQUEST,
			       "memtrack serves no differences; fetch two profiles, and give the "
			       "first to pprof as -base");
	else if (!catch_up(context))
		reply_in_words(request, HTTP_SERVUNAVAIL, "memtrack has no recording to show yet");
	else
		reply_with_scrape(context, request, shown);
}

static void accept_again(MAYBE_UNUSED evutil_socket_t fd, MAYBE_UNUSED short what, void *listener)
{
	evconnlistener_enable(listener);
}

// Without a descriptor to spare, the next client waits in the kernel's queue.
static void pause_accepting(struct evconnlistener *listener, MAYBE_UNUSED void *context)
{
	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, accept_again, listener,
			&(struct timeval){0, 100000});
}

// A client that sends more than it reads is made to wait.
static struct bufferevent *new_connection(struct event_base *base, MAYBE_UNUSED void *context)
{
	struct bufferevent *connection = bufferevent_socket_new(base, -1, 0);

	if (connection)
		bufferevent_setwatermark(connection, EV_READ, 0, 4 * (size_t)MOST_REQUEST_BYTES);
	return connection;
}

static void log_library(MAYBE_UNUSED int severity, const char *message)
{
	log_debug("libevent: %s", message);
}

static int give_up_privileges(const struct user *user)
{
	const struct user nobody = {true, NOBODY, NOBODY};
	int error = user_become(user->through_sudo || geteuid() ? user : &nobody);

	if (error)
		return error;
	return capabilities_drop() ?: prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -errno : 0;
}

// It keeps nothing of the recorder's but its log: neither the folder's lock nor the command's
// pipes.
static void keep_only_sockets(const struct watch_server *server)
{
	int listener = fcntl(server->listener, F_DUPFD, CHANNEL_FD + 1);
	int channel = fcntl(server->channel, F_DUPFD, CHANNEL_FD + 1);

	dup2(listener, LISTENER_FD);
	dup2(channel, CHANNEL_FD);
	dup2(LISTENER_FD, STDIN_FILENO);
	dup2(LISTENER_FD, STDOUT_FILENO);
	closefrom(CHANNEL_FD + 1);
}

static _Noreturn void run_server(const struct watch_server *server, const struct user *user)
{
	// It ends when the recorder does, which may have more to do after one of these.
	static const int ignored[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGPIPE};
	struct site site = {.counts = server->counts,
			    .fold_rules.folds_runtime = true,
			    .filter = {.fold_rules = &site.fold_rules, .forgets_ended = true},
			    .next_file = -1};

	for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
		signal(ignored[i], SIG_IGN);
	keep_only_sockets(server);
	prctl(PR_SET_NAME, "memtrack-http");
	setpriority(PRIO_PROCESS, 0, NICENESS);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){MOST_DESCRIPTORS, MOST_DESCRIPTORS});
	event_set_log_callback(log_library);

	int error = give_up_privileges(user);
	struct evhttp *http = (site.base = event_base_new()) ? evhttp_new(site.base) : NULL;
	struct evhttp_bound_socket *socket =
		http ? evhttp_accept_socket_with_handle(http, LISTENER_FD) : NULL;

	error = error ?: socket ? 0 : -ENOMEM;
	send(CHANNEL_FD, &error, sizeof(error), 0);
	if (error)
		_exit(EXIT_FAILURE);
	site.spare_fd = dup(CHANNEL_FD);
	evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(socket), pause_accepting);
	evhttp_set_bevcb(http, new_connection, NULL);
	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(http, MOST_REQUEST_BYTES);
	evhttp_set_max_body_size(http, 0);
	evhttp_set_timeout(http, IDLE_SECONDS);
	evhttp_set_gencb(http, serve, &site);
	event_add(event_new(site.base, CHANNEL_FD, EV_READ | EV_PERSIST, receive_files, &site),
		  NULL);
	event_base_dispatch(site.base);
	_exit(EXIT_FAILURE);
}

bool watch_server_listen(struct watch_server *server, const char *text)
{
	union listen_address address;
	socklen_t size = sizeof(address);

	if (!listen_address_parse(text, &address)) {
		log_error("--listen is '%s'; give a port, or a numeric address and a port, as in "
			  "9464 or 0.0.0.0:9464",
			  text);
		return false;
	}
	server->listener =
		socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	bool listens =
		server->listener >= 0 &&
		!setsockopt(server->listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
		!bind(server->listener, &address.any, size) &&
		!listen(server->listener, SOMAXCONN) &&
		!getsockname(server->listener, &address.any, &size);
	int error = errno;

	server->address = listen_address_text(&address);
	if (!listens)
		log_error("cannot listen on %s: %s; give --listen another port or address",
			  server->address, strerror(error));
	return listens;
}

bool watch_server_start(struct watch_server *server, const struct user *user)
{
	int ends[2], error = -ECHILD;

	server->counts = mmap(NULL, sizeof(*server->counts), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (server->counts == MAP_FAILED ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ||
	    (server->pid = fork()) < 0) {
		log_error("cannot start the server: %m; check ulimit -u and ulimit -n");
		return false;
	}
	server->channel = ends[!server->pid];
	close(ends[!!server->pid]);
	if (!server->pid)
		run_server(server, user);
	close(TAKE_FD(server->listener));
	recv(server->channel, &error, sizeof(error), 0);
	if (error)
		log_error("cannot start the server without privileges: %s; allow memtrack to "
			  "change its user, or leave --listen out",
			  strerror(-error));
	return !error;
}

static bool send_file(void *context, int fd)
{
	struct watch_server *server = context;
	int error = file_channel_send(server->channel, fd);

	if (!error && !TAKE(server->is_announced, true))
		log_note("serving http://%s/metrics and http://%s/debug/pprof/heap",
			 server->address, server->address);
	if ((error == -EPIPE || error == -ECONNRESET) && !TAKE(server->has_gone, true))
		log_warning("the server on %s has ended; the recording goes on", server->address);
	return !error || server->has_gone;
}

struct rotation_listener watch_server_listener(struct watch_server *server)
{
	return server->pid ? (struct rotation_listener){send_file, server, server->counts}
			   : (struct rotation_listener){0};
}

void watch_server_stop(struct watch_server *server)
{
	cleanup_close(&server->listener);
	cleanup_close(&server->channel);
	// So that the port is free when `watch` has ended. The recording may have reaped it
	// already.
	if (server->pid > 0 && !waitpid(server->pid, NULL, WNOHANG) && !kill(server->pid, SIGKILL))
		waitpid(server->pid, NULL, 0);
	free(server->address);
}
