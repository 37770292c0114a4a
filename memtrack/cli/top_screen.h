// The terminal's side of `memtrack top`: drawing, and the keys.
#pragma once

#include "views/top.h"

#define NO_FUNCTION UINT32_MAX

struct top_screen {
	uint32_t chosen; // a function; NO_FUNCTION follows the first row
	size_t first_row, first_line;
	bool shows_stacks, is_paused, wants_to_quit;
};

// False if the terminal is of an unknown type, or cannot move its cursor.
bool top_screen_open(struct top_screen *screen);
void top_screen_close(void);
void top_screen_draw(struct top_screen *screen, const struct top_view *top);
// Waits for a key, or until the time is up, and acts on it. It may change the view's order.
void top_screen_take_key(struct top_screen *screen, struct top_view *top, uint64_t timeout_ns);
