// usage: loader OBJECT [NAME=VALUE...]
//
// Runs in a guest of matrix/verify. Puts each program of the object to the verifier, by itself, and
// prints one line of JSON for each. Nothing is attached.
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "globals.h"

enum {
	LOG_SIZE = 32 << 20,
	LOG_END_SIZE = 16 << 10,
	LOG_INSTRUCTIONS = 1,
	LOG_STATISTICS = 4,
};

static char verifier_log[LOG_SIZE], warnings[LOG_END_SIZE];
static bool lacks_helper[1024];

static int keep_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	size_t used = strlen(warnings);

	if (level == LIBBPF_WARN)
		vsnprintf(warnings + used, sizeof(warnings) - used, format, arguments);
	return 0;
}

static void put_string(const char *key, const char *text)
{
	printf("\"%s\":\"", key);
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
	printf("\",");
}

static void put_result(const char *program, int error)
{
	size_t length = strlen(verifier_log);
	const char *comma = "";

	putchar('{');
	put_string("program", program);
	put_string("error", error ? strerror(-error) : "");
	put_string("warnings", warnings);
	put_string("log", verifier_log + (length > LOG_END_SIZE ? length - LOG_END_SIZE : 0));
	printf("\"missing_helpers\":[");
	for (size_t helper = 0; helper < sizeof(lacks_helper); helper++) {
		if (lacks_helper[helper]) {
			printf("%s%zu", comma, helper);
			comma = ",";
		}
	}
	puts("]}");
	fflush(stdout);
}

// An old verifier may stumble over a new helper's arguments before it reaches the call, and its
// message then hides the cause.
static void find_missing_helpers(const struct bpf_program *program)
{
	const struct bpf_insn *code = bpf_program__insns(program);
	enum bpf_prog_type type = bpf_program__type(program);

	for (size_t i = 0; code && i < bpf_program__insn_cnt(program); i++) {
		unsigned helper = code[i].imm;

		if (code[i].code == (BPF_JMP | BPF_CALL) && !code[i].src_reg &&
		    helper < sizeof(lacks_helper) && !lacks_helper[helper])
			lacks_helper[helper] = libbpf_probe_bpf_helper(type, helper, NULL) == 0;
	}
}

struct attempt {
	const char *path, *program;
	char **assignments;
	unsigned log_level;
	bool with_the_others;
};

static int load(const struct attempt *attempt)
{
	struct bpf_program *program, *wanted = NULL;
	struct bpf_map *map;
	int error = 0;

	*warnings = *verifier_log = '\0';
	memset(lacks_helper, 0, sizeof(lacks_helper));
	struct bpf_object *object = bpf_object__open_file(attempt->path, NULL);
	if (!object)
		return -errno;
	bpf_object__for_each_map(map, object) bpf_map__set_pin_path(map, NULL);
	bpf_object__for_each_program(program, object)
	{
		if (strcmp(bpf_program__name(program), attempt->program) == 0)
			wanted = program;
		else if (!attempt->with_the_others)
			bpf_program__set_autoload(program, false);
	}
	bpf_program__set_autoload(wanted, true);
	bpf_program__set_log_buf(wanted, verifier_log, sizeof(verifier_log));
	bpf_program__set_log_level(wanted, attempt->log_level);
	for (char **assignment = attempt->assignments; *assignment && !error; assignment++) {
		const char *fault = global_assign(object, *assignment);

		if (fault) {
			snprintf(warnings, sizeof(warnings), "cannot set %s: %s", *assignment,
				 fault);
			error = -EINVAL;
		}
	}
	error = error ?: bpf_object__load(object);
	if (error && *verifier_log)
		find_missing_helpers(wanted);
	bpf_object__close(object);
	return error;
}

static bool kernel_refused(const char *program)
{
	char words[512];

	snprintf(words, sizeof(words), "prog '%s': BPF program load failed", program);
	return strstr(warnings, words) != NULL;
}

static void check_program(struct attempt attempt)
{
	int error = load(&attempt);

	// The program was accepted and something later failed, such as filling a table of tail
	// calls.
	if (error && *verifier_log && !kernel_refused(attempt.program)) {
		attempt.with_the_others = true;
		error = load(&attempt);
	}
	if (error && kernel_refused(attempt.program)) {
		attempt.log_level = LOG_INSTRUCTIONS | LOG_STATISTICS;
		error = load(&attempt);
	}
	if (error && !kernel_refused(attempt.program))
		*verifier_log = '\0';
	put_result(attempt.program, error);
}

int main(int argc, char **argv)
{
	struct bpf_program *program;

	if (argc < 2) {
		fprintf(stderr, "usage: loader OBJECT [NAME=VALUE...]\nlibbpf %s\n",
			libbpf_version_string());
		return 2;
	}
	libbpf_set_print(keep_warning);
	struct bpf_object *object = bpf_object__open_file(argv[1], NULL);
	if (!object) {
		put_result("", -errno);
		return 0;
	}
	if (!bpf_object__next_program(object, NULL)) {
		snprintf(warnings, sizeof(warnings), "it has no program; mark one with SEC()");
		put_result("", -ENOENT);
	}
	bpf_object__for_each_program(program, object) check_program((struct attempt){
		argv[1], bpf_program__name(program), argv + 2, LOG_STATISTICS, false});
	bpf_object__close(object);
	return 0;
}
