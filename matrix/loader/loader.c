// usage: loader PROGRAM [-- TARGET]
//   each being:  OBJECT NAME KIND HOOK [OPTION VALUE]...
//   options:     map NAME, size MAP.FIELD=N, set VARIABLE=N, section NAME, needs PATH,
//                callee PROGRAM
//
// Runs in a guest of `verify`. Puts one program to the verifier, checks its hook, and prints what
// happened as one line of JSON. TARGET is the BPF program that has the function HOOK, as for
// freplace. The status is 3 if the hook is missing, so that the job can try another.
#include <bpf/libbpf.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "globals.h"
#include "hooks.h"
#include "maps.h"

enum {
	LOG_SIZE = 32 << 20,
	LOG_END_SIZE = 16 << 10,
	LOG_INSTRUCTIONS = 1,
	LOG_STATISTICS = 4,
	FIXED_WORDS = 4,
	STATUS_NO_HOOK = 3,
};

struct request {
	const char *path, *name, *kind, *hook;
	char **options; // pairs of words, up to a null pointer
};

struct loaded {
	struct bpf_object *object;
	struct bpf_program *program;
	const char *stage; // the last one that was begun
	int error;
};

static char verifier_log[LOG_SIZE], warnings[LOG_END_SIZE], guesses[LOG_END_SIZE];

static int keep_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	size_t used = strlen(warnings);

	if (level == LIBBPF_WARN)
		vsnprintf(warnings + used, sizeof(warnings) - used, format, arguments);
	return 0;
}

static void keep_guess(const char *map, const char *field, unsigned value)
{
	size_t used = strlen(guesses);

	snprintf(guesses + used, sizeof(guesses) - used, "%s %s %u\n", map, field, value);
}

static void put_string(const char *key, const char *text)
{
	printf("\"%s\":\"", key);
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		if (*c < ' ' || *c == '"' || *c == '\\')
			printf("\\u%04x", *c);
		else
			putchar(*c);
	printf("\",");
}

static void put_wrong_size(const char *map, const char *field, unsigned value)
{
	char text[LOG_END_SIZE];

	snprintf(text, sizeof(text), "%s %s %u", map, field, value);
	put_string("wrong_size", text);
}

static void put_log(const char *key)
{
	size_t length = strlen(verifier_log);

	put_string(key, verifier_log + (length > LOG_END_SIZE ? length - LOG_END_SIZE : 0));
}

static const char *set_section(struct bpf_program *program, const char *name)
{
	enum bpf_prog_type type;
	enum bpf_attach_type attach_type;

	if (libbpf_prog_type_by_name(name, &type, &attach_type) != 0)
		return "libbpf knows no such section";
	bpf_program__set_type(program, type);
	bpf_program__set_expected_attach_type(program, attach_type);
	char *kind = strndup(name, strcspn(name, "/"));

	bpf_program__set_flags(program,
			       (fnmatch("*.s", kind, 0) ? 0 : BPF_F_SLEEPABLE) |
				       (strcmp(kind, "xdp.frags") ? 0 : BPF_F_XDP_HAS_FRAGS));
	free(kind);
	return NULL;
}

static const char *first_missing_path(char **options)
{
	for (; options[0] && options[1]; options += 2)
		if (strcmp(options[0], "needs") == 0 && access(options[1], F_OK) != 0)
			return options[1];
	return NULL;
}

// The callees are not loaded, so the kernel cannot see that one is of another type.
static int check_callees(const struct loaded *loaded, char **options)
{
	enum bpf_prog_type own = bpf_program__type(loaded->program);

	for (; options[0] && options[1]; options += 2) {
		const struct bpf_program *callee =
			bpf_object__find_program_by_name(loaded->object, options[1]);

		if (strcmp(options[0], "callee") != 0 || !callee)
			continue;
		enum bpf_prog_type type = bpf_program__type(callee);

		// A freplace program counts as of its target's type.
		if (type == own || !type || !own || type == BPF_PROG_TYPE_EXT ||
		    own == BPF_PROG_TYPE_EXT)
			continue;
		snprintf(warnings, sizeof(warnings),
			 "its table of tail calls holds %s, whose type is %s and not %s",
			 options[1], libbpf_bpf_prog_type_str(type), libbpf_bpf_prog_type_str(own));
		return -EINVAL;
	}
	return 0;
}

static int apply_options(struct bpf_object *object, struct bpf_program *program, char **all)
{
	maps_leave_out_all(object);
	for (char **options = all; options[0] && options[1]; options += 2) {
		const char *fault = NULL;

		if (strcmp(options[0], "map") == 0)
			maps_keep(object, options[1]);
		else if (strcmp(options[0], "size") == 0)
			fault = maps_set_size(object, options[1]);
		else if (strcmp(options[0], "section") == 0)
			fault = set_section(program, options[1]);
		else if (strcmp(options[0], "set") == 0)
			fault = global_assign(object, options[1]);
		if (fault) {
			snprintf(warnings, sizeof(warnings), "cannot set %s: %s", options[1],
				 fault);
			return -EINVAL;
		}
	}
	maps_guess_sizes(object, all, keep_guess);
	return 0;
}

