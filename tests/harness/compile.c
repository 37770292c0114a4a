#include "harness/compile.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "harness/bundle.h"
#include "harness/command.h"
#include "harness/options.h"
#include "harness/toolchain.h"

// The state file holds one of these words, then the details.
#define STATE_READY "ready "
#define STATE_MISSING "missing "
#define STATE_BROKEN "broken "

struct recipe {
	VEC(const struct words *) commands;
	struct words outputs;
	const char *missing;
};

static const char *state_path(const struct test *test)
{
	return text("%s.state", test_folder(test));
}

static void add_target(struct recipe *recipe, const struct test *test, struct target target)
{
	const struct words *command = toolchain_command(test, &target, &recipe->missing);

	vec_push(&recipe->commands, command);
	words_add(&recipe->outputs, target.output);
}

// "FILE [ALLOCATOR-LINKING] FLAG...": the same source again, into a file beside the program.
static void add_companion(struct recipe *recipe, const struct test *test, const char *line,
			  bool plugin)
{
	const struct words *words = words_split(line);
	const struct setup *setup = words->count > 1 ? setup_named(words->items[1]) : NULL;
	const struct setup *plain = setup_named(
		same(test->setup->allocator, "musl") ? "musl-dynamic" : "glibc-dynamic");

	if (words->count)
		add_target(recipe, test,
			   (struct target){text("%s/%s", test_folder(test), words->items[0]),
					   setup ?: plain, words_of(words->items + (setup ? 2 : 1)),
					   plugin});
}

static struct recipe *recipe_for(const struct test *test)
{
	const struct fixture *fixture = test->fixture;
	struct recipe *recipe = NEW(struct recipe);

	add_target(recipe, test,
		   (struct target){test_program(test), test->setup,
				   directive_words(&fixture->flags), false});
	vec_for_each (line, &fixture->plugins)
		add_companion(recipe, test, *line, true);
	vec_for_each (line, &fixture->helpers)
		add_companion(recipe, test, *line, false);
	vec_for_each (line, &fixture->objcopy) {
		struct words *command = WORDS(text("%sobjcopy", options.cross_prefix));

		words_add_all(command, words_split(*line));
		vec_push(&recipe->commands, command);
	}
	return recipe;
}

static const char *recipe_stamp(const struct recipe *recipe, const struct test *test)
{
	struct words *inputs = path_glob(text("%s/*.[hr]*", options.fixtures));
	uint64_t hash = options.with_libraries;

	words_add_all(inputs, path_glob(text("%s/%s/*.h", options.fixtures, test->fixture->suite)));
	words_add(inputs, test->fixture->source.path);
	vec_for_each (input, inputs) {
		const char *contents = file_read(*input) ?: "";

		hash = XXH64(contents, strlen(contents), hash);
	}
	vec_for_each (command, &recipe->commands) {
		vec_for_each (word, *command) {
			struct stat library;

			hash = XXH64(*word, strlen(*word), hash);
			if (text_matches("/*.a", *word) && stat(*word, &library) == 0)
				hash += library.st_size;
		}
	}
	return text(STATE_READY "%016" PRIx64, hash);
}

static const char *preload_path(const struct test *test)
{
	return text("%s/allocators/%s", options.cache, test->setup->library);
}

const char *compile_preload(const struct test *test)
{
	return same(test->setup->linking, "preloaded") ? preload_path(test) : NULL;
}

// Returns the new state.
static const char *cook(const struct recipe *recipe, const struct test *test, const char *stamp)
{
	const char *folder = test_folder(test), *log = text("%s/compile.log", folder);
	struct words *outputs = words_of(recipe->outputs.items);

	folder_remove(folder);
	folder_make(folder);
	vec_for_each (argv, &recipe->commands) {
		const char *last = (*argv)->items[(*argv)->count - 1];
		struct command command = {*argv, WORDS(text("FIXTURES=%s", options.fixtures)),
					  .folder = folder, .output = log, .errors = log};

		// objcopy does not make its output's folder.
		if (text_matches("*objcopy", (*argv)->items[0]))
			folder_make(text("%s/%s", folder, path_folder(last)));
		if (command_run(&command) != 0)
			return text(STATE_BROKEN "it does not compile: %s\n%s", words_quoted(*argv),
				    file_tail(log));
		if (options.verbose)
			fputs(file_tail(log), stderr);
	}
	if (compile_preload(test)) {
		if (!file_copy_once(toolchain_library(test->setup->library), preload_path(test)))
			return text(STATE_BROKEN "cannot copy the allocator: %s", strerror(errno));
		words_add(outputs, preload_path(test));
	}
	const char *fault = options.with_libraries ? bundle_add_libraries(outputs) : NULL;
	return fault ? text(STATE_BROKEN "%s", fault) : stamp;
}

static int update(const struct test *test)
{
	const char *state_file = state_path(test);

	if (!folder_make(path_folder(state_file)))
		return errno;
	AUTO_CLOSE int lock = open(state_file, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
	if (lock < 0 || flock(lock, LOCK_EX) != 0)
		return errno;

	const struct recipe *recipe = recipe_for(test);
	if (recipe->missing)
		return file_write(state_file, text(STATE_MISSING "%s", recipe->missing)) ? 0
											 : errno;
	const char *stamp = recipe_stamp(recipe, test);
	if (same(stamp, file_read(state_file) ?: "") && path_exists(test_program(test)))
		return 0;
	return file_write(state_file, "") && file_write(state_file, cook(recipe, test, stamp))
		       ? 0
		       : errno;
}

// Under sudo, what is compiled into a user's build tree must stay that user's.
static bool become_cache_owner(void)
{
	const char *existing = options.cache;
	struct stat status;

	while (stat(existing, &status) != 0)
		existing = path_folder(existing);
	if (geteuid() != 0 || status.st_uid == 0)
		return true;
	return setgroups(0, NULL) == 0 && setgid(status.st_gid) == 0 && setuid(status.st_uid) == 0;
}

struct result compile_test(const struct test *test)
{
	pid_t pid = fork();
	int status;

	if (pid == 0)
		_exit(become_cache_owner() ? update(test) : errno);
	if (pid < 0 || waitpid(pid, &status, 0) != pid || !WIFEXITED(status))
		return RESULT(BROKEN, "compiling was cut short");
	if (WEXITSTATUS(status))
		return RESULT(BROKEN, text("cannot write to %s: %s; choose another with --cache",
					   options.cache, strerror(WEXITSTATUS(status))));
	return compile_state(test);
}

struct result compile_state(const struct test *test)
{
	const char *state = file_read(state_path(test)) ?: "";

	if (text_after(state, STATE_READY))
		return RESULT(PASS, NULL);
	if (text_after(state, STATE_MISSING))
		return result_missing(text_after(state, STATE_MISSING));
	return RESULT(BROKEN,
		      text_after(state, STATE_BROKEN)
			      ?: "the test was not compiled; give --compile the same choices");
}
