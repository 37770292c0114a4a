// Turns the characters of a Python string into UTF-8.
#pragma once

#include "util/base.h"

// Each character has `width` bytes. NULL if there is none, or the width is not 1, 2 or 4. The
// caller frees it.
char *python_text(const void *characters, size_t size, size_t width);
