// pprof's profile.proto, gzipped. The schema is small and only written, so it is encoded here
// rather than through generated code.
#include <zlib.h>

#include "profile/holder_stacks.h"
#include "trace/string_table.h"
#include "views/export.h"
#include "views/scrape.h"
#include "views/text.h"

// Field numbers, by message.
enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE,
	PROFILE_MAPPING,
	PROFILE_LOCATION,
	PROFILE_FUNCTION,
	PROFILE_STRING,
	PROFILE_TIME = 9,
	PROFILE_DURATION,
	PROFILE_PERIOD_TYPE,
	PROFILE_PERIOD,
	PROFILE_COMMENT,
	PROFILE_DEFAULT_SAMPLE_TYPE,
};
enum {
	VALUE_TYPE = 1,
	VALUE_UNIT
};
enum {
	SAMPLE_LOCATIONS = 1,
	SAMPLE_VALUES
};
enum {
	MAPPING_ID = 1,
	MAPPING_FILE = 5,
	MAPPING_BUILD_ID,
	MAPPING_HAS_FUNCTIONS,
	MAPPING_HAS_INLINED = 10
};
enum {
	LOCATION_ID = 1,
	LOCATION_MAPPING,
	LOCATION_ADDRESS,
	LOCATION_LINE
};
enum {
	LINE_FUNCTION = 1,
	LINE_NUMBER
};
enum {
	FUNCTION_ID = 1,
	FUNCTION_NAME,
	FUNCTION_FILE = 4
};

enum {
	WIRE_VARINT = 0,
	WIRE_BYTES = 2
};

struct pprof {
	const struct profile *profile;
	const struct scrape *scrape; // NULL for an export
	byte_buffer out;
	struct string_table strings; // ids count from 1, after pprof's empty string
	struct map functions, mappings;
	uint64_t location_base; // not 0 while the paths of holders are written, as further stacks
};

static void put_number(byte_buffer *message, unsigned field, uint64_t value)
{
	buffer_put_varint(message, field << 3 | WIRE_VARINT);
	buffer_put_varint(message, value);
}

static void put_bytes(byte_buffer *message, unsigned field, const void *bytes, size_t size)
{
	buffer_put_varint(message, field << 3 | WIRE_BYTES);
	buffer_put_counted(message, bytes, size);
}

// Frees the inner message.
static void put_message(byte_buffer *message, unsigned field, byte_buffer *inner)
{
	put_bytes(message, field, inner->items, inner->count);
	vec_free(inner);
}

static uint32_t string_id(struct pprof *pprof, const char *text)
{
	AUTO_FREE char *clean = text && *text ? text_escaped(text, TEXT_PLAIN) : NULL;

	return string_table_id(&pprof->strings, clean);
}

static void put_value_type(struct pprof *pprof, unsigned field, const char *type, const char *unit)
{
	byte_buffer message = {0};

	put_number(&message, VALUE_TYPE, string_id(pprof, type));
	put_number(&message, VALUE_UNIT, string_id(pprof, unit));
	put_message(&pprof->out, field, &message);
}

static uint64_t mapping_id(struct pprof *pprof, const struct trace_location *location)
{
	uint32_t file = string_id(pprof, location->module);
	uint32_t build_id = string_id(pprof, location->build_id);
	struct map_slot *slot = map_slot(&pprof->mappings, (file + 1ULL) << 32 | build_id);
	byte_buffer message = {0};

	if (slot->value)
		return slot->value;
	put_number(&message, MAPPING_ID, slot->value = pprof->mappings.count);
	put_number(&message, MAPPING_FILE, file);
	put_number(&message, MAPPING_BUILD_ID, build_id);
	// Having functions, files, lines and inlined frames stops pprof from seeking the binary.
	for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINED; field++)
		put_number(&message, field, true);
	put_message(&pprof->out, PROFILE_MAPPING, &message);
	return slot->value;
}

static uint64_t function_id(struct pprof *pprof, const struct trace_frame *frame)
{
	uint32_t name = string_id(pprof, frame->function), file = string_id(pprof, frame->file);
	struct map_slot *slot = map_slot(&pprof->functions, (name + 1ULL) << 32 | file);
	byte_buffer message = {0};

	if (slot->value)
		return slot->value;
	put_number(&message, FUNCTION_ID, slot->value = pprof->functions.count);
	put_number(&message, FUNCTION_NAME, name);
	put_number(&message, FUNCTION_FILE, file);
	put_message(&pprof->out, PROFILE_FUNCTION, &message);
	return slot->value;
}

