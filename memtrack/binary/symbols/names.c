// A mangled name refers back to its own parts, so a few hundred bytes can stand for gigabytes. The
// demanglers' output is therefore taken piece by piece, and they are abandoned if it does not end.
#include "binary/symbols/names.h"

#include <libiberty/demangle.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
	MAX_NAME = 4096,
	MAX_DEMANGLER_OUTPUT = 1 << 20,
	// The C++ demangler works on the stack, in proportion to the length of its input. Longer
	// names than this get a stack of their own.
	SHORT_SYMBOL = 1024,
	MAX_SYMBOL = 1 << 16,
	STACK_FOR_EACH_BYTE = 512,
	STACK_TO_SPARE = 1 << 20,
};

struct text {
	char bytes[MAX_NAME + sizeof("<...>")];
	size_t length;
};

struct demangling {
	const char *symbol;
	int flags;
	bool is_rust, worked;
	struct text whole, outline; // the outline has no template arguments
	size_t output_size, depth;
	char previous;
	jmp_buf give_up;
};

static void append(struct text *text, const char *bytes, size_t size)
{
	if (text->length < MAX_NAME) {
		memcpy(text->bytes + text->length, bytes, size);
		text->length += size;
	}
}

static bool ends_with_operator(struct text *text)
{
	static const char word[] = "operator";
	size_t end = text->length;

	while (end && text->bytes[end - 1] == '<')
		end--;
	return end >= strlen(word) && !memcmp(text->bytes + end - strlen(word), word, strlen(word));
}

static void take_output(const char *piece, size_t size, void *context)
{
	struct demangling *state = context;

	for (const char *c = piece; c < piece + size; state->previous = *c++) {
		append(&state->whole, c, 1);
		if (*c == '<' && (state->depth || !ends_with_operator(&state->outline))) {
			if (!state->depth++)
				append(&state->outline, "<...>", strlen("<...>"));
		} else if (state->depth) {
			state->depth -= *c == '>' && state->previous != '-';
		} else {
			append(&state->outline, c, 1);
		}
	}
	state->output_size += size;
	if (state->output_size > MAX_DEMANGLER_OUTPUT)
		longjmp(state->give_up, 1);
}

static void *run_demangler(void *context)
{
	struct demangling *state = context;

	if (setjmp(state->give_up))
		state->worked = true;
	else if (state->is_rust)
		state->worked = rust_demangle_callback(state->symbol, 0, take_output, state);
	else
		state->worked =
			cplus_demangle_v3_callback(state->symbol, state->flags, take_output, state);
	return NULL;
}

static void run_on_own_stack(struct demangling *state)
{
	size_t size = strlen(state->symbol) * STACK_FOR_EACH_BYTE + STACK_TO_SPARE;
	pthread_attr_t attributes;
	pthread_t thread;

	state->flags |= DMGL_NO_RECURSE_LIMIT;
	pthread_attr_init(&attributes);
	if (!pthread_attr_setstacksize(&attributes, size) &&
	    !pthread_create(&thread, &attributes, run_demangler, state))
		pthread_join(thread, NULL);
	pthread_attr_destroy(&attributes);
}

// NULL if the symbol is not of that language.
static char *demangle(const char *symbol, bool is_rust, int flags)
{
	size_t length = strlen(symbol);

	if (length > MAX_SYMBOL || (strncmp(symbol, "_Z", 2) != 0 && strncmp(symbol, "_R", 2) != 0))
		return NULL;

	struct demangling state = {.symbol = symbol, .flags = flags, .is_rust = is_rust};

	if (length > SHORT_SYMBOL)
		run_on_own_stack(&state);
	else
		run_demangler(&state);
	if (!state.worked)
		return NULL;
	if (state.output_size <= MAX_NAME)
		return xstrdup(state.whole.bytes);
	return xasprintf("%s%s", state.outline.bytes,
			 state.outline.length >= MAX_NAME ? "..." : "");
}

static char *without_suffixes(const char *symbol)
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
	return plain;
}

char *name_for_people(const char *symbol)
{
	char *plain = without_suffixes(symbol);
	// Rust first: its older scheme is valid C++ too.
	char *demangled = demangle(plain, true, 0) ?: demangle(plain, false, DMGL_ANSI);

	if (demangled)
		free(plain);
	return demangled ?: plain;
}

char *name_with_parameters(const char *symbol)
{
	char *plain = without_suffixes(symbol), *rust = demangle(plain, true, 0);
	char *demangled = rust ? NULL : demangle(plain, false, DMGL_ANSI | DMGL_PARAMS);

	free(rust);
	free(plain);
	return demangled;
}
