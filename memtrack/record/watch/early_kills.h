// Kills for memory in a watched cgroup whose victims were never attached to, as when a service dies
// as it starts. Only the cgroup's count tells of those.
#pragma once

#include "record/recording.h"

struct early_kills;

struct early_kills *early_kills_open(struct recording *recording, const char *cgroup);
// Call this several times a second. The cgroup may come and go.
void early_kills_look(struct early_kills *kills);
// It may be NULL.
void early_kills_close(struct early_kills *kills);
