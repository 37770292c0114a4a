// Finds a perf that really runs. Ubuntu's /usr/bin/perf is a wrapper that fails unless the tools
// of the very kernel release are installed, although those of any release would do.
#pragma once

#include "util/base.h"

// Tries MEMTRACK_PERF alone if it is set; else PATH, then the versioned ones under `root`, which
// is "" but in tests. NULL if none works. The caller frees the path.
char *perf_find(const char *root);
// Reports that perf_find() found nothing, with the fix.
void perf_report_missing(void);
