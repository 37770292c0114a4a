// JSON Lines, and the pieces of it that other JSON output shares.
#pragma once

#include "trace/reader.h"

void jsonl_write(FILE *out, struct trace_reader *reader);
void jsonl_put_frame(FILE *out, const struct trace_frame *frame, const char *module,
		     uint64_t offset);
void jsonl_put_argv(FILE *out, const char *argv, size_t size);
