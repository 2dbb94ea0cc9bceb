/* Measures each visit to a region, for each recorder. */
#pragma once

#include "recorder.h"

/* Takes the lock. */
PyObject *visit_enter(Recorder *recorder, const char *name, size_t length);

/* These are called with the lock held. */
NOT_INLINE void visits_observe(Visit *visits, int level, int64_t live);
void visits_restart(Visit *visits);
void visits_close_all(Recorder *recorder);
