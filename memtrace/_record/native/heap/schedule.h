/* Decides when to scan the heap.
 *
 * The heap is always scanned on request, at exit, at each stack's first failed allocation, and with
 * explain whenever a space's peak has doubled. Other scans run while their budget of CPU time
 * lasts: 10 s plus 20% of the run for a peak that is 5% higher, and 1 s plus 5% for the rest. */
#pragma once

#include <stdbool.h>

/* While a thread sets this, the scans that its allocations trigger wait for the next bytecode. */
extern _Thread_local bool scans_are_deferred;

/* Runs the scans that had to wait, if any. For a thread that has just taken the GIL. */
void scans_run_deferred(void);
