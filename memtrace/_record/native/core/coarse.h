/* Coarse mode: what a recorder writes once its trace has passed the size limit.
 *
 * Time is cut into intervals. A holder (a stack, in one space and on one device) that changes
 * within an interval gets two slots of the file: its change up to the interval's peak, and its net
 * change. The slots are rewritten in place as events come. So the file grows only with the number
 * of intervals, and still has the peak and its holders after a kill. When a device reaches a new
 * peak of its own, the holders that changed since its last one get a third slot. */
#pragma once

#include "recorder.h"

/* Switches the trace to coarse mode. */
RARE void coarse_begin(Recorder *recorder);

/* Whether the trace is coarse. Switches it to coarse mode if it has passed its limit. */
static inline bool coarse_check(Recorder *recorder)
{
    if (!recorder->state.coarse && recorder->sink.next * sizeof(Event) >= recorder->max_size)
        coarse_begin(recorder);
    return recorder->state.coarse;
}

/* Adds a block's change in bytes to its holder's slots. */
NOT_INLINE void coarse_add(Recorder *recorder, Ledger ledger, Fields block, int64_t change);
/* Whether to write an event that cannot be summed. Coarse mode limits the rate of each kind. */
bool coarse_admits(Recorder *recorder, Kind kind);
/* Frees the state of coarse mode, which may be NULL. */
void coarse_free(Coarse *coarse);
