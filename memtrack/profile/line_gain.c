#include "profile/line_gain.h"

#include <math.h>

void line_gain_add(struct line_gain *sum, const struct line_gain *gain)
{
	if (sum->label == gain->label) {
		sum->bytes += gain->bytes;
		sum->blocks += gain->blocks;
		if (gain->top.blocks > sum->top.blocks)
			sum->top = gain->top;
	} else if (fabs(gain->bytes) >= fabs(sum->bytes)) {
		*sum = *gain;
	}
}

// Ranks are a factor of two apart, and leave room for those below a single block.
static uint64_t key_of_rank(const struct line_gain *gain)
{
	uint64_t rank = 3 + (uint64_t)ilogb(fmax(gain->top.blocks, 1));

	return (uint64_t)gain->label << 32 | (uint64_t)gain->top.frees_blocks << 31 | rank;
}

void crowds_add(struct map *crowds, const struct line_gain *stack)
{
	if (stack->blocks > 0)
		map_slot(crowds, key_of_rank(stack))->value += (uint64_t)llround(stack->blocks);
}

// It reaches further down than up, since the stacks that show a trend are a crowd's fastest.
double crowd_gain(const struct map *crowds, const struct line_gain *gain)
{
	uint64_t own = key_of_rank(gain), blocks = 0;

	for (uint64_t key = own - 2; key <= own + 1; key++) {
		const struct map_slot *slot = map_find(crowds, key);

		blocks += slot ? slot->value : 0;
	}
	return (double)blocks;
}
