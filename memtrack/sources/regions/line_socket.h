// The socket behind memtrack.h and `memtrack region`. No client can make it wait.
#pragma once

#include "sources/regions/marks.h"

struct line_socket;

// Listens at `path`. Reports a failure and returns NULL.
struct line_socket *line_socket_open(struct marks *marks, const char *path);
// Answers what has already been sent, then closes. Accepts NULL.
void line_socket_close(struct line_socket *server);
