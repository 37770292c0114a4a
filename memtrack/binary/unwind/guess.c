#include "binary/unwind/guess.h"

#include "binary/unwind/return_search.h"

enum {
	ROOM = 2 * SEARCHED_INSTRUCTIONS
};

struct unwind_rule unwind_guess(const struct code *code, uint64_t pc, bool is_return_address)
{
	// Only the recorder's loop unwinds.
	static struct search_path paths[ROOM];
	static uint64_t far[ROOM];

	return return_search_run(&(struct return_search){code_skim, false, paths, far, ROOM, ROOM},
				 code, pc, is_return_address);
}
