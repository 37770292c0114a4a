// One event a line. Frames and function names are rendered once, and numbers without printf,
// because a trace has millions of events.
#include <inttypes.h>

#include "trace/sampling.h"
#include "views/export.h"
#include "views/json.h"
#include "views/rss_parts.h"
#include "views/text.h"

typedef VEC(char *) text_cache;

struct jsonl {
	FILE *out;
	const struct trace_names *names;
	bool has_weights;
	text_cache locations, functions;
};

static const char *const type_names[] = {
	[TRACE_ALLOC] = "alloc",
	[TRACE_FREE] = "free",
	[TRACE_REALLOC] = "realloc",
	[TRACE_MMAP] = "mmap",
	[TRACE_MUNMAP] = "munmap",
	[TRACE_SAMPLE] = "sample",
	[TRACE_RSS] = "rss",
	[TRACE_RMAP] = "rmap",
	[TRACE_FORK] = "fork",
	[TRACE_EXEC] = "exec",
	[TRACE_EXIT] = "exit",
	[TRACE_USAGE] = "usage",
	[TRACE_REGION] = "region",
	[TRACE_UNSEEN] = "unseen",
	[TRACE_LOST] = "lost",
	[TRACE_FAILED] = "failed",
	[TRACE_THREAD_NAME] = "thread_name",
	[TRACE_TITLE] = "title",
	[TRACE_PARTLY_SEEN] = "partly_seen",
	[TRACE_FOOTPRINT] = "footprint",
	[TRACE_UNREACHABLE] = "unreachable",
	[TRACE_SCAN] = "scan",
	[TRACE_RESIDENT] = "resident",
	[TRACE_RSS_PART] = "rss_part",
	[TRACE_READING] = "reading",
	[TRACE_SOURCE] = "source",
	[TRACE_HISTORY] = "history",
	[TRACE_SUMMARY] = "summary",
	[TRACE_PRESSURE] = "pressure",
	[TRACE_HOLDER] = "holder",
	[TRACE_HELD] = "held",
	[TRACE_SHARED] = "shared",
	[TRACE_HOLDER_SCAN] = "holder_scan",
	[TRACE_UNCERTAINTY] = "uncertainty",
};

static const char *const member_names[] = {
	[TRACE_RSS_ANON] = "anon",
	[TRACE_RSS_FILE] = "file",
	[TRACE_RSS_SHARED] = "shared",
};

static char **cache_slot(text_cache *cache, uint32_t id)
{
	while (cache->count <= id)
		vec_push(cache, NULL);
	return &cache->items[id];
}

static void cache_free(text_cache *cache)
{
	vec_for_each (text, cache)
		free(*text);
	vec_free(cache);
}

static inline void put_digits(FILE *out, const char *before, uint64_t value, unsigned base)
{
	char digits[20], *end = digits + sizeof(digits), *first = end;

	do
		*--first = "0123456789abcdef"[value % base];
	while (value /= base);
	fputs_unlocked(before, out);
	fwrite_unlocked(first, 1, (size_t)(end - first), out);
}

#define PUT_NUMBER(out, key, value) put_digits(out, ",\"" key "\":", value, 10)
#define PUT_ADDRESS(out, key, value)                                                               \
	(put_digits(out, ",\"" key "\":\"0x", value, 16), putc_unlocked('"', out))

static char *render_location(const struct trace_location *location)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	for (uint32_t i = 0; i < location->frame_count; i++) {
		if (i)
			fputc(',', out);
		json_put_frame(out, &location->frames[i], location);
	}
	return text_buffer_close(&buffer);
}

static void put_stack(struct jsonl *jsonl, uint32_t stack)
{
	fputs_unlocked(",\"stack\":[", jsonl->out);
	trace_for_each_caller (node, jsonl->names, stack) {
		char **frames = cache_slot(&jsonl->locations, node.location);

		if (!*frames)
			*frames = render_location(trace_location(jsonl->names, node.location));
		fputs_unlocked(*frames, jsonl->out);
		if (node.depth > 1)
			putc_unlocked(',', jsonl->out);
	}
	fputs_unlocked(trace_stack(jsonl->names, stack).truncated ? "],\"truncated\":true" : "]",
		       jsonl->out);
}

static void put_call(struct jsonl *jsonl, const struct trace_event *event)
{
	char **function = cache_slot(&jsonl->functions, event->fn);
	FILE *out = jsonl->out;

	if (!*function)
		*function = text_escaped(event->fn ? trace_string(jsonl->names, event->fn) : "",
					 TEXT_JSON);
	fputs_unlocked(",\"fn\":\"", out);
	fputs_unlocked(*function, out);
	putc_unlocked('"', out);
	if (event->type != TRACE_FAILED)
		PUT_ADDRESS(out, "addr", event->addr);
	if (event->type == TRACE_FREE)
		return;
	if (event->type == TRACE_REALLOC)
		PUT_ADDRESS(out, "old_addr", event->old_addr);
	PUT_NUMBER(out, "size", event->size);
	if (jsonl->has_weights && event->type <= TRACE_REALLOC)
		fprintf(out, ",\"weight\":%.9g", sample_weight(event->size, event->sample_bytes));
	if (event->type != TRACE_MUNMAP)
		put_stack(jsonl, event->stack);
}

