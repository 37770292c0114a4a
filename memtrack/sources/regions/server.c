#include "sources/regions/server.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>

#include "sources/regions/codspeed.h"
#include "sources/regions/line_socket.h"
#include "sources/regions/pytest.h"
#include "util/log.h"

enum {
	LONGEST_TMPDIR = 80, // leaves room for the rest in a socket's address
	OPEN_FOLDERS = 16,
	LIKELY_DESCRIPTORS = 255, // a shell passes pipes on with numbers up to this
};

struct region_server {
	struct marks marks;
	char *folder; // only its user can enter it
	int janitor;
	struct line_socket *socket;
	struct codspeed_fifos *fifos;
};

bool region_options_settle(struct region_options *options)
{
	options->codspeed |= options->codspeed_folder != NULL;
	options->enabled |= options->codspeed || options->pytest;
	return options->enabled;
}

static char *make_folder_in(const char *parent)
{
	AUTO_FREE char *path = xasprintf("%s/memtrack-XXXXXX", parent);

	return *parent == '/' && strlen(parent) <= LONGEST_TMPDIR && mkdtemp(path) ? TAKE_PTR(path)
										   : NULL;
}

static int remove_entry(const char *path, MAYBE_UNUSED const struct stat *status,
			MAYBE_UNUSED int type, MAYBE_UNUSED struct FTW *position)
{
	remove(path);
	return 0;
}

static void remove_folder(const char *folder)
{
	nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

// A small process removes the folder if memtrack is killed, which it learns from a pipe. Returns
// the end that memtrack keeps, or -1.
static int start_janitor(const char *folder)
{
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	if (!fork()) {
		setsid();
		dup2(ends[0], STDIN_FILENO);
		for (int fd = 1; fd <= MAX(ends[1], LIKELY_DESCRIPTORS); fd++)
			close(fd);
		if (!read(STDIN_FILENO, &byte, 1))
			remove_folder(folder);
		_exit(0);
	}
	close(ends[0]);
	return ends[1];
}

static bool open_codspeed(struct region_server *server, const struct region_options *options)
{
	struct recording *recording = server->marks.recording;

	server->fifos = codspeed_fifos_open(&server->marks, options->codspeed_folder ?: "/tmp",
					    options->for_cpu);
	lifecycle_set_variable(recording, "CODSPEED_ENV", "runner");
	lifecycle_set_variable(recording, "CODSPEED_RUNNER_MODE",
			       options->for_cpu ? "walltime" : "memory");
	if (!getenv("CODSPEED_PROFILE_FOLDER"))
		lifecycle_set_variable(recording, "CODSPEED_PROFILE_FOLDER", server->folder);
	return server->fifos != NULL;
}

static bool listen_for_clients(struct region_server *server, const struct region_options *options)
{
	server->folder = make_folder_in(getenv("TMPDIR") ?: "") ?: make_folder_in("/tmp");
	if (!server->folder) {
		log_error("cannot make a folder for regions in /tmp: %m; set TMPDIR to a short "
			  "path that can be written to");
		return false;
	}

	server->janitor = start_janitor(server->folder);

	AUTO_FREE char *path = xasprintf("%s/regions", server->folder);

	server->socket = line_socket_open(&server->marks, path);
	lifecycle_set_variable(server->marks.recording, "MEMTRACK_REGIONS", path);
	return server->socket && (!options->codspeed || open_codspeed(server, options)) &&
	       (!options->pytest || pytest_plugin_offer(server->marks.recording, server->folder));
}

struct region_server *region_server_open(struct recording *recording,
					 const struct region_options *options)
{
	if (!options->enabled)
		return NULL;

	struct region_server *server = xcalloc(1, sizeof(*server));

	server->marks.recording = recording;
	server->marks.options = options;
	server->janitor = -1;
	user_rights_begin(recording_user(recording));
	if (!listen_for_clients(server, options))
		recording_fail(recording);
	user_rights_end(recording_user(recording));
	return server;
}

void region_server_close(struct region_server *server)
{
	if (!server)
		return;

	struct recording *recording = server->marks.recording;

	user_rights_begin(recording_user(recording));
	line_socket_close(server->socket);
	codspeed_fifos_close(server->fifos);
	if (server->folder)
		remove_folder(server->folder);
	// Any byte tells the janitor that there is nothing to do.
	if (server->janitor >= 0 && write(server->janitor, "", 1) < 0)
		log_debug("the folder's janitor has gone: %m");
	cleanup_close(&server->janitor);
	user_rights_end(recording_user(recording));
	marks_finish(&server->marks);
	free(server->folder);
	free(server);
}
