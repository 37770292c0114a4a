// A reading of resident pages: what each holds, and which stacks that is due to.
#pragma once

#include "inspect/survey.h"
#include "record/recording.h"

// Reports the reading, unless the process has ended meanwhile.
void residency_read(struct recording *recording, pid_t pid, const struct survey *survey);
