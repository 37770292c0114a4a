// What the harness knows of allocators' functions: the values of an event's `fn`, and the calls on
// a line of a fixture.
#pragma once

#include "harness/event.h"
#include "harness/source.h"

// Whether a call's `fn` names a function that can cause its kind of event.
bool function_fits(const struct event *event, const struct source *source);
// Whether it is one of C's standard functions, whose blocks are aligned and never nest.
bool function_is_standard(const char *fn);

// The standard function that a line of code calls for this kind of event. NULL if it is none, or
// if that is not plain from the line.
const char *code_calls(const char *code, enum event_type type);
// Whether the line passes the block or mapping that it makes straight to keep().
bool code_keeps_block(const char *code, enum event_type type);
