// On x86-64: finds one instruction near a function's start that can become a jump by itself.
//
// No other instruction changes then, so the patch is safe wherever a thread is stopped, running or
// due to return. The instructions before it have already run, and the trampoline undoes them. If it
// is too short for a jump, it becomes a short jump to a *relay*: a jump in nearby padding.
#pragma once

#include "sources/preload/patch/sites.h"

// False if there is no such instruction. The relay avoids the bytes that `plan`'s sites use.
bool prologue_place(struct patch_site *site, const struct code_image *image,
		    const struct patch_plan *plan);
