// The formats of `memtrack export`. To add one, write its file, declare its function here, and add
// a row to the table in export.c.
#pragma once

#include "profile/replay.h"
#include "views/view.h"

// Takes from the replay either its events or its profile.
typedef void exporter(const struct view *view, struct replay *replay);

exporter export_jsonl;
exporter export_folded;
exporter export_svg;
exporter export_html;
exporter export_pprof;
exporter export_heaptrack;
exporter export_codspeed;

struct export_format {
	const char *name;
	const char *extension; // that implies the format in an output's name
	exporter *write;
	bool is_binary, needs_heap, is_for_people, splits_threads, lists_events;
};

// Ends with a row whose name is NULL.
extern const struct export_format export_formats[];
