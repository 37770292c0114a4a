// An excerpt of the kernel's BTF. libbpf searches all of the kernel's types once for each type that
// it relocates, which would be a third of memtrack's start-up.
#pragma once

#include <bpf/btf.h>

#include "util/base.h"

// A file of raw BTF with those structs and enums of `kernel` whose names `wanted` uses, and what
// they contain; pointers lead nowhere. -1 if `kernel` has a form that is not known here.
int kernel_types_excerpt(const void *kernel, size_t size, const struct btf *wanted);
// The same, of the running kernel.
int kernel_types_open(const struct btf *wanted);
