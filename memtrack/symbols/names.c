#include "symbols/names.h"

#include <libiberty/demangle.h>
#include <stdlib.h>
#include <string.h>

char *name_for_people(const char *symbol)
{
	static const char *const suffixes[] = {
		"@",      ".cold",  ".part.",     ".constprop.",
		".isra.", ".llvm.", ".lto_priv.", ".localalias",
	};
	char *plain = xstrdup(symbol);

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		char *suffix = strstr(plain, suffixes[i]);

		// Rust's first scheme writes "::" as "..".
		if (suffix && suffix != plain && suffix[-1] != '.')
			*suffix = '\0';
	}
	if (strncmp(plain, "_Z", 2) != 0 && strncmp(plain, "_R", 2) != 0)
		return plain;

	// Rust first: its older scheme is valid C++ too.
	char *demangled = rust_demangle(plain, 0) ?: cplus_demangle_v3(plain, DMGL_ANSI);

	if (demangled)
		free(plain);
	return demangled ?: plain;
}
