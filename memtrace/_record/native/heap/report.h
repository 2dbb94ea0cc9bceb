/* One look at the heap, from the search to its events in the trace. */
#pragma once

#include "keepers.h"

/* The bytes that a look found without a lasting keeper. */
typedef struct {
    uint64_t temporary[SPACE_COUNT], garbage;
    uint64_t written; /* the bytes that the look took in the trace; 0 if it was not written */
} Loose;

/* Needs the GIL and a whole heap. With `to_beat`, the look is written only if it finds no more
 * garbage, which would be garbage made after the peak. Where memory runs out, or the scan
 * crashes, nothing is written. A heap that is too large for a bounded scan is scanned as far as
 * the program's own variables lead. */
Loose look_and_write(Recorder *recorder, ScanReason reason, Asking asking, const Loose *to_beat);
/* A look at one space's peak that spares the libraries' objects, which are most of a usual heap. It
 * is written only if they cannot keep any of the blocks. Gives its bytes in the trace, or 0. */
uint64_t look_nearby(Recorder *recorder, Space space);
