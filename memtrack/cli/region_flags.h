// The flags that `record` and `cpu` share for regions.
#pragma once

#include "sources/regions/server.h"

// Rows for a table of flags, which fill a struct region_options.
#define REGION_FLAGS(options)                                                                      \
	{"regions", .is_set = &(options).enabled}, {"codspeed", .is_set = &(options).codspeed},    \
	{                                                                                          \
		"codspeed-dir", .text = &(options).codspeed_folder                                 \
	}

#define REGION_FLAGS_HELP                                                                          \
	"  --regions            record only the regions that the command marks\n"                  \
	"  --codspeed           also take regions from CodSpeed's integrations\n"                  \
	"  --codspeed-dir DIR   the same, with their FIFOs in DIR instead of /tmp\n"
