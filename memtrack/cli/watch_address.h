// The address that `memtrack watch --listen` is given.
#pragma once

#include <netinet/in.h>

#include "util/base.h"

union listen_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

// PORT, ADDRESS:PORT or [IPV6]:PORT, which may be written as a URL. No address is loopback.
bool listen_address_parse(const char *text, union listen_address *address);
// As in a URL. The caller frees it.
char *listen_address_text(const union listen_address *address);
