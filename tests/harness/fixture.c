#include "harness/fixture.h"

#include <errno.h>

#include "harness/features.h"
#include "util/log.h"

#define HARNESS_ACTIONS "starve attach bystander second-recording"

#define DIRECTIVE(key, member) {key, offsetof(struct fixture, member)}
static const struct {
	const char *key;
	size_t offset;
} directives[] = {
	DIRECTIVE("REQUIRES", requires), DIRECTIVE("ALLOCATORS", allocators),
	DIRECTIVE("BUILDS", builds),     DIRECTIVE("FLAGS", flags),
	DIRECTIVE("RECORD", record),     DIRECTIVE("PLUGIN", plugins),
	DIRECTIVE("HELPER", helpers),    DIRECTIVE("OBJCOPY", objcopy),
	DIRECTIVE("XFAIL", xfail),       DIRECTIVE("MAY-DECLINE", may_decline),
	DIRECTIVE("HARNESS", harness),   DIRECTIVE("QUICK", quick),
};

struct words *directive_words(const struct words *lines)
{
	struct words *words = NEW(struct words);

	vec_for_each (line, lines)
		words_add_all(words, words_split(*line));
	return words;
}

bool directive_lists(const struct words *lines, const char *word)
{
	vec_for_each (line, lines)
		if (text_lists(*line, word))
			return true;
	return false;
}

struct track *fixture_track(const struct fixture *fixture, const char *name)
{
	vec_for_each (track, &fixture->tracks)
		if (same((*track)->name, name))
			return *track;
	return NULL;
}

// A fixture may also copy itself to a name of its own choice, or delete its file.
bool fixture_has_file(const struct fixture *fixture, const char *name)
{
	name = text_after(name, "memfd:") ?: name;
	name = text("%.*s", (int)strcspn(name, " "), name);
	return same(name, path_name(fixture->name)) || source_contains(&fixture->source, name);
}

// Finds BEGIN(name) and CHECKPOINT() in the code.
static void scan_code(struct fixture *fixture, int line, const char *code)
{
	const char *begin = strstr(code, fixture->language == LANGUAGE_RUST ? "begin!(" : "BEGIN(");

	if (strstr(code, "CHECKPOINT()") || strstr(code, "CHECKPOINT_FROM("))
		vec_push(&fixture->checkpoints, (struct checkpoint){.line = line});
	if (!begin)
		return;
	begin = strchr(begin, '(') + 1;
	const char *name = text("%.*s", (int)strcspn(begin, ")"), begin);
	if (fixture_track(fixture, name))
		return;
	struct track *track = NEW(struct track);
	*track = (struct track){.name = name, .runs = {1, 1}, .exit_status = -1};
	vec_push(&fixture->tracks, track);
}

// "anon +16M file -4M"
static bool parse_rmap(struct fixture *fixture, int line, const char *value)
{
	int described = source_described_line(&fixture->source, line);
	const struct words *words = words_split(value);
	struct checkpoint *checkpoint = NULL;

	vec_for_each (candidate, &fixture->checkpoints)
		if (candidate->line == described)
			checkpoint = candidate;
	if (!checkpoint || words->count % 2)
		return source_error(&fixture->source, line,
				    "write 'RMAP: anon +1M' beside a CHECKPOINT()");
	checkpoint->rmap = true;
	for (size_t i = 0; i < words->count; i += 2) {
		const char *change = words->items[i + 1];
		int member = 0;
		uint64_t bytes;

		while (member < MEMBER_COUNT && !same(member_names[member], words->items[i]))
			member++;
		if (member == MEMBER_COUNT || !strchr("+-", *change) ||
		    !text_to_number(change + 1, &bytes))
			return source_error(&fixture->source, line,
					    "write anon, file or shared, then a size with a sign");
		checkpoint->change[member] = *change == '-' ? -(int64_t)bytes : (int64_t)bytes;
	}
	return true;
}

