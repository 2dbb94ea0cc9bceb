/* Turns an interval of a coarse trace back into allocations and frees. */
#pragma once

#include "slots.h"

/* One holder's 2 slots: its change up to the interval's peak, and its net change. */
typedef struct {
    DecodedEvent holder;
    size_t slot;
    int64_t peak, net; /* as last read */
    int64_t emitted;   /* how much of that has been turned into events */
} Counter;

/* The recorder rewrites the counters until the next interval starts. So they are read only then,
 * or when there is nothing else to read, and the events between them wait. */
typedef struct {
    Counter *counters;
    Counter *peaks; /* of Gpu and of devices: single slots, which are rewritten too */
    DecodedEvent *waiting, *ready;
    size_t counter_count, peak_count, waiting_count, ready_count, delivered;
    int64_t emitted_until; /* the time of the latest event that was made ready */
} Interval;

/* Whether an interval has begun, so that further events must wait in it. */
static inline bool interval_is_open(const Interval *interval)
{
    return interval->counter_count > 0;
}

/* Adds the event of a counter's first slot, or one that must wait. False for lack of memory. */
bool interval_add(Interval *interval, DecodedEvent event, size_t slot);
/* Turns the changes since the last call into ready events: first those up to the peak, then those
 * after it, then the events that waited. Reads only slots before `end`. False for lack of memory.
 */
bool interval_flush(Interval *interval, SlotReader *slots, size_t end);
/* Ends an interval that has been flushed, so that the next can begin. */
void interval_close(Interval *interval);
/* Moves ready events into the batch, until that has `capacity` events. */
void interval_deliver(Interval *interval, Batch *batch, size_t capacity);
/* Frees the interval's arrays. */
void interval_free(Interval *interval);
