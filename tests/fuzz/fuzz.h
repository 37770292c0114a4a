#pragma once

#include <string.h>

#include "util/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Unlike assert, never compiled out.
#define REQUIRE(condition) ((condition) ? (void)0 : abort())
