// The HTTP server of `memtrack watch`. It is a process of its own, without privileges. The recorder
// hands it each new file, which it reads as any other reader would, so no client can hold the
// recorder up.
#pragma once

#include "record/watch/rotation.h"

struct watch_server {
	int listener, channel;
	pid_t pid;
	char *address;
	struct rotation_counts *counts; // shared
	bool is_announced, has_gone;
};

#define WATCH_SERVER_NONE {.listener = -1, .channel = -1}

// These two report a failure and return false. Start it before any thread or command.
bool watch_server_listen(struct watch_server *server, const char *address);
bool watch_server_start(struct watch_server *server, const struct user *user);
// Zeroed if it was not started.
struct rotation_listener watch_server_listener(struct watch_server *server);
void watch_server_stop(struct watch_server *server);
