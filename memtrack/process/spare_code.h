// A file's code seldom ends exactly at the end of a page. The rest of that page can run, and
// nothing uses it, so memtrack can put a few instructions there without asking the process for
// memory.
#pragma once

#include "process/proc.h"

struct spare_code {
	uint64_t start, end;
};

typedef VEC(struct spare_code) spare_code_list;

// That of the file which holds the address `near` comes first.
spare_code_list spare_code_find(pid_t tid, uint64_t near);
