// Installs perf from the system's own packages.
#pragma once

#include "util/base.h"

// The command that root would run, or NULL on a system that is not known.
const char *perf_install_command(void);

// Unless a working perf is there, asks on the terminal and installs one, through sudo if need be.
// With nobody to ask and without `assume_yes`, it prints the command. True if perf then works.
bool perf_offer_install(bool assume_yes);
