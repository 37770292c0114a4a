#include "harness/options.h"

#include <getopt.h>
#include <sched.h>

#include "util/log.h"

struct options options = {
	.tracker = "memtrack",
	.engine = "auto",
	.cross_prefix = "",
	.rustc = "rustc",
	.shard = "1/1",
	.deadline_text = "60",
	.rss_tolerance_text = "1M",
};

enum kind {
	HEADING,
	SWITCH,
	VALUE,
	LIST
};

// A "repeated" option is part of the command that repeats a failed test.
static const struct option_row {
	enum kind kind;
	const char *name, *argument;
	void *target;
	bool repeated;
	const char *help;
} rows[] = {
	// clang-format off
	{HEADING, .help = "Choosing tests"},
	{LIST, "suite", "S", &options.suites, false, "only this suite"},
	{LIST, "allocator", "A", &options.allocators, false, "only this allocator: jemalloc, jemalloc-static"},
	{LIST, "variant", "GLOB", &options.variants, false, "only these compilers: 'gcc-*', clang-O2"},
	{SWITCH, "quick", NULL, &options.quick, false, "a subset that covers every suite; implies --small"},
	{VALUE, "shard", "I/N", &options.shard, false, "every Nth test, from the Ith"},
	{SWITCH, "list", NULL, &options.list, false, "print the tests that the tracker offers"},
	{SWITCH, "list-files", NULL, &options.list_files, false, "the same, each with its allocator's library"},
	{HEADING, .help = "Running"},
	{VALUE, "tracker", "NAME", &options.tracker, true, "memtrack, an installed adapter, or an adapter's path"},
	{VALUE, "memtrack", "FILE", &options.memtrack, true, "the one to test (beside this program, or on PATH)"},
	{VALUE, "engine", "E", &options.engine, true, "auto, bpf or preload"},
	{LIST, "record-flag", "FLAG", &options.record_flags, true, "pass this word to memtrack record"},
	{SWITCH, "untraced", NULL, &options.untraced, true, "only check that the programs work by themselves"},
	{SWITCH, "small", NULL, &options.small, true, "scale the largest fixtures down"},
	{VALUE, "deadline", "SECONDS", &options.deadline_text, true, "for each step of a test (60)"},
	{VALUE, "rss-tolerance", "SIZE", &options.rss_tolerance_text, true, "how far RSS may be off (1M)"},
	{SWITCH, "strict", NULL, &options.strict, true, "fail, not skip, without privileges or compilers"},
	{LIST, "xfail", "'GLOB WHY'", &options.xfails, true, "expect these tests to fail"},
	{VALUE, "jobs", "N", &options.jobs_text, false, "tests at once (one for each CPU)"},
	{HEADING, .help = "Results"},
	{VALUE, "junit", "FILE", &options.junit, false, "write JUnit XML; `type` has each result's own name"},
	{VALUE, "table", "NAME", &options.table, false, "print Markdown: coverage, or score after a run"},
	{SWITCH, "verbose", NULL, &options.verbose, false, "print each command"},
	{SWITCH, "keep", NULL, &options.keep, false, "keep each test's trace and logs"},
	{HEADING, .help = "Compiling"},
	{VALUE, "compile", "DIR", &options.compile, false, "only compile, into a bundle"},
	{SWITCH, "with-libraries", NULL, &options.with_libraries, false, "copy shared libraries to DIR/root"},
	{VALUE, "bundle", "DIR", &options.bundle, true, "only run, from a bundle"},
	{VALUE, "cache", "DIR", &options.cache, true, "where to compile otherwise (~/.cache/memtrack/fixtures)"},
	{VALUE, "fixtures", "DIR", &options.fixtures, true, "the fixtures' sources"},
	{VALUE, "cross-prefix", "PREFIX", &options.cross_prefix, true, "such as aarch64-linux-gnu-"},
	{VALUE, "sysroot", "DIR", &options.sysroot, true, "compile against this root"},
	{LIST, "lib-dir", "DIR", &options.lib_dirs, true, "look for libraries here first"},
	{LIST, "include-dir", "DIR", &options.include_dirs, true, "look for headers here too"},
	{LIST, "cflag", "FLAG", &options.cflags, true, "pass this word to C and C++ compilers"},
	{VALUE, "gcc", "PROGRAM", &options.gcc, true, "instead of PREFIXgcc"},
	{VALUE, "clang", "PROGRAM", &options.clang, true, "instead of clang-19 or clang"},
	{VALUE, "rustc", "PROGRAM", &options.rustc, true, "instead of rustc"},
	{VALUE, "musl", "DIR", &options.musl, true, "the root that holds Debian's musl-dev (/)"},
	// clang-format on
};

enum {
	OPTION_HELP = 'h',
	OPTION_VERSION = 'V',
	FIRST_ROW = 256
};

