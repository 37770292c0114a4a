// Decides what a report says first, and which evidence goes with that.
#pragma once

#include "views/evidence.h"

// The caller frees it with outline_free.
struct outline findings_gather(struct evidence *evidence);
