// The largest fixtures yield hundreds of megabytes of events, also under emulation, so lines are
// tokenised in place with jsmn and nothing is allocated for each.
#include "harness/event.h"

#include <inttypes.h>

#define JSMN_STATIC
#define JSMN_STRICT
#define JSMN_PARENT_LINKS
#include <jsmn.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FRAMES_SHOWN 24

const char *const member_names[MEMBER_COUNT] = {"anon", "file", "shared"};

static const char *const type_names[] = {"alloc",  "free", "realloc", "mmap", "munmap",
					 "rss",    "rmap", "fork",    "exec", "exit",
					 "region", "site", "other"};

enum field_kind {
	NUMBER,
	STATUS, // null is not 0
	STRING,
	FLAG
};

struct field {
	const char *key;
	enum field_kind kind;
	size_t offset;
};

#define EVENT_FIELD(key, kind, member) {key, kind, offsetof(struct event, member)}
static const struct field event_fields[] = {
	EVENT_FIELD("pid", NUMBER, pid),
	EVENT_FIELD("tid", NUMBER, tid),
	EVENT_FIELD("time_ns", NUMBER, time_ns),
	EVENT_FIELD("fn", STRING, fn),
	EVENT_FIELD("addr", NUMBER, addr),
	EVENT_FIELD("size", NUMBER, size),
	EVENT_FIELD("old_addr", NUMBER, old_addr),
	EVENT_FIELD("truncated", FLAG, truncated),
	EVENT_FIELD("parent_pid", NUMBER, parent_pid),
	EVENT_FIELD("shares_memory", FLAG, shares_memory),
	EVENT_FIELD("status", STATUS, status),
	EVENT_FIELD("anon", NUMBER, resident[MEMBER_ANON]),
	EVENT_FIELD("file", NUMBER, resident[MEMBER_FILE]),
	EVENT_FIELD("shared", NUMBER, resident[MEMBER_SHARED]),
	EVENT_FIELD("member", STRING, member),
	EVENT_FIELD("edge", STRING, edge),
	EVENT_FIELD("name", STRING, name),
	EVENT_FIELD("pages", NUMBER, pages),
	EVENT_FIELD("count", NUMBER, totals[CALLS]),
	EVENT_FIELD("allocations", NUMBER, totals[CALLS]),
	EVENT_FIELD("bytes", NUMBER, totals[BYTES]),
	EVENT_FIELD("allocated_bytes", NUMBER, totals[BYTES]),
	EVENT_FIELD("leaked_count", NUMBER, totals[LEAKED_BLOCKS]),
	EVENT_FIELD("leaked_bytes", NUMBER, totals[LEAKED_BYTES]),
	EVENT_FIELD("unreachable_bytes", NUMBER, totals[UNREACHABLE_BYTES]),
	EVENT_FIELD("indirect_bytes", NUMBER, totals[INDIRECT_BYTES]),
	{0},
};

#define FRAME_FIELD(member, kind) {#member, kind, offsetof(struct frame, member)}
static const struct field frame_fields[] = {
	FRAME_FIELD(function, STRING),
	FRAME_FIELD(file, STRING),
	FRAME_FIELD(line, NUMBER),
	FRAME_FIELD(module, STRING),
	FRAME_FIELD(inlined, FLAG),
	FRAME_FIELD(offset, NUMBER),
	{0},
};

struct cursor {
	char *line;
	const jsmntok_t *token, *end;
};

static void skip_value(struct cursor *cursor)
{
	int end = cursor->token->end;

	do
		cursor->token++;
	while (cursor->token < cursor->end && cursor->token->start < end);
}

static char *take_text(struct cursor *cursor)
{
	char *start = cursor->line + cursor->token->start;

	cursor->line[cursor->token->end] = '\0';
	skip_value(cursor);
	return start;
}

// Fixtures use ASCII names only, so any other character may stand as '?'.
static char *unescape(char *string)
{
	char *out = strchr(string, '\\');

	if (!out)
		return string;
	for (const char *in = out; *in; in++) {
		if (*in != '\\') {
			*out++ = *in;
		} else if (*++in == 'u') {
			char digits[] = {in[1], in[2], in[3], in[4], '\0'};
			unsigned long code = strtoul(digits, NULL, 16);

			*out++ = (char)(code >= ' ' && code < 0x7f ? code : '?');
			in += 4;
		} else {
			*out++ = (char)(strchr("\"\\/", *in) ? *in : '?');
		}
	}
	*out = '\0';
	return string;
}

static void take_field(struct cursor *cursor, const char *key, const struct field *field,
		       void *object)
{
	while (field->key && (*field->key != *key || !same(field->key, key)))
		field++;
	if (!field->key) {
		skip_value(cursor);
		return;
	}
	void *target = (char *)object + field->offset;
	bool quoted = cursor->token->type == JSMN_STRING;
	char *value = take_text(cursor);

	if (field->kind == STATUS && same(value, "null"))
		*(uint64_t *)target = UINT64_MAX;
	else if (field->kind == NUMBER || field->kind == STATUS)
		*(uint64_t *)target = strtoull(value, NULL, 0);
	else if (field->kind == FLAG)
		*(bool *)target = *value == 't';
	else if (quoted)
		*(const char **)target = unescape(value);
}

// Returns the next key of an object, or NULL when it has no value.
static const char *take_key(struct cursor *cursor)
{
	if (cursor->end - cursor->token < 2 || cursor->token->size != 1)
		return NULL;
	return take_text(cursor);
}

