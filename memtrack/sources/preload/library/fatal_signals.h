// For a leak check: lets the recorder scan a process that a signal is about to kill.
//
// Each signal whose action is to kill gets a handler of the library's. It waits for the scan, and
// then has the signal kill the process where it first arrived, so the status and the core dump are
// as they would have been. The program never sees that handler: it is taken away for the length of
// each call of sigaction.
#pragma once

#include "sources/preload/library/entry.h"

void fatal_signals_watch(void);
void fatal_signals_stop_watching(void);
// For a call that reads or sets the signal's action. Returns as handle_hook() does.
uint64_t fatal_signals_hide_from(struct caller *caller, int signal);
// The first thread to call this ends the process. Any other waits here for that.
void fatal_signals_claim_ending(void);
// If another thread has done so, this waits too. Call it before anything that outlasts the process.
void fatal_signals_await_ending(void);
