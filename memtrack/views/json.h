// Writes JSON as it goes. Libraries build the whole document first, and refuse both invalid UTF-8
// and numbers above 2^63, which traces can hold.
#pragma once

#include "profile/call_tree.h"

struct json {
	FILE *out;
	unsigned depth;
	bool needs_comma;
};

// In each of these, `key` is NULL for an element of an array. `bracket` is {, [, } or ].
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);
// Starts a value that the caller writes to the returned stream.
FILE *json_value(struct json *json, const char *key);
void json_number(struct json *json, const char *key, uint64_t value);
void json_signed(struct json *json, const char *key, wide value);
void json_real(struct json *json, const char *key, double value);
void json_bool(struct json *json, const char *key, bool value);
void json_string(struct json *json, const char *key, const char *text);
// The keys "stack" and "truncated", as in JSON Lines.
void json_stack(struct json *json, const struct call_tree *tree, uint32_t node);
// A metric's key and value. One that the profile lacks is left out, unless every report has its
// key. That is then 0, or null for a heap metric that sampling cannot give.
void json_cost(struct json *json, const struct profile *profile, enum metric metric, wide value);
// The same for each metric.
void json_costs(struct json *json, const struct profile *profile, const struct costs *costs);
// The same for each metric that regions have.
void json_region_costs(struct json *json, const struct profile *profile, const struct costs *costs);
// In a sampled trace, the key "standard_errors", with a key for each metric that is estimated.
// `of_stack` is NULL for the errors of the totals.
void json_errors(struct json *json, const struct profile *profile,
		 const struct variances *variances, const struct costs *of_stack);

void json_put_frame(FILE *out, const struct trace_frame *frame,
		    const struct trace_location *location);
void json_put_argv(FILE *out, const char *argv, size_t size);
