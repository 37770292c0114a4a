#include "harness/tests.h"

#include "harness/judge.h"
#include "harness/options.h"
#include "harness/tracker.h"
#include "util/log.h"

// Words are globs, read in order; one that starts with '-' takes its matches out again.
static bool is_chosen(const struct words *globs, const char *name, bool standard)
{
	bool chosen = false;

	vec_for_each (glob, globs) {
		if (**glob == '-')
			chosen &= !text_matches(*glob + 1, name);
		else
			chosen |= same(*glob, "all") ? standard : text_matches(*glob, name);
	}
	return chosen;
}

static bool names_a_variant(const char *glob)
{
	glob += *glob == '-';
	for (size_t i = 0; i < setup_count; i++)
		if (text_matches(glob, setup_name(&setups[i])))
			return true;
	for (size_t i = 0; i < build_count; i++)
		if (text_matches(glob, builds[i].name))
			return true;
	return same(glob, "all");
}

static const struct words *globs_of(const struct fixture *fixture, const struct words *lines,
				    const char *otherwise)
{
	const struct words *globs = lines->count ? directive_words(lines) : words_split(otherwise);

	vec_for_each (glob, globs) {
		if (!names_a_variant(*glob)) {
			log_error("%s: '%s' names no allocator or build; see "
				  "docs/internals/fixtures.md",
				  fixture->source.path, *glob);
			return NULL;
		}
	}
	return globs;
}

// Where stacks are not the point, a tracker that needs frame pointers is given them.
static const char *usual_build(void)
{
	return !tracker.offers || text_lists(tracker.offers, "cfi") ? "gcc-O2" : "gcc-O2-fp";
}

// Every allocator gets the first build, and the first allocator gets every build: how a tracker
// finds an allocator has nothing to do with how it unwinds the caller.
bool tests_add(struct tests *tests, const struct fixture *fixture)
{
	bool rust = fixture->language == LANGUAGE_RUST;
	const struct words *setup_globs = globs_of(fixture, &fixture->allocators, "glibc-dynamic");
	const struct words *build_globs =
		globs_of(fixture, &fixture->builds, rust ? "all" : usual_build());
	const struct words *quick_globs = globs_of(fixture, &fixture->quick, "");
	size_t before = tests->count;

	if (!setup_globs || !build_globs || !quick_globs)
		return false;
	for (const struct setup *setup = setups; setup < setups + setup_count; setup++) {
		bool first_setup = tests->count == before;
		bool quick = is_chosen(quick_globs, setup_name(setup), true);

		// Debian has no C++ or Rust runtime for musl.
		if (!is_chosen(setup_globs, setup_name(setup), setup->standard) ||
		    (same(setup->allocator, "musl") && fixture->language != LANGUAGE_C))
			continue;
		for (const struct build *build = builds; build < builds + build_count; build++) {
			if (rust != (build->compiler == COMPILER_RUSTC) ||
			    !is_chosen(build_globs, build->name, true))
				continue;
			const char *name =
				text("%s:%s:%s", fixture->name, setup_name(setup), build->name);
			vec_push(tests,
				 (struct test){name, fixture, setup, build, TAKE(quick, false)});
			if (!first_setup)
				break;
		}
	}
	return tests->count > before ||
	       source_error(&fixture->source, 1, "ALLOCATORS and BUILDS leave no test; widen them");
}

static bool is_source_file(const char *name)
{
	return strchr(path_name(name), '.') && path_exists(name);
}

static bool name_selects_fixture(const char *name, const char *fixture)
{
	const char *glob = text("%.*s", (int)strcspn(name, ":"), name);

	return text_matches(glob, fixture) || text_matches(glob, path_name(fixture));
}

static bool name_selects(const char *name, const struct test *test)
{
	const char *variant = strchr(name, ':'), *actual = strchr(test->name, ':');

	if (is_source_file(name))
		return same(path_absolute(name), test->fixture->source.path);
	return name_selects_fixture(name, test->fixture->name) &&
	       (!variant || text_matches(variant, actual) ||
		text_matches(text("%s:*", variant), actual));
}

static bool suite_selects(const char *suite, const struct test *test)
{
	return same(suite, test->fixture->suite);
}

static bool allocator_selects(const char *allocator, const struct test *test)
{
	return setup_matches(test->setup, allocator);
}

static bool variant_selects(const char *glob, const struct test *test)
{
	return text_matches(glob, test->build->name);
}

typedef bool selector(const char *word, const struct test *test);

static bool passes(const struct words *filter, selector *selects, const struct test *test)
{
	vec_for_each (word, filter)
		if (selects(*word, test))
			return true;
	return !filter->count;
}

// A word that selects nothing is a mistake, even beside others that do.
static bool all_select(const struct words *filter, selector *selects, const struct tests *tests)
{
	vec_for_each (word, filter) {
		bool found = false;

		vec_for_each (test, tests)
			found = found || selects(*word, test);
		if (!found) {
			log_error("'%s' selects no test; --list prints them", *word);
			return false;
		}
	}
	return true;
}

static const char *suite_and_file(const char *path)
{
	return text("%s/%s", path_name(path_folder(path_absolute(path))), path_name(path));
}

