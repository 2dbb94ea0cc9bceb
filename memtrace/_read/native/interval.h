/* Turns an interval of a coarse trace back into allocations and frees. */
#pragma once

#include "batch.h"
#include "slots.h"

/* One holder's two slots: its change up to the interval's peak, and in all. */
typedef struct {
    Unpacked holder;
    size_t slot;
    int64_t peak, net; /* as last read */
    int64_t given;     /* how much of that has been turned into events */
} Counter;

/* The recorder rewrites the counters until the next interval starts. So they are read only then,
 * or when there is nothing else to read, and the events between them wait. */
typedef struct {
    Counter *counters;
    Counter *peaks; /* of Gpu and of devices: single slots, which are rewritten too */
    Unpacked *waiting, *ready;
    size_t counter_count, peak_count, waiting_count, ready_count, delivered;
    int64_t given_until; /* the time of the latest event that was made ready */
} Interval;

static inline bool interval_is_open(const Interval *interval)
{
    return interval->counter_count > 0;
}

/* These two return false for lack of memory. */

/* Takes the event of a counter's first slot, or one that must wait. */
bool interval_add(Interval *interval, Unpacked event, size_t slot);
/* Makes the changes since the last call ready as two sums, up to the peak and from there on, and
 * then what waited. It reads no slot from `end` on. */
bool interval_settle(Interval *interval, Slots *slots, size_t end);

/* Makes room for the next interval, once this one is settled. */
void interval_close(Interval *interval);
/* Moves ready events into the batch, until that has `capacity`. */
void interval_deliver(Interval *interval, Batch *batch, size_t capacity);
void interval_free(Interval *interval);