static void put_scan_result(struct jsonl *jsonl, const struct trace_event *event)
{
	FILE *out = jsonl->out;

	if (event->type == TRACE_UNREACHABLE) {
		PUT_ADDRESS(out, "addr", event->unreachable.addr);
		fprintf(out, ",\"indirect\":%s", event->unreachable.indirect ? "true" : "false");
		fprintf(out, ",\"in_cycle\":%s", event->unreachable.in_cycle ? "true" : "false");
	} else if (event->type == TRACE_SCAN) {
		fprintf(out, ",\"scanned\":%s,\"reason\":", *event->text ? "false" : "true");
		text_put_json(out, *event->text ? event->text : NULL);
	} else if (event->type == TRACE_RESIDENT) {
		PUT_NUMBER(out, "resident", event->resident.live);
		PUT_NUMBER(out, "pinned", event->resident.pinned);
		PUT_NUMBER(out, "mapped", event->resident.mapped);
		put_stack(jsonl, event->stack);
	} else if (event->type == TRACE_RSS_PART) {
		fprintf(out, ",\"part\":\"%s\"", rss_parts[event->part.kind].key);
		PUT_NUMBER(out, "size", event->part.bytes);
	} else {
		PUT_NUMBER(out, "rss", event->size);
	}
}

static void put_history(struct jsonl *jsonl, const struct trace_event *event)
{
	FILE *out = jsonl->out;

	PUT_NUMBER(out, "live_bytes", event->history->live_bytes);
	PUT_NUMBER(out, "live_blocks", event->history->live_blocks);
	PUT_NUMBER(out, "allocated_bytes", event->history->allocated_bytes);
	PUT_NUMBER(out, "allocations", event->history->allocated_blocks);
	PUT_NUMBER(out, "leaked_bytes", event->history->leaked_bytes);
	put_stack(jsonl, event->stack);
}

static void put_pressure(FILE *out, const struct trace_pressure *pressure)
{
	static const char *const states[] = {"eased", "high", "killed", "probably-killed"};

	fprintf(out, ",\"state\":\"%s\",\"limit_of\":\"%s\"", states[pressure->state],
		pressure->is_of_machine ? "machine" : "cgroup");
	PUT_NUMBER(out, "limit", pressure->limit);
	PUT_NUMBER(out, "anon", pressure->own);
	PUT_NUMBER(out, "other_processes", pressure->others);
	PUT_NUMBER(out, "page_cache", pressure->page_cache);
	PUT_NUMBER(out, "shared", pressure->shared);
	PUT_NUMBER(out, "kernel", pressure->kernel);
}

static void put_holders(struct jsonl *jsonl, const struct trace_event *event)
{
	FILE *out = jsonl->out;
	const char *text = trace_string(jsonl->names, event->fn);

	if (event->type == TRACE_HOLDER) {
		PUT_NUMBER(out, "parent", event->holder.step);
		fputs(",\"name\":", out);
		text_put_json(out, text);
	} else if (event->type == TRACE_HOLDER_SCAN) {
		fprintf(out, ",\"scanned\":%s,\"reason\":", text ? "false" : "true");
		text_put_json(out, text);
		PUT_NUMBER(out, "size", event->holder_scan.bytes);
		PUT_NUMBER(out, "pause_ns", event->holder_scan.pause_ns);
	} else {
		PUT_NUMBER(out, "step", event->holder.step);
		fprintf(out, ",\"%s\":%u", event->type == TRACE_HELD ? "retainers" : "with",
			event->holder.other);
		PUT_NUMBER(out, "size", event->holder.bytes);
		PUT_NUMBER(out, "blocks", event->holder.blocks);
	}
	if (event->type <= TRACE_HELD)
		put_stack(jsonl, event->stack);
}

