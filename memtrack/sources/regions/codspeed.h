// CodSpeed's pair of FIFOs, through which benchmarks built with its integrations mark regions.
#pragma once

#include "sources/regions/marks.h"

struct codspeed_fifos;

// Makes the FIFOs in `folder`, or takes over a pair that an ended run of this user has left.
// Reports a failure and returns NULL.
struct codspeed_fifos *codspeed_fifos_open(struct marks *marks, const char *folder, bool for_cpu);
// Answers what has already been sent, then removes the FIFOs. Accepts NULL.
void codspeed_fifos_close(struct codspeed_fifos *fifos);
