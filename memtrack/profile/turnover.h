// A full cache seems to grow while its entries are replaced, if the old ones are from before an
// attach or a fork, or from another stack. This tells such turnover from real growth.
#pragma once

#include "profile/rising.h"

// The anonymous RSS that a process gained since memtrack attached, or -1 if that is not known.
double turnover_rss_gain(const struct process *process);
// Sets the kind of each stack that rises in a life. `rss_gain` is used only in a sampled attach.
void turnover_mark(const struct profile *profile, const struct life *life, double rss_gain,
		   struct rising *rising);
