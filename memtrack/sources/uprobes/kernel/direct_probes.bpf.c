// The same programs for recent kernels, where they can do without most helper calls. An object of
// its own, since old verifiers refuse its atomic instructions even in dead code.
#define DIRECT
#include "sources/uprobes/kernel/programs.h"
