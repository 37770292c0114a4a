// Parses the EXPECT and TRACK comments of a fixture into the steps that the tracker must report.
#include "harness/fixture.h"
#include "harness/functions.h"

static const struct verb {
	const char *name;
	enum event_type type;
	bool makes, sized;
} verbs[] = {
	{"alloc", EVENT_ALLOC, true, true},     {"free", EVENT_FREE, false, false},
	{"realloc", EVENT_REALLOC, true, true}, {"mmap", EVENT_MMAP, true, true},
	{"munmap", EVENT_MUNMAP, false, true},
};

struct parser {
	struct fixture *fixture;
	const char *const *word;
	struct step step;
};

static bool accept(struct parser *parser, const char *word)
{
	if (!*parser->word || !same(*parser->word, word))
		return false;
	parser->word++;
	return true;
}

static const char *take(struct parser *parser)
{
	return *parser->word ? *parser->word++ : "";
}

static bool refuse(const struct parser *parser, const char *message)
{
	return source_error(&parser->fixture->source, parser->step.line, "%s", message);
}

// "A", or "A" and "B" around the separator.
static bool parse_pair(const char *word, const char *separator, uint64_t *first, uint64_t *second)
{
	const char *split = strstr(word, separator);

	return text_to_number(split ? text("%.*s", (int)(split - word), word) : word, first) &&
	       text_to_number(split ? split + strlen(separator) : word, second);
}

static bool parse_count(const char *word, uint64_t count[SCALE_COUNT])
{
	return parse_pair(word, "|", &count[SCALE_FULL], &count[SCALE_SMALL]) &&
	       count[SCALE_FULL] && count[SCALE_SMALL];
}

static bool take_block(struct parser *parser, unsigned *block)
{
	struct words *names = &parser->fixture->block_names;
	const char *name = take(parser);

	if (*name < 'a' || *name > 'z')
		return refuse(parser, "a block's name is missing; write one in lower case");
	for (*block = 1; *block <= names->count; ++*block)
		if (same(names->items[*block - 1], name))
			return true;
	words_add(names, name);
	return *block <= MAX_BLOCK_NAMES || refuse(parser, "too many block names; reuse some");
}

static bool take_removed(struct parser *parser)
{
	parser->step.removes_any = accept(parser, "any");
	return take_block(parser, &parser->step.removed);
}

static bool take_size(struct parser *parser)
{
	struct step *step = &parser->step;

	step->any_size = accept(parser, "*");
	if (step->any_size ||
	    (parse_pair(take(parser), "..", &step->first_size, &step->last_size) &&
	     step->first_size <= step->last_size))
		return true;
	return refuse(parser, "write a size such as 100, 4K, 16..79 or *");
}

static bool take_stack(struct parser *parser)
{
	struct step *step = &parser->step;

	if (!stack_pattern_parse(&step->stack, &parser->fixture->source, step->line, parser->word))
		return false;
	vec_for_each (frame, &step->stack.frames)
		if (frame->kind == PATTERN_OWN)
			words_add(&parser->fixture->own_functions, frame->function);
	return true;
}

static const char *described_code(const struct source *source, const struct step *step)
{
	int line = source_described_line(source, step->line);

	return line ? source->lines.items[line - 1].code : "";
}

static bool asks_for_alignment(const struct source *source, const struct step *step)
{
	const char *said = text("%s %s", described_code(source, step), step->summary);

	return strcasestr(said, "align") || strstr(said, "valloc");
}

// What the code shows without being told: which function it calls, and whether it keeps the result.
static void read_code(const struct source *source, struct step *step)
{
	const char *code = described_code(source, step);
	const struct frame_pattern *innermost = step->stack.frames.items;

	if (step->made && code_keeps_block(code, step->type))
		step->kept_line = source_described_line(source, step->line);
	// The expectation of a free may stand far from the call, unless it is on the same line.
	if (!step->functions && (innermost ? innermost->kind == PATTERN_OWN
					   : code == source->lines.items[step->line - 1].code))
		step->functions = code_calls(code, step->type);
}

static bool parse_event(struct parser *parser, const struct verb *verb)
{
	struct step *step = &parser->step;

	step->type = verb->type;
	if (!(verb->makes ? take_block(parser, &step->made) : take_removed(parser)))
		return false;
	if (verb->sized && !take_size(parser))
		return false;
	if (verb->type == EVENT_REALLOC) {
		if (!accept(parser, "from"))
			return refuse(parser, "write 'realloc NEW SIZE from OLD'");
		if (!take_removed(parser))
			return false;
	}
	if (accept(parser, "by"))
		step->functions = take(parser);
	step->aligned = asks_for_alignment(&parser->fixture->source, step);
	step->distinct_stacks = accept(parser, "distinct");
	step->one_stack = accept(parser, "identical");
	if (verb->makes)
		return accept(parser, "at") ? take_stack(parser)
					    : refuse(parser, "write 'at' and the stack");
	return !*parser->word || refuse(parser, text("remove '%s'", *parser->word));
}

