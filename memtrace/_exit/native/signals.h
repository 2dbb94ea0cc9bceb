/* Notices the signals that ask a process to stop, for as long as its files are being written. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* What each signal did before. */
typedef struct {
    bool is_over;
    struct sigaction before[NSIG];
} Signals;

/* If the program `is_over`, the process would be gone by now untraced, so no signal may change its
 * status. Otherwise only those are caught that would have killed it, and they still do so later. */
void signals_catch(Signals *signals, bool is_over);
bool signals_ask_to_stop(void);
void signals_release(const Signals *signals);