static bool parse_directive(struct fixture *fixture, int line, const char *key,
			    const char *track_name, const char *value)
{
	const struct source *source = &fixture->source;
	struct track *track = fixture_track(fixture, track_name);
	uint64_t status;

	if (same(key, "HARNESS") && !text_lists(HARNESS_ACTIONS, value))
		return source_error(source, line, "HARNESS takes one of: " HARNESS_ACTIONS);
	if (same(key, "REQUIRES") && features_unknown(value))
		return source_error(source, line, "'%s' is no feature; choose from: %s",
				    features_unknown(value), features_known);
	for (size_t i = 0; i < ARRAY_SIZE(directives); i++) {
		if (same(key, directives[i].key)) {
			words_add((struct words *)((char *)fixture + directives[i].offset), value);
			return true;
		}
	}
	if (same(key, "LINE"))
		return true;
	if (same(key, "RMAP"))
		return parse_rmap(fixture, line, value);
	if (same(key, "LOST"))
		return loss_parse(fixture, line, value);
	if (same(key, "SAMPLE")) {
		words_add(&fixture->requires, "sampling");
		return (text_to_number(value, &fixture->sample_bytes) && fixture->sample_bytes) ||
		       source_error(source, line, "SAMPLE takes a size, such as 64K");
	}
	if (same(key, "EXIT")) {
		if (!text_to_number(value, &status) || status > 255)
			return source_error(source, line, "EXIT takes a status from 0 to 255");
		fixture->exit_status = (int)status;
		return true;
	}
	if (!text_lists("EXPECT TRACK", key))
		return source_error(source, line,
				    "unknown directive %s; see docs/internals/fixtures.md", key);
	if (!track)
		return source_error(source, line, "no thread calls BEGIN(%s); add it", track_name);
	return (same(key, "EXPECT") ? step_parse : track_parse)(fixture, track, line, value);
}

// A directive is "KEY: value" or "KEY(track): value". Other comments are prose.
static bool parse_comment(struct fixture *fixture, int line, const char *comment)
{
	size_t length = strspn(comment, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-");
	const char *rest = comment + length, *track = "main";

	if (*rest == '(' && strchr(rest, ')')) {
		track = text("%.*s", (int)strcspn(rest + 1, ")"), rest + 1);
		rest = strchr(rest, ')') + 1;
	}
	if (length < 2 || *rest++ != ':')
		return true;
	return parse_directive(fixture, line, text("%.*s", (int)length, comment), track,
			       rest + strspn(rest, " "));
}

static bool name_fixture(struct fixture *fixture, const char *path)
{
	static const char *const extensions[] = {".c", ".cpp", ".rs"};
	const char *file = path_name(path), *dot = strrchr(file, '.');

	for (size_t i = 0; dot && i < ARRAY_SIZE(extensions); i++) {
		if (same(dot, extensions[i])) {
			fixture->language = (enum language)i;
			fixture->suite = path_name(path_folder(path));
			fixture->name = text("%s/%.*s", fixture->suite, (int)(dot - file), file);
			return true;
		}
	}
	log_error("%s is not a fixture; name a .c, .cpp or .rs file", path);
	return false;
}

struct fixture *fixture_parse(const char *path, const char *contents)
{
	struct fixture *fixture = NEW(struct fixture);
	const struct source *source = &fixture->source;
	size_t expectations = 0;

	if (!name_fixture(fixture, path))
		return NULL;
	source_split(&fixture->source, path, contents);
	for (size_t i = 0; i < source->lines.count; i++)
		scan_code(fixture, (int)i + 1, source->lines.items[i].code);
	for (size_t i = 0; i < source->lines.count; i++)
		if (!parse_comment(fixture, (int)i + 1, source->lines.items[i].comment))
			return NULL;
	vec_for_each (track, &fixture->tracks) {
		if (!track_check(fixture, *track))
			return NULL;
		expectations += (*track)->steps.count;
	}
	if (!expectations && !fixture->checkpoints.count &&
	    !directive_lists(&fixture->requires, "holders")) {
		source_error(source, 1, "the fixture expects nothing; add an EXPECT line");
		return NULL;
	}
	return fixture;
}

struct fixture *fixture_load(const char *path)
{
	const char *contents = file_read(path);

	if (contents)
		return fixture_parse(path_absolute(path), contents);
	log_error("cannot read %s: %s", path, strerror(errno));
	return NULL;
}
