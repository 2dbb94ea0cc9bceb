/* Runs a heap scan so that a crash inside it ends only the scan.
 *
 * A scan reads structs of other libraries and calls their tp_traverse, and so can meet a bad
 * pointer. It changes no object, so it can be dropped at any point, as long as it holds no lock. */
#pragma once

typedef enum { SCAN_COMPLETE, SCAN_ABANDONED, SCAN_CRASHED } ScanOutcome;

/* Calls the function, with handlers for the signals of a crash installed meanwhile. Signals that
 * it does not cause go to the program's own handlers. Needs the GIL, and does not nest. */
ScanOutcome guard_run(void (*scan)(void *context), void *context);
/* Ends the running scan at once, as when it has run out of memory. */
_Noreturn void abandon_scan(void);