static bool attaches_by_btf(const struct bpf_program *program)
{
	enum bpf_prog_type type = bpf_program__type(program);

	return type == BPF_PROG_TYPE_TRACING || type == BPF_PROG_TYPE_LSM ||
	       type == BPF_PROG_TYPE_EXT;
}

static int run_stages(struct loaded *loaded, const struct request *request, int target,
		      unsigned log_level)
{
	struct bpf_program *program;

	loaded->stage = "open";
	loaded->object = bpf_object__open_file(request->path, NULL);
	loaded->program = loaded->object
				  ? bpf_object__find_program_by_name(loaded->object, request->name)
				  : NULL;
	if (!loaded->program)
		return -errno;
	bpf_object__for_each_program(program, loaded->object)
		bpf_program__set_autoload(program, program == loaded->program);
	program = loaded->program;
	bpf_program__set_log_buf(program, verifier_log, sizeof(verifier_log));
	bpf_program__set_log_level(program, log_level);
	int error = apply_options(loaded->object, program, request->options);

	if (!error) {
		loaded->stage = "callees";
		error = check_callees(loaded, request->options);
	}
	if (!error && attaches_by_btf(program)) {
		loaded->stage = "find-hook";
		error = bpf_program__set_attach_target(program, target, request->hook);
	}
	if (error)
		return error;
	loaded->stage = "load";
	return bpf_object__load(loaded->object);
}

static struct loaded load(const struct request *request, int target, unsigned log_level)
{
	struct loaded loaded = {0};

	*warnings = *guesses = *verifier_log = '\0';
	loaded.error = run_stages(&loaded, request, target, log_level);
	return loaded;
}

// The kernel refuses a type that it does not know without a word in the log.
static void put_missing_types(const struct loaded *loaded)
{
	enum bpf_prog_type type = bpf_program__type(loaded->program);
	struct bpf_map *map;

	if (type != BPF_PROG_TYPE_UNSPEC && !attaches_by_btf(loaded->program) &&
	    libbpf_probe_bpf_prog_type(type, NULL) == 0)
		put_string("missing_program_type", libbpf_bpf_prog_type_str(type) ?: "");
	bpf_object__for_each_map(map, loaded->object)
	{
		if (bpf_map__autocreate(map) &&
		    libbpf_probe_bpf_map_type(bpf_map__type(map), NULL) == 0) {
			put_string("missing_map_type",
				   libbpf_bpf_map_type_str(bpf_map__type(map)) ?: "");
			break;
		}
	}
}

static int check(const struct request *request, int target)
{
	struct loaded loaded = load(request, target, LOG_STATISTICS);

	if (!loaded.error) {
		const char *missing = first_missing_path(request->options);

		loaded.stage = "attach";
		if (missing) {
			put_string("missing_path", missing);
			loaded.error = -ENOENT;
		} else if (!target) {
			loaded.error = hook_check(loaded.program, request->kind, request->hook);
		}
		if (loaded.error == HOOK_NOT_TRIED) {
			put_string("untried", request->kind);
			loaded.error = 0;
		}
	}
	bool load_failed = loaded.error && strcmp(loaded.stage, "load") == 0;

	put_string("stage", loaded.stage);
	put_string("warnings", warnings);
	put_string("guesses", guesses);
	put_log("log");
	if (load_failed && !*verifier_log) {
		put_missing_types(&loaded);
		maps_find_wrong_size(loaded.object, put_wrong_size);
	}
	bpf_object__close(loaded.object);
	// A log of every instruction shows where the verifier stopped, unless it overflows.
	if (load_failed && *verifier_log) {
		struct loaded again = load(request, target, LOG_INSTRUCTIONS | LOG_STATISTICS);

		if (again.error != -ENOSPC || strstr(verifier_log, "\nprocessed "))
			put_log("trace");
		bpf_object__close(again.object);
	}
	printf("\"errno\":%d}\n", -loaded.error);
	// With EACCES the hook exists, and the program does not fit it.
	if (loaded.error && loaded.error != -EACCES &&
	    (strcmp(loaded.stage, "attach") == 0 || strcmp(loaded.stage, "find-hook") == 0))
		return STATUS_NO_HOOK;
	return 0;
}

static struct request request_from(char **words)
{
	return (struct request){words[0], words[1], words[2], words[3], words + FIXED_WORDS};
}

int main(int argc, char **argv)
{
	int separator = 1 + FIXED_WORDS, target = 0;

	if (argc < separator) {
		fprintf(stderr, "usage: loader OBJECT NAME KIND HOOK [OPTION VALUE]...\n");
		return 2;
	}
	while (separator < argc && strcmp(argv[separator], "--") != 0)
		separator++;
	argv[separator] = NULL;
	libbpf_set_print(keep_warning);
	putchar('{');
	if (argc - separator > FIXED_WORDS) {
		struct request request = request_from(argv + separator + 1);
		struct loaded loaded = load(&request, 0, 0); // it stays until the loader ends

		if (loaded.error) {
			printf("\"stage\":\"target\",\"errno\":%d}\n", -loaded.error);
			return 0;
		}
		target = bpf_program__fd(loaded.program);
	}
	struct request request = request_from(argv + 1);

	return check(&request, target);
}