static void print_help(void)
{
	puts("usage: memtrack-conform [OPTION...] [FIXTURE...]\n\n"
	     "Runs small programs under a heap tracker, and compares its events with what they "
	     "do.\n"
	     "A FIXTURE is a name (c/realloc), a test (c/realloc:glibc-static:gcc-O2), a glob of\n"
	     "either, or a source file. Exits 0, 1 (a test failed) or 2 (bad usage).\n"
	     "Options that choose tests, pass words on or add folders may be repeated. A test is "
	     "compiled\n"
	     "again only when its source or command changes; under sudo, as the cache's owner.");
	for (const struct option_row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		if (row->kind == HEADING)
			printf("\n%s\n", row->help);
		else
			printf("  --%-21s %s\n", text("%s %s", row->name, row->argument ?: ""),
			       row->help);
	}
}

static void __attribute__((noreturn)) refuse(const char *message)
{
	log_error("%s; see memtrack-conform --help", message);
	exit(2);
}

static void apply(const struct option_row *row, const char *value)
{
	if (row->kind == SWITCH)
		*(bool *)row->target = true;
	else if (row->kind == VALUE)
		*(const char **)row->target = value;
	else
		words_add(row->target, value);
	if (row->repeated)
		words_add(&options.repeat,
			  text("--%s%s%s", row->name, value ? "=" : "", value ?: ""));
}

static uint64_t positive(const char *option, const char *value)
{
	uint64_t number;

	if (!value || !text_to_number(value, &number) || !number)
		refuse(text("%s needs a positive whole number", option));
	return number;
}

static void check_values(void)
{
	char *count = text("%s", options.shard);
	cpu_set_t cpus;

	options.shard_index = positive("--shard I/N", strsep(&count, "/"));
	options.shard_count = positive("--shard I/N", count);
	if (options.shard_index > options.shard_count)
		refuse("--shard I/N needs an I from 1 to N");
	options.deadline_seconds = positive("--deadline", options.deadline_text);
	options.rss_tolerance = positive("--rss-tolerance", options.rss_tolerance_text);
	if (options.jobs_text)
		options.jobs = positive("--jobs", options.jobs_text);
	else
		options.jobs = sched_getaffinity(0, sizeof(cpus), &cpus) ? 1 : CPU_COUNT(&cpus);
	if (!text_lists("auto bpf preload", options.engine))
		refuse("--engine is auto, bpf or preload");
	if (options.table && !text_lists("coverage score", options.table))
		refuse("--table is coverage or score");
	if (options.compile && options.bundle)
		refuse("--compile makes a bundle and --bundle runs one, so give only one of them");
	vec_for_each (xfail, &options.xfails)
		if (words_split(*xfail)->count < 2)
			refuse("--xfail needs a glob of tests and a reason, in one argument");
	if (options.quick && !options.small) {
		options.small = true;
		words_add(&options.repeat, "--small");
	}
}

// Tests run in folders of their own, so every path becomes absolute.
static void locate_files(void)
{
	const char *bin = path_folder(path_absolute("/proc/self/exe"));
	const char *beside = text("%s/memtrack", bin);
	const char *caches = getenv("XDG_CACHE_HOME") ?: text("%s/.cache", getenv("HOME") ?: ".");

	options.share = text("%s/share/memtrack", path_folder(bin));
	options.memtrack = options.memtrack ?: path_exists(beside) ? beside : "memtrack";
	if (strchr(options.memtrack, '/'))
		options.memtrack = path_absolute(options.memtrack);
	options.cache = path_absolute(options.compile ?: options.bundle ?: options.cache
				      ?: text("%s/memtrack/fixtures", caches));
	options.fixtures = path_absolute(
		options.fixtures ?: text("%s/fixtures", options.bundle ?: options.share));
	vec_for_each (folder, &options.lib_dirs)
		*folder = path_absolute(*folder);
}

void options_parse(int argc, char **argv)
{
	struct option known[ARRAY_SIZE(rows) + 3] = {
		{"help", no_argument, NULL, OPTION_HELP},
		{"version", no_argument, NULL, OPTION_VERSION}};
	size_t count = 2;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		if (rows[i].kind != HEADING)
			known[count++] = (struct option){rows[i].name, rows[i].kind != SWITCH, NULL,
							 FIRST_ROW + (int)i};
	words_add(&options.repeat, argv[0]);
	opterr = 0;
	for (int found; (found = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (found >= FIRST_ROW) {
			apply(&rows[found - FIRST_ROW], optarg);
		} else if (found == OPTION_HELP) {
			print_help();
			exit(0);
		} else if (found == OPTION_VERSION) {
			puts("memtrack-conform " MEMTRACK_VERSION);
			exit(0);
		} else if (found == '?' && optopt > 0 && optopt < FIRST_ROW) {
			refuse(text("unknown option -%c", optopt));
		} else {
			refuse(text(found == ':' ? "%s needs a value" : "unknown option %s",
				    argv[optind - 1]));
		}
	}
	while (optind < argc)
		words_add(&options.names, argv[optind++]);
	check_values();
	locate_files();
}
