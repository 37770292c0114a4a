#pragma once

// A function's name with each long list of template arguments replaced by an ellipsis, or NULL if
// it has none. The caller frees it.
char *short_name(const char *function);
