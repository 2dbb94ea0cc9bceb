/* What a recorder writes once its trace has passed the size limit.
 *
 * Time is cut into intervals. A holder that changes within an interval gets two slots: its change
 * up to the interval's highest level, and its change in all. The slots are rewritten in place as
 * events come, so the file grows with intervals alone, and still knows the peak and its holders
 * after a kill. When a device reaches a new peak of its own, the holders that changed since its
 * last one get a third slot. */
#pragma once

#include "recorder.h"

RARE void coarse_begin(Recorder *recorder);

/* Whether the trace is coarse, turning it so if it has passed its limit. */
static inline bool coarse_check(Recorder *recorder)
{
    if (!recorder->state.coarse && recorder->sink.next * sizeof(Event) >= recorder->max_size)
        coarse_begin(recorder);
    return recorder->state.coarse;
}

NOT_INLINE void coarse_add(Recorder *recorder, Ledger ledger, Fields block, int64_t change);
/* Whether to write an event that cannot be summed. Always true before the trace turns coarse. */
bool coarse_admits(Recorder *recorder, Kind kind);
void coarse_free(Coarse *coarse);
