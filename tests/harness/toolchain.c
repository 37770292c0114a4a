#include "harness/toolchain.h"

#include <ctype.h>
#include <sys/utsname.h>

#include "harness/command.h"
#include "harness/options.h"

// Calls stay as they are written: none is folded into another, and none becomes a jump.
#define COMMON_FLAGS                                                                               \
	"-g -D_GNU_SOURCE -pthread -fno-builtin -fno-optimize-sibling-calls "                      \
	"-fasynchronous-unwind-tables -U_FORTIFY_SOURCE -Wall -Wextra"

static const char *gcc(void)
{
	return options.gcc ?: text("%sgcc", options.cross_prefix);
}

static const char *machine(void)
{
	const char *prefix = path_name(options.cross_prefix);
	struct utsname host;

	if (*prefix)
		return text("%.*s", (int)strcspn(prefix, "-"), prefix);
	uname(&host);
	return text("%s", host.machine);
}

static const char *musl_folder(const char *kind)
{
	return text("%s/usr/%s/%s-linux-musl", options.musl ?: "", kind, machine());
}

const char *toolchain_musl_folder(void)
{
	return musl_folder("lib");
}

// Debian's cross compilers prefer their own libc to a sysroot's, unless told its folders.
static struct words *library_folders(void)
{
	struct words *folders = NEW(struct words);

	words_add_all(folders, &options.lib_dirs);
	if (options.sysroot) {
		const char *root = path_absolute(options.sysroot);

		words_add(folders, text("%s/usr/lib/%s-linux-gnu", root, machine()));
		words_add(folders, text("%s/lib/%s-linux-gnu", root, machine()));
	}
	return folders;
}

const char *toolchain_library(const char *file)
{
	const struct words *folders = library_folders();

	vec_for_each (folder, folders)
		if (path_exists(text("%s/%s", *folder, file)))
			return text("%s/%s", *folder, file);
	struct words *ask = WORDS(gcc(), text("-print-file-name=%s", file));
	if (options.sysroot)
		words_add(ask, text("--sysroot=%s", options.sysroot));
	const char *path = command_output(ask);
	return path && *path == '/' ? path : NULL;
}

static bool add_link_flags(struct words *flags, const struct target *target, const char **missing)
{
	const struct setup *setup = target->setup;
	const struct words *folders = library_folders();

	if (options.sysroot)
		words_add(flags, text("--sysroot=%s", path_absolute(options.sysroot)));
	vec_for_each (folder, folders)
		words_add_all(flags, WORDS(text("-B%s", *folder), text("-L%s", *folder),
					   text("-Wl,-rpath-link,%s", *folder)));
	const char *library = setup->library ? toolchain_library(setup->library) : "";
	if (!library) {
		*missing = text("%s is not installed; install it, or build it with "
				"fixtures/build-allocators, and pass --lib-dir",
				setup->library);
		return false;
	}
	if (*library && !same(setup->linking, "preloaded"))
		words_add_all(flags, WORDS("-u", setup->symbol, "-Wl,--push-state,--no-as-needed",
					   library, "-Wl,--pop-state"));
	words_add(flags, "-Wl,--as-needed");
	words_add_all(flags, words_split(setup->link_flags ?: ""));
	words_add(flags, "-ldl");
	return true;
}

// What musl-gcc's specs do, spelt out so that it also works for another machine.
static bool add_musl_flags(struct words *command, const struct target *target, const char **missing)
{
	const char *lib = musl_folder("lib");
	bool is_static = same(target->setup->linking, "static");

	if (!path_exists(text("%s/libc.a", lib))) {
		*missing = text("%s is not installed; install musl-dev, or pass --musl", lib);
		return false;
	}
	words_add_all(command, WORDS("-nostdinc", "-isystem", musl_folder("include"), "-nostdlib",
				     "-Wl,--eh-frame-hdr", text("%s/crti.o", lib)));
	// libgcc's atomics ask glibc about the CPU.
	if (same(machine(), "aarch64"))
		words_add(command, "-mno-outline-atomics");
	if (!target->plugin)
		words_add(command, text("%s/%s", lib, is_static ? "crt1.o" : "Scrt1.o"));
	words_add_all(command,
		      WORDS(is_static ? "-static"
				      : text("-Wl,-dynamic-linker,/lib/ld-musl-%s.so.1", machine()),
			    text("-L%s", lib), "-Wl,--start-group", "-lc", "-lgcc",
			    "-Wl,--end-group", text("%s/crtn.o", lib)));
	return true;
}

