// Closes links off the user's clock.
//
// Closing a uprobe link waits for RCU grace periods: about 100 ms, longer than many programs run.
// So links go to a helper process, which closes them side by side and may outlive memtrack by a
// moment. It holds nothing else, and ends as soon as it has closed the last one.
#pragma once

#include "sources/uprobes/links.h"

struct closer {
	int channel; // -1 if there is no helper; links are then closed in place
	pid_t pid;
};

// Call this before opening anything that must die with memtrack.
void closer_start(struct closer *closer, bool side_by_side);
// Takes the links, and empties the list.
void closer_take(struct closer *closer, fd_list *links);
void closer_stop(struct closer *closer, bool wait);