static void put_location(struct pprof *pprof, uint64_t id, const struct trace_location *location)
{
	byte_buffer message = {0}, line = {0};

	put_number(&message, LOCATION_ID, id);
	if (location->module)
		put_number(&message, LOCATION_MAPPING, mapping_id(pprof, location));
	put_number(&message, LOCATION_ADDRESS, location->offset);
	for (uint32_t i = 0; i < location->frame_count; i++) {
		if (!location->frames[i].function)
			continue;
		put_number(&line, LINE_FUNCTION, function_id(pprof, &location->frames[i]));
		put_number(&line, LINE_NUMBER, location->frames[i].line);
		put_message(&message, LOCATION_LINE, &line);
	}
	put_message(&pprof->out, PROFILE_LOCATION, &message);
}

// The two roots of the stack tree follow the trace's own locations.
static uint64_t marker_id(const struct trace_names *names, uint32_t root)
{
	return names->locations.count + root;
}

// A location in the command's own file, or else in any module that is not a library.
static const struct trace_location *find_program(const struct profile *profile)
{
	const struct process *command = profile_command(profile);
	const struct trace_location *found = NULL;

	for (uint32_t id = 1; id < profile->names->locations.count; id++) {
		const struct trace_location *location = trace_location(profile->names, id);
		const char *name = trace_module_name(location);

		if (command->argv_size && !strcmp(name, basename(command->argv)))
			return location;
		if (!found && *name != '[' && !strstr(name, ".so"))
			found = location;
	}
	return found;
}

static void put_locations(struct pprof *pprof)
{
	static const struct trace_frame markers[] = {
		[TRACE_STACK_ROOT] = {.function = "[no stack]"},
		[TRACE_STACK_CUT] = {.function = "[truncated]"},
	};
	const struct trace_names *names = pprof->profile->names;
	const struct trace_location *program = find_program(pprof->profile);

	if (program) // pprof takes the first mapping for the program
		mapping_id(pprof, program);
	for (uint32_t id = 1; id < names->locations.count; id++)
		put_location(pprof, id, trace_location(names, id));
	for (uint32_t root = 0; root < ARRAY_SIZE(markers); root++)
		put_location(pprof, marker_id(names, root),
			     &(struct trace_location){.frames = &markers[root], .frame_count = 1});
}

static uint64_t sample_period_ns(const struct profile *profile)
{
	return NS_PER_SECOND / MAX(profile->info->sample_hz, 1);
}

static void put_sample(struct pprof *pprof, const struct stack_costs *stack)
{
	const struct profile *profile = pprof->profile;
	const struct trace_names *names = profile->names;
	bool has_live = !pprof->scrape || pprof->scrape->process_count;
	byte_buffer message = {0}, list = {0};

	trace_for_each_caller (node, names, stack->stack)
		buffer_put_varint(&list, pprof->location_base + node.location);
	if (trace_stack(names, stack->stack).truncated)
		buffer_put_varint(&list, marker_id(names, TRACE_STACK_CUT));
	else if (!list.count)
		buffer_put_varint(&list, marker_id(names, TRACE_STACK_ROOT));
	put_message(&message, SAMPLE_LOCATIONS, &list);

	for_each_metric (metric)
		if (profile_has(profile, metric) && !pprof->scrape)
			buffer_put_varint(&list, metric == METRIC_HELD && !pprof->location_base
							 ? 0
							 : stack->costs.of[metric]);
	if (profile_has(profile, METRIC_SAMPLES))
		buffer_put_varint(&list,
				  stack->costs.of[METRIC_SAMPLES] * sample_period_ns(profile));
	if (profile_has(profile, METRIC_LIVE)) {
		buffer_put_varint(&list, stack->costs.of[METRIC_COUNT]);
		buffer_put_varint(&list, stack->costs.of[METRIC_ALLOCATED]);
		buffer_put_varint(&list, has_live ? stack->live_blocks : 0);
		buffer_put_varint(&list, has_live ? stack->costs.of[METRIC_LIVE] : 0);
	}
	put_message(&message, SAMPLE_VALUES, &list);
	put_message(&pprof->out, PROFILE_SAMPLE, &message);
}

static void put_holders(struct pprof *pprof)
{
	AUTO_HOLDER_PATHS struct holder_paths *paths = holder_paths_new(pprof->profile, false);
	const struct profile *profile = TAKE(pprof->profile, &paths->profile);

	pprof->location_base = marker_id(profile->names, TRACE_STACK_CUT);
	for (uint32_t id = 1; id < paths->names.locations.count; id++)
		put_location(pprof, pprof->location_base + id, trace_location(&paths->names, id));
	vec_for_each (stack, &paths->profile.stacks)
		if (stack->costs.of[METRIC_HELD])
			put_sample(pprof, stack);
	pprof->profile = profile;
}

