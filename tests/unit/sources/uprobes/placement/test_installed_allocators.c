// Fails when an installed allocator exports a function that may allocate or free, and that the
// table of entry points does not cover. MEMTRACK_ALLOCATOR_LIBRARIES names more files, as a
// pattern.
#include <fcntl.h>
#include <glob.h>
#include <regex.h>

#include "binary/allocators/entry_points.h"
#include "binary/symbols/elf_file.h"
#include "unit.h"
#include "util/map.h"

#define SUSPECTS                                                                                   \
	"^_Z(n[wa]|d[la])|^(_?[a-z][a-z_]*|__libc_.*)?(alloc|free|dup|new|delete|expand|realpath|" \
	"memalign)"

// These neither give the program a block nor take one back.
#define HARMLESS                                                                                   \
	"(malloc|usable|good)_size$|_stats|^malloc_(info|trim|conf|message)|^mallopt$|^(tc_)?[ns]" \
	"allocx$|_new_mode$|"                                                                      \
	"^tc_mallopt$|^mi_(heap|theap|subproc|pprof_profiler)_(new|delete)|^mi_register_deferred_" \
	"free$|"                                                                                   \
	"^mi_wdupenv_s$|^mi_debug_|^mi_.*_is_"

// These only call a function of the table, which is recorded with them as its caller.
#define FORWARDERS                                                                                 \
	"^cfree$|^(mi_)?reallocarr$|^vfree$|^_aligned_malloc$|^__libc_(p?valloc|memalign)$|"       \
	"^mi_(wcsdup|dupenv_s)$|^__posix_memalign$|^wcsdup$"

struct survey {
	const char *path;
	regex_t suspects, excused;
	struct map covered; // the addresses of entry points, which may have further names
	unsigned int unknown;
};

static void note_entry_point(void *context, const struct elf_symbol *symbol)
{
	struct survey *survey = context;

	if (entry_point_find(symbol->name) >= 0)
		map_slot(&survey->covered, symbol->address);
}

static void judge(void *context, const struct elf_symbol *symbol)
{
	struct survey *survey = context;

	if (map_find(&survey->covered, symbol->address) ||
	    regexec(&survey->suspects, symbol->name, 0, NULL, 0) ||
	    !regexec(&survey->excused, symbol->name, 0, NULL, 0))
		return;
	print_error("%s exports %s; add it to allocators/entry_points.def\n", survey->path,
		    symbol->name);
	survey->unknown++;
}

static unsigned int count_unknown(const char *path)
{
	struct survey survey = {.path = path};
	struct elf_file *file = elf_file_open(open(path, O_RDONLY | O_CLOEXEC));

	if (!file) // it is another architecture's
		return 0;
	assert_int_equal(regcomp(&survey.suspects, SUSPECTS, REG_EXTENDED | REG_NOSUB), 0);
	assert_int_equal(
		regcomp(&survey.excused, HARMLESS "|" FORWARDERS, REG_EXTENDED | REG_NOSUB), 0);
	elf_file_each_export(file, note_entry_point, &survey);
	assert_true(survey.covered.count > 0);
	elf_file_each_export(file, judge, &survey);
	regfree(&survey.suspects);
	regfree(&survey.excused);
	map_free(&survey.covered);
	elf_file_close(file);
	return survey.unknown;
}

static void covers_what_they_export(MAYBE_UNUSED void **state)
{
	const char *more = getenv("MEMTRACK_ALLOCATOR_LIBRARIES");
	unsigned int unknown = 0;
	glob_t found = {0};

	glob("/usr/{local/lib,lib64,lib/*-linux-gnu}/lib{jemalloc,mimalloc,tcmalloc_minimal}.so.?",
	     GLOB_BRACE, NULL, &found);
	if (more)
		assert_int_equal(glob(more, GLOB_BRACE | GLOB_APPEND, NULL, &found), 0);
	if (!found.gl_pathc) {
		print_message("jemalloc, mimalloc and tcmalloc are not installed\n");
		skip();
	}
	for (size_t i = 0; i < found.gl_pathc; i++)
		unknown += count_unknown(found.gl_pathv[i]);
	globfree(&found);
	assert_int_equal(unknown, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(covers_what_they_export)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
