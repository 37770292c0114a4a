#include "profile/threshold.h"

#include <ctype.h>
#include <string.h>

#include "util/log.h"
#include "util/quantity.h"

#define BLANKS " \t\r\n"

enum {
	MAX_DIGITS = 18,
	MAX_DECIMALS = 9
};

static const char *const examples[] = {
	[UNIT_BYTES] = "4096, 1.5MiB or 1MB",
	[UNIT_COUNT] = "100 or 10k",
	[UNIT_NANOSECONDS] = "20ms, 1.5s or 5%",
	[UNIT_SHARE] = "3pp (percentage points)",
};

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, BLANKS);
}

static bool is_word(const char *text, size_t size, const char *word)
{
	return strlen(word) == size && !strncasecmp(text, word, size);
}

// Returns what follows the number, or NULL.
static const char *parse_number(struct threshold *threshold, const char *text)
{
	int digits = 0, decimals = 0;
	bool after_point = false;

	threshold->scale = 1;
	for (text += *text == '+';; text++) {
		if (*text == '.' && !after_point) {
			after_point = true;
			continue;
		}
		if (!isdigit((unsigned char)*text))
			return digits ? text : NULL;
		decimals += after_point;
		if (++digits > MAX_DIGITS || decimals > MAX_DECIMALS)
			return NULL;
		threshold->digits = threshold->digits * 10 + (uint64_t)(*text - '0');
		threshold->scale *= after_point ? 10 : 1;
	}
}

static uint64_t multiplier_of(enum unit unit, const char *name, size_t size)
{
	if (unit == UNIT_NANOSECONDS)
		return duration_unit_ns(name, size);
	if (unit == UNIT_SHARE)
		return is_word(name, size, "pp");
	if (!size)
		return 1;
	if (unit == UNIT_BYTES)
		return size_unit_bytes(name, size);
	return is_word(name, size, "k") ? 1000 : is_word(name, size, "m") ? 1000000 : 0;
}

static bool parse_amount(struct threshold *threshold, const char *text, enum unit unit)
{
	text = parse_number(threshold, skip_blanks(text));
	if (!text)
		return false;
	text = skip_blanks(text);

	size_t size = strcspn(text, BLANKS);

	if (*skip_blanks(text + size))
		return false;
	threshold->relative = unit != UNIT_SHARE && is_word(text, size, "%");
	threshold->multiplier = multiplier_of(unit, text, size);
	if (!size && !threshold->digits) // zero needs no unit
		threshold->multiplier = 1;
	return threshold->relative || threshold->multiplier;
}

static void log_subjects(const char *text, const struct subject *subjects, size_t count)
{
	AUTO_FREE char *list = xstrdup(subjects[0].name);

	for (size_t i = 1; i < count; i++) {
		AUTO_FREE char *shorter = list;

		list = xasprintf("%s%s%s", shorter, i + 1 < count ? ", " : " or ",
				 subjects[i].name);
	}
	log_error("the rule '%s' names no metric; start it with %s", text, list);
}

// `next` is the part of the text after any scope.
static bool parse_test(struct threshold *threshold, const char *next,
		       const struct subject *subjects, size_t subject_count)
{
	const char *text = threshold->text;
	size_t size = strcspn(next, BLANKS "<>=!");

	while (threshold->subject < subject_count &&
	       !is_word(next, size, subjects[threshold->subject].name))
		threshold->subject++;
	if (threshold->subject == subject_count) {
		log_subjects(text, subjects, subject_count);
		return false;
	}

	const struct subject *subject = &subjects[threshold->subject];

	next = skip_blanks(next + size);
	if (*next != '>') {
		log_error("the rule '%s' has no > or >= after its metric; write it like '%s>=%s', "
			  "in quotes so that "
			  "the shell leaves it alone",
			  text, subject->name, subject->unit == UNIT_SHARE ? "3pp" : "0");
		return false;
	}
	threshold->or_equal = next[1] == '=';
	if (parse_amount(threshold, next + 1 + threshold->or_equal, subject->unit))
		return true;
	log_error("the rule '%s' has no amount that suits %s; write one like %s", text,
		  subject->name, examples[subject->unit]);
	return false;
}

bool threshold_parse(struct threshold *threshold, const char *text, const struct subject *subjects,
		     size_t subject_count)
{
	*threshold = (struct threshold){.text = text};
	return parse_test(threshold, skip_blanks(text), subjects, subject_count);
}

bool threshold_parse_scoped(struct threshold *threshold, const char *text,
			    const struct subject *subjects, size_t subject_count)
{
	const char *word = skip_blanks(text);
	size_t size = strcspn(word, BLANKS ":");
	const char *colon = skip_blanks(word + size);

	if (*colon != ':')
		return threshold_parse(threshold, text, subjects, subject_count);
	*threshold = (struct threshold){.text = text,
					.scope = is_word(word, size, "stack")    ? SCOPE_STACK
						 : is_word(word, size, "region") ? SCOPE_REGION
										 : SCOPE_TOTAL};
	if (threshold->scope != SCOPE_TOTAL)
		return parse_test(threshold, skip_blanks(colon + 1), subjects, subject_count);
	log_error(
		"the rule '%s' has an unknown word before its colon; write 'stack:' or 'region:', "
		"and choose one region with --region",
		text);
	return false;
}

bool threshold_trips(const struct threshold *threshold, wide base, wide head)
{
	wide growth = (head - base) * threshold->scale;
	wide limit = threshold->digits;

	if (threshold->relative && !base)
		return head > 0 || (!head && threshold->or_equal && !limit);
	if (threshold->relative) {
		growth *= 100;
		limit *= base < 0 ? -base : base;
	} else {
		limit *= threshold->multiplier;
	}
	return threshold->or_equal ? growth >= limit : growth > limit;
}

bool threshold_trips_points(const struct threshold *threshold, double points)
{
	const double rounding = 1e-10;
	double excess = points - (double)threshold->digits / (double)threshold->scale;

	return threshold->or_equal ? excess >= -rounding : excess > rounding;
}
