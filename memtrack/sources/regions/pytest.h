// `record --pytest`: hands pytest the plugin in integrations/pytest, which is built into memtrack
// so that it needs no installing in the tests' environment.
#pragma once

#include "record/lifecycle.h"

// Writes the plugin into the folder, and tells the command of it. Logs the cause on failure.
bool pytest_plugin_offer(struct recording *recording, const char *folder);
