// One reading for --resident: sorts a process's resident pages by what they hold, and charges them
// to the stacks that allocated it.
#pragma once

#include "record/heapscan/survey.h"
#include "record/recording.h"

// Reports the reading, unless the process has ended meanwhile.
void residency_read(struct recording *recording, pid_t pid, struct survey *survey);
