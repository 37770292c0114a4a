// Chooses the frames of a stack that there is room for. The user's own is always among them.
#pragma once

#include "profile/own_code.h"
#include "views/view.h"

struct excerpt_frame {
	uint32_t node;
	bool is_shown;
};

struct stack_excerpt {
	struct own_frames own;
	VEC(struct excerpt_frame) frames; // all of them, innermost first
};

struct stack_excerpt stack_excerpt_new(const struct view *view, const struct call_tree *tree,
				       uint32_t node);

static inline void stack_excerpt_free(struct stack_excerpt *excerpt)
{
	vec_free(&excerpt->frames);
}