static void put_details(struct jsonl *jsonl, const struct trace_event *event)
{
	FILE *out = jsonl->out;

	switch (event->type) {
	case TRACE_ALLOC:
	case TRACE_FREE:
	case TRACE_REALLOC:
	case TRACE_MMAP:
	case TRACE_MUNMAP:
	case TRACE_FAILED:
		put_call(jsonl, event);
		break;
	case TRACE_SAMPLE:
		put_stack(jsonl, event->stack);
		break;
	case TRACE_RSS:
	case TRACE_FOOTPRINT:
		PUT_NUMBER(out, "anon", event->rss.anon);
		PUT_NUMBER(out, "file", event->rss.file);
		PUT_NUMBER(out, "shared", event->rss.shared);
		break;
	case TRACE_RMAP:
		fprintf(out, ",\"member\":\"%s\",\"pages\":%" PRId64,
			member_names[event->rmap.member], event->rmap.pages);
		if (event->rmap.addr)
			fprintf(out, ",\"addr\":\"0x%" PRIx64 "\"", event->rmap.addr);
		break;
	case TRACE_FORK:
		PUT_NUMBER(out, "parent_pid", event->fork.parent_pid);
		fprintf(out, ",\"shares_memory\":%s", event->fork.shares_memory ? "true" : "false");
		break;
	case TRACE_EXEC:
	case TRACE_TITLE:
		fputs(",\"argv\":", out);
		json_put_argv(out, event->argv.bytes, event->argv.size);
		break;
	case TRACE_EXIT:
		fprintf(out, event->status < 0 ? ",\"status\":null" : ",\"status\":%d",
			event->status);
		if (event->signal)
			PUT_NUMBER(out, "signal", (uint64_t)event->signal);
		break;
	case TRACE_USAGE:
		PUT_NUMBER(out, "peak_rss_bytes", event->usage.peak_rss_bytes);
		if (event->usage.peak_kind)
			fprintf(out, ",\"peak_rss_is\":\"%s\"",
				event->usage.peak_kind == TRACE_PEAK_AT_LEAST ? "at-least"
									      : "of-tree");
		PUT_NUMBER(out, "user_ns", event->usage.user_ns);
		PUT_NUMBER(out, "system_ns", event->usage.system_ns);
		break;
	case TRACE_REGION:
		fputs(",\"name\":", out);
		text_put_json(out, event->region.name);
		fprintf(out, ",\"edge\":\"%s\"", event->region.start ? "start" : "stop");
		break;
	case TRACE_THREAD_NAME:
	case TRACE_SOURCE:
		fputs(",\"name\":", out);
		text_put_json(out, event->text);
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
		fputs(",\"reason\":", out);
		text_put_json(out, event->text);
		break;
	case TRACE_LOST:
		PUT_NUMBER(out, "count", event->lost);
		break;
	case TRACE_HISTORY:
		put_history(jsonl, event);
		break;
	case TRACE_SUMMARY:
		fprintf(out, ",\"mark\":\"%s\"",
			(const char *[]){"begins", "peak", "ends", "clock"}[event->size]);
		break;
	case TRACE_UNCERTAINTY:
		PUT_NUMBER(out, "thinnest_interval", event->uncertainty.thinnest_interval);
		PUT_NUMBER(out, "hidden_bytes", event->uncertainty.hidden_bytes);
		PUT_NUMBER(out, "bias_bytes", event->uncertainty.bias_bytes);
		break;
	case TRACE_PRESSURE:
		put_pressure(out, event->pressure);
		break;
	case TRACE_HOLDER ... TRACE_HOLDER_SCAN:
		put_holders(jsonl, event);
		break;
	default:
		put_scan_result(jsonl, event);
	}
}

static void put_event(struct jsonl *jsonl, const struct trace_event *event)
{
	FILE *out = jsonl->out;

	fputs_unlocked("{\"type\":\"", out);
	fputs_unlocked(type_names[event->type], out);
	if (event->type == TRACE_UNREACHABLE && event->unreachable.is_inherited)
		fputs("_inherited", out);
	putc_unlocked('"', out);
	PUT_NUMBER(out, "pid", event->pid);
	PUT_NUMBER(out, "tid", event->tid);
	PUT_NUMBER(out, "time_ns", event->time_ns);
	put_details(jsonl, event);
	fputs_unlocked("}\n", out);
}

void export_jsonl(const struct view *view, struct replay *replay)
{
	FILE *out = view->out;
	struct jsonl jsonl = {.out = out,
			      .names = replay->profile.names,
			      .has_weights = profile_has_estimates(&replay->profile)};
	const struct trace_outcome *outcome = replay->profile.outcome;
	struct trace_event event;

	replay_skip_to_window(replay);
	while (!ferror_unlocked(out) && replay_next(replay, &event))
		put_event(&jsonl, &event);
	if (outcome->incomplete[0]) {
		fputs("{\"type\":\"incomplete\",\"pid\":0,\"tid\":0", out);
		PUT_NUMBER(out, "time_ns", outcome->end_ns);
		fputs(",\"reason\":", out);
		text_put_json(out, outcome->incomplete);
		fputs("}\n", out);
	}
	cache_free(&jsonl.locations);
	cache_free(&jsonl.functions);
}
