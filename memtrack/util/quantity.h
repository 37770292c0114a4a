// Durations and sizes as people type them. Units may be in any case, and may follow a space.
// Neither parser logs; each returns false for text that is not wholly one such amount.
#pragma once

#include "util/base.h"

// "90" (seconds), "90s", "1.5m", "250ms", "1h30m", "2 minutes" or "1:30".
bool duration_parse(const char *text, uint64_t *ns);
// "4096", "512K", "1.5MiB" or "10 MB". K, M, G and KiB, MiB, GiB are powers of 1024; kB, MB and GB
// are powers of 1000.
bool size_parse(const char *text, uint64_t *bytes);

// What the first `length` characters of `name` stand for as a unit, or 0 if they are not one.
uint64_t duration_unit_ns(const char *name, size_t length);
uint64_t size_unit_bytes(const char *name, size_t length);
