// Reads the files of a folder as one recording: the summary that begins one file, and then the
// events of that file and of those after it. The later files' summaries are passed over.
//
// A summary has exact totals. So a full folder is quickly read from one of its last files, and the
// earlier ones are needed only for the detail of their own time.
#pragma once

#include "trace/folder.h"

struct trace_chain;

// It keeps the last three up to date. On failure returns NULL, having logged the cause.
struct trace_chain *trace_chain_open(const char *path, struct trace_interest *interest,
				     struct trace_info *info, struct trace_names *names,
				     struct trace_outcome *outcome);
// As trace_reader_read().
size_t trace_chain_read(struct trace_chain *chain, struct trace_event *events, size_t limit);
unsigned trace_chain_percent(const struct trace_chain *chain);
void trace_chain_free(struct trace_chain *chain);
