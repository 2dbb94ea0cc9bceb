/* When Python read the file that a code object came from. A file that has changed since then may
 * have other text in its lines. Times are nanoseconds since 1970. */
#pragma once

#include "cpython/frames.h"

/* These need the GIL, and take the recorders' lock. */

/* No code of the program's was read before this time. */
void loading_watch(uint64_t start);
/* A module is about to be imported. */
void loading_note_import(PyObject *name);

/* A time before the frame's file was read, as late as is known. Called with the lock held. */
uint64_t loading_time(Frame frame);
