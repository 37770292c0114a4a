// The files in a folder of `memtrack watch`. Each is an ordinary trace, and is named by its number.
#pragma once

#include "trace/reader.h"

#define TRACE_FOLDER_DRAFT "watch-next.tmp" // a file has this name until its summary is written

struct trace_file_name {
	char text[40];
};

typedef VEC(uint64_t) trace_file_numbers;

bool trace_is_folder(const char *path);
struct trace_file_name trace_file_name(uint64_t number);
// 0 if no file of a recording has such a name.
uint64_t trace_file_number(const char *name);
// In rising order. The caller frees them.
trace_file_numbers trace_folder_list(int folder);
// NULL, in silence, if the file has gone or is not one of a recording.
struct trace_reader *trace_folder_open_file(int folder, uint64_t number);
