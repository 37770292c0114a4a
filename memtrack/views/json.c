#include "views/json.h"

#include <inttypes.h>
#include <math.h>

#include "views/text.h"

FILE *json_value(struct json *json, const char *key)
{
	if (json->depth)
		fprintf(json->out, "%s\n%*s", json->needs_comma ? "," : "", json->depth * 2, "");
	if (key)
		fprintf(json->out, "\"%s\": ", key);
	json->needs_comma = true;
	return json->out;
}

void json_open(struct json *json, const char *key, char bracket)
{
	fputc(bracket, json_value(json, key));
	json->depth++;
	json->needs_comma = false;
}

void json_close(struct json *json, char bracket)
{
	json->depth--;
	if (json->needs_comma)
		fprintf(json->out, "\n%*s", json->depth * 2, "");
	fprintf(json->out, "%c%s", bracket, json->depth ? "" : "\n");
	json->needs_comma = true;
}

void json_number(struct json *json, const char *key, uint64_t value)
{
	fprintf(json_value(json, key), "%" PRIu64, value);
}

void json_signed(struct json *json, const char *key, wide value)
{
	fprintf(json_value(json, key), "%s%" PRIu64, value < 0 ? "-" : "",
		(uint64_t)(value < 0 ? -value : value));
}

void json_real(struct json *json, const char *key, double value)
{
	fprintf(json_value(json, key), "%.6g", value);
}

void json_bool(struct json *json, const char *key, bool value)
{
	fputs(value ? "true" : "false", json_value(json, key));
}

void json_string(struct json *json, const char *key, const char *text)
{
	text_put_json(json_value(json, key), text);
}

void json_stack(struct json *json, const struct call_tree *tree, uint32_t node)
{
	json_open(json, "stack", '[');
	call_tree_for_each_caller (caller, tree, node) {
		if (!caller->frame)
			continue;

		struct trace_frame frame = *caller->frame;

		if (caller->several_places)
			frame.line = 0;
		json_put_frame(json_value(json, NULL), &frame, caller->location);
	}
	json_close(json, ']');
	json_bool(json, "truncated", call_tree_is_truncated(tree, node));
}

void json_cost(struct json *json, const struct profile *profile, enum metric metric, wide value)
{
	if (profile_withholds(profile, metric))
		json_string(json, metrics[metric].key, NULL);
	else if (metric <= LAST_BASIC_METRIC || profile_has(profile, metric))
		json_signed(json, metrics[metric].key, value);
}

void json_costs(struct json *json, const struct profile *profile, const struct costs *costs)
{
	for_each_metric (metric)
		json_cost(json, profile, metric, cost_of(costs, metric));
}

void json_region_costs(struct json *json, const struct profile *profile, const struct costs *costs)
{
	for_each_metric (metric)
		if (region_has_metric(metric))
			json_cost(json, profile, metric, cost_of(costs, metric));
}

void json_errors(struct json *json, const struct profile *profile,
		 const struct variances *variances, const struct costs *of_stack)
{
	if (!profile_has_estimates(profile))
		return;
	json_open(json, "standard_errors", '{');
	for_each_metric (metric) {
		double variance = profile_stated_variance(profile, metric, variances->of[metric],
							  !of_stack || !of_stack->of[metric]);

		if (profile_has(profile, metric) && !(metrics[metric].trace_flags & TRACE_HAS_MMAP))
			json_number(json, metrics[metric].key,
				    (uint64_t)fmin(round(sqrt(variance)), 0x1p63));
	}
	json_close(json, '}');
}

void json_put_frame(FILE *out, const struct trace_frame *frame,
		    const struct trace_location *location)
{
	fputs("{\"function\":", out);
	text_put_json(out, frame->function);
	fputs(",\"file\":", out);
	text_put_json(out, frame->file);
	fprintf(out, ",\"line\":%u,\"module\":", frame->line);
	text_put_json(out, trace_module_name(location));
	if (location->kind != TRACE_FRAME_NATIVE)
		fprintf(out, ",\"kind\":\"%s\"",
			location->kind == TRACE_FRAME_JIT ? "jit" : "interpreted");
	fprintf(out, ",\"offset\":\"0x%" PRIx64 "\",\"inlined\":%s}", location->offset,
		frame->inlined ? "true" : "false");
}

void json_put_argv(FILE *out, const char *argv, size_t size)
{
	fputc('[', out);
	for (size_t at = 0; at < size; at += strlen(argv + at) + 1) {
		if (at)
			fputc(',', out);
		text_put_json(out, argv + at);
	}
	fputc(']', out);
}