static const char *upper_case(const char *word)
{
	char *result = text("%s", word);

	for (char *c = result; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	return result;
}

static struct words *c_compiler(const struct test *test)
{
	const char *clang = options.clang ?: command_exists("clang-19") ? "clang-19" : "clang";

	if (test->build->compiler == COMPILER_GCC)
		return WORDS(gcc());
	return WORDS(clang, text("--target=%s-linux-gnu", machine()),
		     "-Wno-unused-command-line-argument");
}

static struct words *c_command(const struct test *test, const struct target *target,
			       const char **missing)
{
	const struct setup *setup = target->setup;
	struct words *command = c_compiler(test);
	bool cpp = test->fixture->language == LANGUAGE_CPP;

	words_add_all(command,
		      words_split(text(COMMON_FLAGS " %s %s -DUSES_%s", test->build->flags,
				       cpp ? "-std=gnu++17 -fsized-deallocation" : "-std=gnu11",
				       upper_case(setup->allocator))));
	if (setup->symbol)
		words_add_all(command, WORDS(text("-DALLOCATOR_SYMBOL=%s", setup->symbol),
					     text("-DALLOCATOR_PREFIX=%s", setup->prefix ?: "")));
	vec_for_each (folder, &options.include_dirs)
		words_add_all(command, WORDS("-idirafter", *folder));
	words_add_all(command, WORDS("-I", options.fixtures, test->fixture->source.path, "-o",
				     target->output));
	words_add_all(command, target->flags);
	words_add_all(command, &options.cflags);
	if (target->plugin)
		words_add_all(command, WORDS("-shared", "-fPIC"));
	if (!(same(setup->allocator, "musl") ? add_musl_flags : add_link_flags)(command, target,
										missing))
		return NULL;
	if (cpp)
		words_add_all(command, WORDS("-lstdc++", "-lm"));
	return command;
}

static struct words *rust_command(const struct test *test, const struct target *target,
				  const char **missing)
{
	const char *triple = text("%s-unknown-linux-gnu", machine());
	const struct setup *setup = target->setup;
	struct words *link_flags = NEW(struct words);
	struct words *command =
		WORDS(options.rustc, "--edition=2021", "--crate-name=fixture", "-g", "--target",
		      triple, text("-Clinker=%s", gcc()), text("--cfg=%s", setup->allocator),
		      text("--cfg=prefix=\"%s\"", setup->prefix ?: ""), test->fixture->source.path,
		      "-o", target->output);
	const char *std = command_output(
		WORDS(options.rustc, "--print", "target-libdir", "--target", triple));

	if (!std || !path_exists(std)) {
		*missing =
			text("rustc for %s is not installed; install it, or pass --rustc", triple);
		return NULL;
	}
	if (!add_link_flags(link_flags, target, missing))
		return NULL;
	words_add_all(link_flags, WORDS("-lc", "-lgcc"));
	vec_for_each (flag, link_flags)
		words_add(command, text("-Clink-arg=%s", *flag));
	words_add_all(command, words_split(test->build->flags));
	words_add_all(command, target->flags);
	return command;
}

struct words *toolchain_command(const struct test *test, const struct target *target,
				const char **missing)
{
	if (test->build->compiler == COMPILER_RUSTC)
		return rust_command(test, target, missing);
	const char *compiler = c_compiler(test)->items[0];
	if (command_exists(compiler))
		return c_command(test, target, missing);
	*missing = text("%s is not installed; install it", compiler);
	return NULL;
}
