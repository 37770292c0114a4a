// Compares the holders in `memtrack report --json` with what a fixture freed when it emptied each.
#include <inttypes.h>

#include "harness/judge.h"

#define JSMN_STATIC
#define JSMN_STRICT
#define JSMN_PARENT_LINKS
#include <jsmn.h>

struct holder {
	const char *path; // its names, each followed by a semicolon but the last
	uint64_t retained;
};

typedef VEC(struct holder) holder_list;

static bool is_key(const char *report, const jsmntok_t *token, int object, const char *key)
{
	return token->parent == object && text_after(report + token->start, text("%s\"", key));
}

static void read_holders(holder_list *holders, const char *report)
{
	const size_t length = strlen(report);
	AUTO_FREE jsmntok_t *tokens = xcalloc(length + 1, sizeof(*tokens));
	int list = -1, object = -1, path = -1;
	jsmn_parser parser;

	jsmn_init(&parser);
	for (int i = 1, count = jsmn_parse(&parser, report, length, tokens, length + 1); i < count;
	     i++) {
		const jsmntok_t *token = &tokens[i];
		struct holder *last = holders->count ? &holders->items[holders->count - 1] : NULL;

		if (is_key(report, token, 0, "holders")) {
			list = i + 1;
		} else if (token->parent == list) {
			vec_push(holders, {""});
			object = i;
		} else if (is_key(report, token, object, "path")) {
			path = i + 1;
		} else if (last && token->parent == path) {
			last->path = text("%s%s%.*s", last->path, *last->path ? ";" : "",
					  token->end - token->start, report + token->start);
		} else if (last && is_key(report, token, object, "retained_bytes")) {
			last->retained = strtoull(report + token[1].start, NULL, 10);
		}
	}
}

static const char *judge_owner(const struct journal_owner *owner, const holder_list *holders)
{
	const char *root = text("%.*s;", (int)strcspn(owner->path, ";"), owner->path);
	const char *expected = text("%s retains %" PRIu64, owner->path, owner->bytes);

	vec_for_each (holder, holders)
		if (text_after(holder->path, root))
			return holder->retained == owner->bytes &&
					       text_matches(owner->path, holder->path)
				       ? NULL
				       : mismatch("wrong holder", expected,
						  text("%s retains %" PRIu64, holder->path,
						       holder->retained));
	return mismatch("missing holder", expected, "no such root");
}

const char *judge_holders(const struct trial *trial, const char *report)
{
	const char *fault =
		trial->journal->owners.count ? NULL : "the program named no owner; use HOLDS";
	holder_list holders = {0};

	read_holders(&holders, report);
	vec_for_each (owner, &trial->journal->owners)
		fault = fault ?: judge_owner(owner, &holders);
	vec_free(&holders);
	return fault;
}