static bool parse_statement(struct parser *parser)
{
	struct step *step = &parser->step;

	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (accept(parser, verbs[i].name))
			return parse_event(parser, &verbs[i]);
	if (accept(parser, "runtime"))
		step->kind = STEP_RUNTIME;
	else if (accept(parser, "}"))
		step->kind = STEP_LOOP_END;
	else if (parse_count(take(parser), step->repeats) && accept(parser, "times") &&
		 accept(parser, "{"))
		step->kind = STEP_LOOP;
	return (step->kind != STEP_EVENT && !*parser->word) ||
	       refuse(parser, "unknown expectation; see docs/internals/fixtures.md");
}

bool step_parse(struct fixture *fixture, struct track *track, int line, const char *statement)
{
	const char *stack = strstr(statement, " at ");
	struct parser parser = {fixture, words_split(statement)->items, {.line = line}};

	if (!parser.word)
		return refuse(&parser, "EXPECT is empty; say what happens here");
	parser.step.summary = stack ? text("%.*s", (int)(stack - statement), statement) : statement;
	bool parsed = parse_statement(&parser);
	if (parsed && parser.step.kind == STEP_EVENT)
		read_code(&fixture->source, &parser.step);
	vec_push(&track->steps, parser.step);
	return parsed;
}

// "NAME", "NAME direct" or "NAME indirect"
bool loss_parse(struct fixture *fixture, int line, const char *value)
{
	struct parser parser = {fixture, words_split(value)->items, {.line = line}};
	size_t known = fixture->block_names.count;
	unsigned block = 0;

	if (!parser.word)
		return refuse(&parser, "LOST is empty; name a block");
	if (!take_block(&parser, &block))
		return false;
	if (block > known)
		return refuse(&parser, "no earlier line allocates this block; check its name");
	fixture->losses[block] = accept(&parser, "direct")     ? LOSS_DIRECT
				 : accept(&parser, "indirect") ? LOSS_INDIRECT
							       : LOSS_EITHER;
	words_add(&fixture->requires, "leak-check");
	return !*parser.word || refuse(&parser, "write 'LOST: NAME', then direct or indirect");
}

static bool parse_attribute(struct track *track, const char *word)
{
	const char *value;
	uint64_t status;

	if ((value = text_after(word, "runs=")))
		return parse_count(value, track->runs);
	if ((value = text_after(word, "parent="))) {
		track->parent = value;
		return true;
	}
	if ((value = text_after(word, "exit=")) && text_to_number(value, &status))
		track->exit_status = (int)status;
	else if ((value = text_after(word, "exec=")))
		track->program = value;
	else if (same(word, "open"))
		track->open = true;
	else if (same(word, "executes"))
		track->open = track->executes = true;
	else if (same(word, "shares-memory"))
		track->shares_memory = true;
	else
		return false;
	return true;
}

bool track_parse(struct fixture *fixture, struct track *track, int line, const char *attributes)
{
	const struct words *words = words_split(attributes);

	vec_for_each (word, words)
		if (!parse_attribute(track, *word))
			return source_error(&fixture->source, line,
					    "cannot use '%s'; see docs/internals/fixtures.md",
					    *word);
	return true;
}

static bool track_makes(const struct track *track, unsigned block)
{
	vec_for_each (step, &track->steps)
		if (step->made == block)
			return true;
	return false;
}

static bool resolve_removed(const struct fixture *fixture, const struct track *track,
			    struct step *step)
{
	step->removes_any |= !track_makes(track, step->removed);
	vec_for_each (other, &fixture->tracks)
		if (track_makes(*other, step->removed))
			return true;
	return source_error(&fixture->source, step->line, "nothing allocates '%s'; check its name",
			    fixture->block_names.items[step->removed - 1]);
}

bool track_check(const struct fixture *fixture, struct track *track)
{
	int depth = 0, line = 0;

	vec_for_each (step, &track->steps) {
		line = step->line;
		depth += (step->kind == STEP_LOOP) - (step->kind == STEP_LOOP_END);
		if (depth < 0 || depth > MAX_LOOP_DEPTH)
			break;
		if (step->removed && !resolve_removed(fixture, track, step))
			return false;
	}
	return !depth ||
	       source_error(&fixture->source, line,
			    "pair each 'times {' with a '}', at most %d deep", MAX_LOOP_DEPTH);
}

const struct step *walk_next(struct walk *walk, const struct track *track, enum scale scale)
{
	while (walk->next < track->steps.count) {
		const struct step *step = &track->steps.items[walk->next++];

		if (step->kind == STEP_LOOP) {
			walk->loops[walk->depth].start = walk->next;
			walk->loops[walk->depth++].left = step->repeats[scale];
		} else if (step->kind != STEP_LOOP_END) {
			return step;
		} else if (--walk->loops[walk->depth - 1].left) {
			walk->next = walk->loops[walk->depth - 1].start;
		} else {
			walk->depth--;
		}
	}
	return NULL;
}

uint64_t step_size(const struct step *step, uint64_t earlier_matches)
{
	return step->first_size + earlier_matches % (step->last_size - step->first_size + 1);
}

const char *step_describe(const struct step *step, const struct fixture *fixture)
{
	return text("%s%s%s [%s:%d]", step->summary, step->stack.frames.count ? " at " : "",
		    stack_pattern_describe(&step->stack, true), path_name(fixture->source.path),
		    step->line);
}
