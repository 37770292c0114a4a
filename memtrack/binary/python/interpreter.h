// Recognises a CPython in a mapped file, by the functions that it exports.
#pragma once

#include "binary/python/layout.h"
#include "binary/python/lines.h"
#include "binary/symbols/module.h"

enum {
	MAX_LOOP_PARTS = 4
};

// Addresses are the file's own.
struct interpreter {
	bool is_present;
	int minor; // of its version
	bool has_jit;
	bool has_state_in_tls; // see `loader_start` in the layout
	char *problem;         // NULL, or why its frames cannot be read
	struct python_layout layout;
	enum line_format line_format;
	// The function that runs Python code, and the parts that the compiler has moved out of it.
	struct loop_part {
		uint64_t start, end;
	} loop[MAX_LOOP_PARTS];
};

void interpreter_find(struct interpreter *interpreter, struct module *module);
bool interpreter_is_loop(const struct interpreter *interpreter, uint64_t address);