static int by_suite_and_file(const void *left, const void *right)
{
	return strcmp(suite_and_file(*(const char *const *)left),
		      suite_and_file(*(const char *const *)right));
}

// Only the fixtures that are asked for are read, since ctest starts the harness for each test.
static struct words *fixture_paths(void)
{
	const struct words *installed = path_glob(text("%s/*/*.*", options.fixtures));
	struct words *paths = NEW(struct words);

	vec_for_each (name, &options.names)
		if (is_source_file(*name) && !text_after(path_absolute(*name), options.fixtures))
			words_add(paths, *name);
	vec_for_each (path, installed) {
		const char *relative = *path + strlen(options.fixtures) + 1;
		const char *fixture = text("%.*s", (int)strcspn(relative, "."), relative);
		bool wanted = !options.names.count;

		vec_for_each (name, &options.names)
			wanted |= is_source_file(*name) ? same(path_absolute(*name), *path)
							: name_selects_fixture(*name, fixture);
		if (wanted && !text_matches("*.h", *path))
			words_add(paths, *path);
	}
	// A shard is chosen by position, so the order must be the same in a bundle as outside it.
	if (paths->count)
		qsort(paths->items, paths->count, sizeof(*paths->items), by_suite_and_file);
	return paths;
}

struct tests *tests_select(void)
{
	struct tests *all = NEW(struct tests), *chosen = NEW(struct tests);
	const struct words *paths = fixture_paths();

	if (!path_exists(text("%s/fixture.h", options.fixtures))) {
		log_error("%s holds no fixtures; name their folder with --fixtures or --bundle",
			  options.fixtures);
		return NULL;
	}
	vec_for_each (path, paths) {
		const struct fixture *fixture = fixture_load(*path);

		if (!fixture || !tests_add(all, fixture))
			return NULL;
	}
	if (!all_select(&options.names, name_selects, all) ||
	    !all_select(&options.suites, suite_selects, all) ||
	    !all_select(&options.allocators, allocator_selects, all) ||
	    !all_select(&options.variants, variant_selects, all))
		return NULL;
	vec_for_each (test, all)
		if (passes(&options.names, name_selects, test) &&
		    passes(&options.suites, suite_selects, test) &&
		    passes(&options.allocators, allocator_selects, test) &&
		    passes(&options.variants, variant_selects, test) &&
		    (!options.quick || test->quick))
			vec_push(chosen, *test);
	if (chosen->count)
		return chosen;
	log_error("these options together select no test; leave one out");
	return NULL;
}

struct tests *tests_shard(const struct tests *selected)
{
	struct tests *shard = NEW(struct tests);

	for (size_t i = options.shard_index - 1; i < selected->count; i += options.shard_count)
		vec_push(shard, selected->items[i]);
	return shard;
}

const char *test_folder(const struct test *test)
{
	return text("%s/programs/%s/%s.%s", options.cache, test->fixture->name,
		    setup_name(test->setup), test->build->name);
}

const char *test_program(const struct test *test)
{
	return text("%s/%s", test_folder(test), path_name(test->fixture->name));
}

// A leak check may rightly find nothing. Anywhere else, a tracker that reports nothing must fail.
static const char *lacks_for_comparing(const struct fixture *fixture, const char *offers)
{
	const struct trial trial = {.fixture = fixture,
				    .offers = offers,
				    .precision = tracker_precision(fixture),
				    .scale = options.small ? SCALE_SMALL : SCALE_FULL};

	if (directive_lists(&fixture->requires, "leak-check") || !judged_by_site(&trial) ||
	    fixture->checkpoints.count || sites_can_fail(&trial))
		return NULL;
	return trial.precision.sample_bytes ? "exact totals; the fixture is too small to sample"
					    : "totals";
}

const char *test_lacks(const struct test *test, const char *offers)
{
	struct words *needs = directive_words(&test->fixture->requires);

	if (!passes(words_split(tracker.allocators ?: ""), allocator_selects, test))
		return text("the allocator %s", setup_name(test->setup));
	words_add_all(needs, words_split(test->setup->needs));
	// fixture.rs reaches the other allocators through their own functions.
	if (test->fixture->language == LANGUAGE_RUST && test->setup->library)
		words_add(needs, "allocator-api");
	if (!test->build->frame_pointers)
		words_add(needs, "cfi");
	vec_for_each (track, &test->fixture->tracks)
		if ((*track)->parent || (*track)->program)
			words_add(needs, "children");
	vec_for_each (feature, needs)
		if (!text_lists(offers, *feature))
			return *feature;
	// Adding up a large fixture takes a while, and its tests come one after another.
	static const struct fixture *last;
	static const char *answer;
	if (TAKE(last, test->fixture) != test->fixture)
		answer = lacks_for_comparing(test->fixture, offers);
	return answer;
}

static const char *reason_for(const struct words *rules, const char *name)
{
	vec_for_each (rule, rules) {
		int length = (int)strcspn(*rule, " ");

		if ((*rule)[length] && text_matches(text("%.*s", length, *rule), name))
			return *rule + length + 1;
	}
	return NULL;
}

const char *test_xfail(const struct test *test)
{
	return reason_for(&options.xfails, test->name)
		       ?: reason_for(&test->fixture->xfail, text("%s%s", path_name(options.tracker),
								 strchr(test->name, ':')));
}