static bool take_stack(struct cursor *cursor, struct event *event)
{
	static VEC(struct frame) frames;

	if (cursor->token->type != JSMN_ARRAY)
		return false;
	frames.count = 0;
	for (int left = cursor->token++->size; left; left--) {
		struct frame frame = {.function = "", .file = "", .module = ""};

		if (cursor->token == cursor->end || cursor->token->type != JSMN_OBJECT)
			return false;
		for (int keys = cursor->token++->size; keys; keys--) {
			const char *key = take_key(cursor);

			if (!key)
				return false;
			take_field(cursor, key, frame_fields, &frame);
		}
		vec_push(&frames, frame);
	}
	event->frames = frames.items;
	event->frame_count = frames.count;
	return true;
}

static void take_argv(struct cursor *cursor, struct event *event)
{
	struct cursor next = {cursor->line, cursor->token + 1, cursor->end};
	int count = cursor->token->type == JSMN_ARRAY ? cursor->token->size : 0;
	char *end = forever(xcalloc(cursor->token->end - cursor->token->start + 1, 1));

	event->command = end;
	for (int i = 0; i < count && next.token < next.end && next.token->type == JSMN_STRING;
	     i++) {
		const char *word = unescape(take_text(&next));

		event->program = i ? event->program : word;
		end = stpcpy(stpcpy(end, word), "\t");
	}
	skip_value(cursor);
}

static enum event_type type_named(const char *name)
{
	enum event_type type = EVENT_ALLOC;

	while (type < EVENT_OTHER && !same(type_names[type], name))
		type++;
	return type;
}

bool event_parse(char *line, size_t length, struct event *event)
{
	static VEC(jsmntok_t) tokens;
	jsmn_parser parser;
	bool typed = false;

	vec_reserve(&tokens, length + 1);
	jsmn_init(&parser);
	int count = jsmn_parse(&parser, line, length, tokens.items, tokens.capacity);
	if (count < 1 || tokens.items[0].type != JSMN_OBJECT)
		return false;

	struct cursor cursor = {line, tokens.items + 1, tokens.items + count};
	*event = (struct event){.fn = "", .member = "", .edge = "", .name = "", .program = ""};
	for (int keys = tokens.items[0].size; keys; keys--) {
		const char *key = take_key(&cursor);

		if (!key)
			return false;
		if (same(key, "type")) {
			event->type = type_named(take_text(&cursor));
			typed = true;
		} else if (same(key, "stack")) {
			if (!take_stack(&cursor, event))
				return false;
		} else if (same(key, "argv")) {
			take_argv(&cursor, event);
		} else {
			take_field(&cursor, key, event_fields, event);
		}
	}
	return typed && cursor.token == cursor.end;
}

struct words *event_lines_of_report(const char *report)
{
	size_t length = strlen(report);
	AUTO_FREE jsmntok_t *tokens = xcalloc(length + 1, sizeof(*tokens));
	struct words *lines = NULL;
	jsmn_parser parser;
	int sites = 0;

	jsmn_init(&parser);
	int count = jsmn_parse(&parser, report, length, tokens, length + 1);
	for (int i = 1; i < count; i++) {
		const jsmntok_t *token = &tokens[i];

		if (token->parent == 0 && text_after(report + token->start, "sites\"")) {
			lines = NEW(struct words);
			sites = i + 1;
		} else if (lines && token->parent == sites) {
			words_add(lines,
				  text("{\"type\":\"site\",%.*s", token->end - token->start - 1,
				       report + token->start + 1));
		}
	}
	return lines;
}

static const char *frame_describe(const struct frame *frame)
{
	const char *name = text("%s%s", frame->inlined ? "inline:" : "", frame->function);

	if (frame->line)
		return text("%s (%s:%" PRIu64 ")", name, path_name(frame->file), frame->line);
	return text("%s!%s", path_name(frame->module), *frame->function ? name : "?");
}

const char *event_describe(const struct event *event)
{
	const char *line = type_names[event->type];

	if (event->addr)
		line = text("%s %#" PRIx64, line, event->addr);
	if (event->type != EVENT_FREE && (event_is_call(event) || event->type == EVENT_SITE))
		line = text("%s %" PRIu64, line,
			    event->size ?: event->totals[BYTES] ?: event->totals[LEAKED_BYTES] ?: event->totals[UNREACHABLE_BYTES]);
	if (event->old_addr)
		line = text("%s from %#" PRIx64, line, event->old_addr);
	if (*event->fn)
		line = text("%s by %s", line, event->fn);
	for (size_t i = 0; i < event->frame_count; i++) {
		if (i < FRAMES_SHOWN || i + 4 >= event->frame_count)
			line = text("%s %s %s", line, i ? "<" : "at",
				    frame_describe(&event->frames[i]));
		else if (i == FRAMES_SHOWN)
			line = text("%s < (%zu more)", line, event->frame_count - 4 - i);
	}
	if (event->truncated)
		line = text("%s < cut", line);
	if (event->pid)
		line = text("%s [pid %" PRIu64 ", tid %" PRIu64 "]", line, event->pid, event->tid);
	return line;
}

bool event_is_from_marker(const struct event *event)
{
	return event->frame_count && strstr(event->frames[0].function, "fixture_marker");
}

uint64_t event_stack_hash(const struct event *event)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < event->frame_count; i++) {
		const struct frame *frame = &event->frames[i];

		hash = XXH64(frame->function, strlen(frame->function),
			     hash + frame->line + (frame->offset << 20));
	}
	return hash | 1;
}
