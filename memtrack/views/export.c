#include "views/export.h"

const struct export_format export_formats[] = {
	{.name = "jsonl", .extension = ".jsonl", .write = export_jsonl},
	{.name = "folded", .extension = ".folded", .write = export_folded},
	{.name = "svg", .extension = ".svg", .write = export_svg, .is_for_people = true},
	{.name = "html",
	 .extension = ".html",
	 .write = export_html,
	 .is_for_people = true,
	 .splits_threads = true},
	{.name = "pprof", .extension = ".pb.gz", .write = export_pprof, .is_binary = true},
	{.name = "heaptrack",
	 .extension = ".heaptrack",
	 .write = export_heaptrack,
	 .needs_heap = true},
	{.name = "codspeed",
	 .extension = ".msgpack",
	 .write = export_codspeed,
	 .is_binary = true,
	 .needs_heap = true},
	{0},
};