static void put_header(struct pprof *pprof, const char *shown)
{
	const struct profile *profile = pprof->profile;

	for_each_metric (metric)
		if (profile_has(profile, metric) && !pprof->scrape)
			put_value_type(pprof, PROFILE_SAMPLE_TYPE, metrics[metric].name,
				       metrics[metric].unit == UNIT_BYTES ? "bytes" : "count");
	if (profile_has(profile, METRIC_SAMPLES)) {
		put_value_type(pprof, PROFILE_SAMPLE_TYPE, "cpu", "nanoseconds");
		put_value_type(pprof, PROFILE_PERIOD_TYPE, "cpu", "nanoseconds");
		put_number(&pprof->out, PROFILE_PERIOD, sample_period_ns(profile));
	} else {
		put_value_type(pprof, PROFILE_PERIOD_TYPE, "space", "bytes");
		put_number(&pprof->out, PROFILE_PERIOD, profile->info->sample_bytes ?: 1);
	}
	if (profile_has(profile, METRIC_LIVE)) { // the names that Go and tcmalloc use
		put_value_type(pprof, PROFILE_SAMPLE_TYPE, "alloc_objects", "count");
		put_value_type(pprof, PROFILE_SAMPLE_TYPE, "alloc_space", "bytes");
		put_value_type(pprof, PROFILE_SAMPLE_TYPE, "inuse_objects", "count");
		put_value_type(pprof, PROFILE_SAMPLE_TYPE, "inuse_space", "bytes");
	}
	if (profile_has_estimates(profile))
		put_number(
			&pprof->out, PROFILE_COMMENT,
			string_id(pprof, "The trace is sampled, so these values are estimates."));
	put_number(&pprof->out, PROFILE_DEFAULT_SAMPLE_TYPE, string_id(pprof, shown));
	// Servers take a profile that has a duration for the change during that time.
	if (pprof->scrape) {
		put_number(&pprof->out, PROFILE_TIME, unix_ns());
	} else {
		if (profile->info->start_unix_ns)
			put_number(&pprof->out, PROFILE_TIME,
				   profile->info->start_unix_ns + profile->window.from_ns);
		put_number(&pprof->out, PROFILE_DURATION, profile_wall_ns(profile));
	}
	if (!profile_is_complete(profile)) {
		AUTO_FREE char *comment =
			xasprintf("The trace is incomplete: %s.", profile->outcome->incomplete);

		put_number(&pprof->out, PROFILE_COMMENT, string_id(pprof, comment));
	}
}

static void write_gzip(FILE *out, const byte_buffer *bytes)
{
	enum {
		GZIP_WINDOW_BITS = 16 + MAX_WBITS,
		STEP = 1 << 16
	};
	z_stream stream = {.next_in = bytes->items};
	uint8_t packed[STEP];

	if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, 8,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		exit_out_of_memory();
	for (int status = Z_OK; status == Z_OK;) {
		size_t left = bytes->count - stream.total_in;

		stream.avail_in = MIN(left, STEP);
		stream.next_out = packed;
		stream.avail_out = STEP;
		status = deflate(&stream, left <= STEP ? Z_FINISH : Z_NO_FLUSH);
		fwrite(packed, 1, STEP - stream.avail_out, out);
	}
	deflateEnd(&stream);
}

static void write_profile(FILE *out, struct pprof pprof, const char *shown)
{
	put_header(&pprof, shown);
	put_locations(&pprof);
	vec_for_each (stack, &pprof.profile->stacks)
		put_sample(&pprof, stack);
	put_holders(&pprof);
	put_bytes(&pprof.out, PROFILE_STRING, "", 0);
	vec_for_each (text, &pprof.strings.strings)
		put_bytes(&pprof.out, PROFILE_STRING, *text, strlen(*text));
	write_gzip(out, &pprof.out);
	vec_free(&pprof.out);
	string_table_free(&pprof.strings);
	map_free(&pprof.functions);
	map_free(&pprof.mappings);
}

void export_pprof(const struct view *view, struct replay *replay)
{
	write_profile(view->out, (struct pprof){replay_finish(replay)}, metrics[view->metric].name);
}

void scrape_write_pprof(FILE *out, const struct scrape *scrape, const char *shown)
{
	struct profile unfolded = *scrape->profile;

	unfolded.names = unfolded.recorded_names;
	write_profile(out, (struct pprof){&unfolded, scrape}, shown);
}
