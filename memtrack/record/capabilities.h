// The capabilities that `memtrack setup` puts on the program file.
#pragma once

#include <stdbool.h>

// Whether this process got privileges from its file, and still has them.
bool capabilities_came_from_file(void);
// Call this first of all. It gives the file's capabilities up for good unless they are `needed` and
// the user is in the file's group. False if that fails.
bool capabilities_restrict(bool needed);
// Gives up every capability. 0 or a negative errno.
int capabilities_drop(void);
// The loader hides LD_* and a few other variables from a privileged program. This brings them back,
// once the privileges have been given up.
void capabilities_restore_environment(void);
