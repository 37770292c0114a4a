#include "harness/cells.h"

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
			log_error("%s: '%s' names no allocator or build; see docs/fixtures.md",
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
bool cells_add(struct cells *cells, const struct fixture *fixture)
{
	bool rust = fixture->language == LANGUAGE_RUST;
	const struct words *setup_globs = globs_of(fixture, &fixture->allocators, "glibc-dynamic");
	const struct words *build_globs =
		globs_of(fixture, &fixture->builds, rust ? "all" : usual_build());
	const struct words *quick_globs = globs_of(fixture, &fixture->quick, "");
	size_t before = cells->count;

	if (!setup_globs || !build_globs || !quick_globs)
		return false;
	for (const struct setup *setup = setups; setup < setups + setup_count; setup++) {
		bool first_setup = cells->count == before;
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
			vec_push(cells,
				 (struct cell){name, fixture, setup, build, TAKE(quick, false)});
			if (!first_setup)
				break;
		}
	}
	return cells->count > before ||
	       source_error(&fixture->source, 1, "ALLOCATORS and BUILDS leave no cell; widen them");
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

static bool name_selects(const char *name, const struct cell *cell)
{
	const char *variant = strchr(name, ':'), *actual = strchr(cell->name, ':');

	if (is_source_file(name))
		return same(path_absolute(name), cell->fixture->source.path);
	return name_selects_fixture(name, cell->fixture->name) &&
	       (!variant || text_matches(variant, actual) ||
		text_matches(text("%s:*", variant), actual));
}

static bool suite_selects(const char *suite, const struct cell *cell)
{
	return same(suite, cell->fixture->suite);
}

static bool allocator_selects(const char *allocator, const struct cell *cell)
{
	return setup_matches(cell->setup, allocator);
}

static bool variant_selects(const char *glob, const struct cell *cell)
{
	return text_matches(glob, cell->build->name);
}

typedef bool selector(const char *word, const struct cell *cell);

static bool passes(const struct words *filter, selector *selects, const struct cell *cell)
{
	vec_for_each (word, filter)
		if (selects(*word, cell))
			return true;
	return !filter->count;
}

// A word that selects nothing is a mistake, even beside others that do.
static bool all_select(const struct words *filter, selector *selects, const struct cells *cells)
{
	vec_for_each (word, filter) {
		bool found = false;

		vec_for_each (cell, cells)
			found = found || selects(*word, cell);
		if (!found) {
			log_error("'%s' selects no cell; --list prints them", *word);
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

// Only the fixtures that are asked for are read, since ctest starts the harness for each cell.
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

struct cells *cells_select(void)
{
	struct cells *all = NEW(struct cells), *chosen = NEW(struct cells);
	const struct words *paths = fixture_paths();

	if (!path_exists(text("%s/fixture.h", options.fixtures))) {
		log_error("%s holds no fixtures; name their folder with --fixtures or --bundle",
			  options.fixtures);
		return NULL;
	}
	vec_for_each (path, paths) {
		const struct fixture *fixture = fixture_load(*path);

		if (!fixture || !cells_add(all, fixture))
			return NULL;
	}
	if (!all_select(&options.names, name_selects, all) ||
	    !all_select(&options.suites, suite_selects, all) ||
	    !all_select(&options.allocators, allocator_selects, all) ||
	    !all_select(&options.variants, variant_selects, all))
		return NULL;
	vec_for_each (cell, all)
		if (passes(&options.names, name_selects, cell) &&
		    passes(&options.suites, suite_selects, cell) &&
		    passes(&options.allocators, allocator_selects, cell) &&
		    passes(&options.variants, variant_selects, cell) &&
		    (!options.quick || cell->quick))
			vec_push(chosen, *cell);
	if (chosen->count)
		return chosen;
	log_error("these options together select no cell; leave one out");
	return NULL;
}

struct cells *cells_shard(const struct cells *selected)
{
	struct cells *shard = NEW(struct cells);

	for (size_t i = options.shard_index - 1; i < selected->count; i += options.shard_count)
		vec_push(shard, selected->items[i]);
	return shard;
}

const char *cell_folder(const struct cell *cell)
{
	return text("%s/programs/%s/%s.%s", options.cache, cell->fixture->name,
		    setup_name(cell->setup), cell->build->name);
}

const char *cell_program(const struct cell *cell)
{
	return text("%s/%s", cell_folder(cell), path_name(cell->fixture->name));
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

const char *cell_lacks(const struct cell *cell, const char *offers)
{
	struct words *needs = directive_words(&cell->fixture->requires);

	if (!passes(words_split(tracker.allocators ?: ""), allocator_selects, cell))
		return text("the allocator %s", setup_name(cell->setup));
	words_add_all(needs, words_split(cell->setup->needs));
	// fixture.rs reaches the other allocators through their own functions.
	if (cell->fixture->language == LANGUAGE_RUST && cell->setup->library)
		words_add(needs, "allocator-api");
	if (!cell->build->frame_pointers)
		words_add(needs, "cfi");
	vec_for_each (track, &cell->fixture->tracks)
		if ((*track)->parent || (*track)->program)
			words_add(needs, "children");
	vec_for_each (feature, needs)
		if (!text_lists(offers, *feature))
			return *feature;
	// Adding up a large fixture takes a while, and its cells come one after another.
	static const struct fixture *last;
	static const char *answer;
	if (TAKE(last, cell->fixture) != cell->fixture)
		answer = lacks_for_comparing(cell->fixture, offers);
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

const char *cell_xfail(const struct cell *cell)
{
	return reason_for(&options.xfails, cell->name)
		       ?: reason_for(&cell->fixture->xfail, text("%s%s", path_name(options.tracker),
								 strchr(cell->name, ':')));
}
