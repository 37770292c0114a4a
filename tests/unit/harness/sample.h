// A fixture and a right answer to it, for tests to spoil in one place each.
#pragma once

#include "harness/judge.h"
#include "unit.h"

#define OWN(function, line)                                                                        \
	"{'function':'" function "','file':'/src/sample.c','line':" #line ",'module':'sample'}"
#define ENTRY "{'function':null,'module':'libc.so.6'},{'function':'_start','module':'sample'}"

// Judges events written with ' for ". Returns what is wrong, or NULL.
const char *verdict(const char *source, const char *journal, const char *offers,
		    const char *events);
// Replaces text that must be there.
const char *spoil(const char *events, const char *from, const char *to);
void assert_says(const char *fault, const char *expected);
void assert_passes(const char *fault);
