#include "views/ab.h"

#include <inttypes.h>

#include "views/amount.h"
#include "views/document.h"
#include "views/json.h"

static const char *const side_names[SIDES] = {"base", "head"};

static const struct {
	const char *key, *title;
} labels[MEASURE_KINDS] = {
	[MEASURE_WALL] = {"wall_ns", "Wall time"},
	[MEASURE_USER] = {"user_ns", "User time"},
	[MEASURE_SYSTEM] = {"system_ns", "System time"},
	[MEASURE_RSS] = {"peak_rss_bytes", "Peak RSS"},
};

bool ab_failed(const struct ab_result *result)
{
	for (size_t i = 0; i < result->rules.count; i++)
		if (ab_trips(result, &result->rules.items[i]))
			return true;
	return false;
}

static const char *verdict(const struct ab_result *result, const struct comparison *comparison)
{
	if (result->round_count < FEWEST_TELLING_ROUNDS)
		return "too few rounds to tell";
	return comparison->stands_out ? "stands out" : "within noise";
}

static void put_row(struct document *document, const struct ab_result *result, enum measure measure)
{
	const struct comparison *comparison = &result->comparisons[measure];
	uint64_t base = comparison->medians[SIDE_BASE], head = comparison->medians[SIDE_HEAD];
	enum unit unit = measures[measure].unit;

	TABLE_CELLS(document, labels[measure].title, amount(base, unit).text,
		    amount(head, unit).text, amount_change(base, head, unit).text,
		    amount_relative_change(base, head).text,
		    document_format(document, "%zu of %zu", comparison->wins[SIDE_HEAD],
				    result->round_count),
		    document_format(document, "%.3f", comparison->p_value),
		    verdict(result, comparison));
}

void ab_write(const struct view *view, const struct ab_result *result)
{
	AUTO_DOCUMENT struct document document = {.view = view};

	document_heading(&document, "Medians of %s", amount_of(result->round_count, "round").text);
	table_begin(&document, "ll");
	TABLE_CELLS(&document, "", "");
	for (enum side side = 0; side < SIDES; side++)
		TABLE_CELLS(&document, side_names[side],
			    document_code(&document, result->commands[side]));
	table_end(&document);

	table_begin(&document, "lrrrrrrl");
	TABLE_CELLS(&document, "", "base", "head", "change", "%", "head won", "p", "");
	for (enum measure measure = 0; measure < MEASURE_KINDS; measure++)
		put_row(&document, result, measure);
	table_end(&document);

	for (size_t i = 0; i < result->rules.count; i++) {
		const struct threshold *rule = &result->rules.items[i];
		const struct comparison *comparison = &result->comparisons[rule->subject];
		uint64_t base = comparison->medians[SIDE_BASE],
			 head = comparison->medians[SIDE_HEAD];

		document_verdict(
			&document, ab_trips(result, rule), rule->text,
			document_format(
				&document, "the change is %s (%s; %s)",
				amount_change(base, head, measures[rule->subject].unit).text,
				amount_relative_change(base, head).text,
				verdict(result, comparison)));
	}
}

static void put_json_measure(struct json *json, const struct ab_result *result,
			     enum measure measure)
{
	const struct comparison *comparison = &result->comparisons[measure];

	json_open(json, labels[measure].key, '{');
	for (enum side side = 0; side < SIDES; side++) {
		json_open(json, side_names[side], '{');
		json_number(json, "median", comparison->medians[side]);
		json_number(json, "rounds_won", comparison->wins[side]);
		json_open(json, "values", '[');
		for (size_t i = 0; i < result->round_count; i++)
			json_number(json, NULL, result->rounds[i].values[side][measure]);
		json_close(json, ']');
		json_close(json, '}');
	}
	json_signed(json, "change",
		    (wide)comparison->medians[SIDE_HEAD] - comparison->medians[SIDE_BASE]);
	json_real(json, "p_value", comparison->p_value);
	json_bool(json, "stands_out", comparison->stands_out);
	json_close(json, '}');
}

void ab_write_json(const struct view *view, const struct ab_result *result)
{
	struct json json = {.out = view->out};

	json_open(&json, NULL, '{');
	for (enum side side = 0; side < SIDES; side++)
		json_string(&json, side_names[side], result->commands[side]);
	json_number(&json, "rounds", result->round_count);
	for (enum measure measure = 0; measure < MEASURE_KINDS; measure++)
		put_json_measure(&json, result, measure);
	json_open(&json, "rules", '[');
	for (size_t i = 0; i < result->rules.count; i++) {
		json_open(&json, NULL, '{');
		json_string(&json, "rule", result->rules.items[i].text);
		json_bool(&json, "failed", ab_trips(result, &result->rules.items[i]));
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_bool(&json, "failed", ab_failed(result));
	json_close(&json, '}');
}

void ab_write_tsv(const struct view *view, const struct ab_result *result)
{
	fputs("round\tside", view->out);
	for (enum measure measure = 0; measure < MEASURE_KINDS; measure++)
		fprintf(view->out, "\t%s", labels[measure].key);
	for (size_t run = 0; run < result->round_count * SIDES; run++) {
		size_t round = run / SIDES;
		enum side side = (round_first_side(round) + run) % SIDES;

		fprintf(view->out, "\n%zu\t%s", round + 1, side_names[side]);
		for (enum measure measure = 0; measure < MEASURE_KINDS; measure++)
			fprintf(view->out, "\t%" PRIu64,
				result->rounds[round].values[side][measure]);
	}
	fputc('\n', view->out);
}
