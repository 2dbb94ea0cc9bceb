/* Measures each visit to a region, for each recorder. A visit lasts from entry to exit. */
#pragma once

#include "recorder.h"

/* Returns a new _core.Visit, which is open if the recorder runs. Takes the lock. */
PyObject *visit_enter(Recorder *recorder, const char *name, size_t length);

/* Raises the peaks of the open visits. This function and the next 2 need the lock held. */
NOT_INLINE void visits_observe(Visit *visits, int level, int64_t live);
/* Resets the open visits to zero, in a forked child. */
void visits_restart(Visit *visits);
/* Closes the visits that are still open when a trace ends. */
void visits_close_all(Recorder *recorder);
