#include "views/json.h"

#include <inttypes.h>

#include "views/text.h"

const char *const rss_part_keys[TRACE_RSS_PARTS] = {
	[TRACE_PART_LIVE] = "live",         [TRACE_PART_PINNED] = "pinned",
	[TRACE_PART_FREE] = "free",         [TRACE_PART_ANONYMOUS] = "anonymous",
	[TRACE_PART_STACKS] = "stacks",     [TRACE_PART_FILES] = "files",
	[TRACE_PART_MEMTRACK] = "memtrack",
};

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

void json_difference(struct json *json, const char *key, uint64_t base, uint64_t head)
{
	fprintf(json_value(json, key), "%s%" PRIu64, head < base ? "-" : "",
		MAX(base, head) - MIN(base, head));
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

void json_costs(struct json *json, const struct costs *costs)
{
	for_each_metric (metric)
		json_number(json, metrics[metric].key, costs->of[metric]);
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
