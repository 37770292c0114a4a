// libbpf knows of tokens only from version 1.4, and offers no way to add a field to its requests.
// It makes them through syscall(), so this file stands in for that function.
#include "sources/uprobes/token.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdarg.h>
#include <string.h>

#include "util/base.h"
#include "util/system_call.h"

enum {
	COMMAND_TOKEN_CREATE = 36,
	FLAG_TOKEN = 1 << 16,
	MAX_REQUEST_WORDS = 128
};

static int token = -1;

bool token_acquire(void)
{
	AUTO_CLOSE int folder = open(secure_getenv("LIBBPF_BPF_TOKEN_PATH") ?: "/sys/fs/bpf",
				     O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	const uint32_t request[] = {0, (uint32_t)folder};

	if (folder >= 0 && token < 0)
		token = (int)SYSTEM(SYS_bpf, COMMAND_TOKEN_CREATE, request, sizeof(request));
	return token >= 0;
}

bool token_is_in_use(void)
{
	return token >= 0;
}

static long request_with_token(long command, void *request, size_t size)
{
	// Where each request has its flags and its token, in 32-bit words of union bpf_attr.
	static const struct {
		enum bpf_cmd command;
		size_t flags, token;
	} forms[] = {{BPF_MAP_CREATE, 4, 19}, {BPF_PROG_LOAD, 11, 36}, {BPF_BTF_LOAD, 8, 9}};
	_Alignas(uint64_t) uint32_t words[MAX_REQUEST_WORDS] = {0};

	for (size_t i = 0; i < ARRAY_SIZE(forms) && size <= sizeof(words); i++) {
		if (forms[i].command != command)
			continue;
		memcpy(words, request, size);
		words[forms[i].flags] |= FLAG_TOKEN;
		words[forms[i].token] = (uint32_t)token;
		return SYSTEM(SYS_bpf, command, words, sizeof(words));
	}
	return SYSTEM(SYS_bpf, command, request, size);
}

// Like libc's, it reads six arguments however many were given.
__attribute__((no_sanitize_address)) long syscall(long sysno, ...)
{
	long a[6], result;
	va_list arguments;

	va_start(arguments, sysno);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	if (sysno == SYS_bpf && token >= 0)
		result = request_with_token((int)a[0], (void *)a[1], (unsigned int)a[2]);
	else
		result = system_call(sysno, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (!is_failure(result))
		return result;
	errno = (int)-result;
	return -1;
}
