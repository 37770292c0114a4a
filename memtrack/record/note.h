// What a source tells the leak check beyond the trace's events. A note takes its place in the order
// of events, but is not written to the trace. Each has an address and a size.
#pragma once

// A source's state among a thread's own variables starts with this word.
#define OWN_THREAD_STATE_MARK 0x6461657268746d6dULL
#define OWN_THREAD_STATE_SIZE 128

enum note_kind {
	NOTE_EXTENT, // the program may use this much of a block, which is more than it asked for
	NOTE_INEXACT_EXTENTS, // an allocator is in use that cannot be asked for that
	NOTE_UNLISTED,        // a block that the trace leaves out, as it does outside a region
	NOTE_INNER,           // a block that an allocator function has taken from another
	NOTE_INNER_FREE,
	NOTE_ALLOCATORS_MAPPING, // in which only the allocator's blocks can be the program's
	NOTE_OTHER_MAPPING,
	NOTE_UNMAPPING,
	NOTE_FORK_BEGINS, // the child's copy of the heap is made between these two
	NOTE_FORK_ENDS,
	NOTE_KINDS,
};
