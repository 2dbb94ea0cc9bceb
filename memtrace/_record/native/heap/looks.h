/* When the heap is looked at: at a failure, at the end, on request, and with explain near peaks. */
#pragma once

#include <stdbool.h>

/* While a thread sets this, a look that its events call for waits until the next bytecode. */
extern _Thread_local bool scans_are_deferred;

/* Takes a look that had to wait, if there is one. For a thread that has just taken the GIL. */
void scans_run_deferred(void);
