#include "cli/watch_address.h"

#include <arpa/inet.h>
#include <string.h>

bool listen_address_parse(const char *text, union listen_address *address)
{
	static const char scheme[] = "http://", spaces[] = " \t\r\n";

	text += strspn(text, spaces);
	text += strncasecmp(text, scheme, strlen(scheme)) ? 0 : strlen(scheme);

	AUTO_FREE char *host = xstrdup(text);
	char *colon = strrchr(host, ':'), *digits = colon ? colon + 1 : host;
	size_t digit_count = strspn(digits, "0123456789");
	const char *rest = digits + digit_count + (digits[digit_count] == '/');
	unsigned long port = strtoul(digits, NULL, 10);

	if (!digit_count || rest[strspn(rest, spaces)] || port > UINT16_MAX)
		return false;
	*(colon ?: host) = '\0';
	*address = (union listen_address){
		.v4 = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}}};
	if (*host != '[')
		return !*host || !strcasecmp(host, "localhost") ||
		       inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
	address->v6 = (struct sockaddr_in6){AF_INET6, htons((uint16_t)port)};
	return TAKE(host[strlen(host) - 1], '\0') == ']' &&
	       inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
}

char *listen_address_text(const union listen_address *address)
{
	char host[INET6_ADDRSTRLEN];

	if (address->any.sa_family == AF_INET)
		return xasprintf("%s:%u",
				 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
				 ntohs(address->v4.sin_port));
	return xasprintf("[%s]:%u", inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
			 ntohs(address->v6.sin6_port));
}
