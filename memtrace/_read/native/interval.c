#include "interval.h"

#include <stdlib.h>

/* While changes are sorted, the address field holds the key: the number of the sum that the change
 * belongs to, then its sign, then its position. */
#define SIGN_SHIFT 32
#define SUM_SHIFT 33

/* Returns the array with room for one more item, or NULL. It doubles when its count is a power of
 * 2, so it needs no field for its capacity. */
static void *make_room(void *items, size_t count, size_t item_size)
{
    return count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * item_size);
}

static bool append(DecodedEvent **events, size_t *count, DecodedEvent event)
{
    DecodedEvent *larger = make_room(*events, *count, sizeof event);
    if (larger)
        (*events = larger)[(*count)++] = event;
    return larger;
}

static bool append_counter(Counter **counters, size_t *count, DecodedEvent event, size_t slot)
{
    Counter *larger = make_room(*counters, *count, sizeof *larger);
    if (larger)
        (*counters = larger)[(*count)++] = (Counter){event, .slot = slot};
    return larger;
}

bool interval_add(Interval *interval, DecodedEvent event, size_t slot)
{
    if (event.kind == KIND_INTERVAL_PEAK)
        return append_counter(&interval->counters, &interval->counter_count, event, slot);
    if (event.kind == KIND_GPU_PEAK || event.kind == KIND_DEVICE_PEAK)
        return append_counter(&interval->peaks, &interval->peak_count, event, slot);
    return append(&interval->waiting, &interval->waiting_count, event);
}

static bool read_value(SlotReader *slots, size_t number, Kind kind, int64_t *value)
{
    const Event *slot = slot_at(slots, number);
    if (!slot || slot_kind(slot) != kind)
        return false;
    *value = (int64_t)(slot->tail << (64 - ADDRESS_FIELD_BITS)) >> (64 - ADDRESS_FIELD_BITS);
    return true;
}

/* Returns whether its peak has changed. */
static bool read_counter(Counter *counter, SlotReader *slots, size_t end)
{
    int64_t peak, old_peak = counter->peak;
    /* The process may have been killed between the two slots. */
    if (counter->slot + 1 < end && read_value(slots, counter->slot, KIND_INTERVAL_PEAK, &peak) &&
        read_value(slots, counter->slot + 1, KIND_INTERVAL_NET, &counter->net))
        counter->peak = peak;
    return counter->peak != old_peak;
}

static bool emit_change(Interval *interval, Counter *counter, bool after_peak)
{
    int64_t change = (after_peak ? counter->net : counter->peak) - counter->emitted;
    counter->emitted += change;
    DecodedEvent event = counter->holder;
    Ledger ledger = (Ledger)event.size;
    int64_t sum = (after_peak * LEDGER_COUNT + ledger) * SPACE_COUNT + event.space;
    event.kind = (uint8_t)ledger_kind(ledger, change < 0);
    event.size = llabs(change);
    if (event.time < interval->emitted_until)
        event.time = interval->emitted_until;
    /* Within a sum the frees come first, so that no level on the way exceeds the true peak. */
    event.address = sum << SUM_SHIFT | (int64_t)(change > 0) << SIGN_SHIFT;
    event.address |= (int64_t)interval->ready_count;
    return !change || append(&interval->ready, &interval->ready_count, event);
}

static int by_address(const void *left, const void *right)
{
    return ((const DecodedEvent *)left)->address < ((const DecodedEvent *)right)->address ? -1 : 1;
}

static void order_changes(DecodedEvent *events, size_t count)
{
    if (count)
        qsort(events, count, sizeof *events, by_address);
    for (size_t at = 0; at < count; at++) {
        int64_t sum = events[at].address >> SUM_SHIFT;
        events[at].partial = at + 1 < count && sum == events[at + 1].address >> SUM_SHIFT;
        events[at].address = 0;
    }
}

static bool emit_peaks(Interval *interval, SlotReader *slots)
{
    for (size_t at = 0; at < interval->peak_count; at++) {
        DecodedEvent event = interval->peaks[at].holder;
        if (read_value(slots, interval->peaks[at].slot, event.kind, &event.address) &&
            !append(&interval->ready, &interval->ready_count, event))
            return false;
    }
    return true;
}

bool interval_flush(Interval *interval, SlotReader *slots, size_t end)
{
    interval->ready_count = interval->delivered = 0;
    slots->count = 0; /* the window may be older than the counters' last change */
    bool has_new_peak[LEDGER_COUNT][SPACE_COUNT] = {{false}};
    Counter *first = interval->counters, *last = first + interval->counter_count;
    for (Counter *counter = first; counter < last; counter++)
        if (read_counter(counter, slots, end))
            has_new_peak[counter->holder.size][counter->holder.space] = true;
    for (Counter *counter = first; counter < last; counter++) {
        bool has_peak = has_new_peak[counter->holder.size][counter->holder.space];
        if ((has_peak && !emit_change(interval, counter, false)) ||
            !emit_change(interval, counter, true))
            return false;
    }
    order_changes(interval->ready, interval->ready_count);
    if (!emit_peaks(interval, slots))
        return false;
    for (size_t at = 0; at < interval->waiting_count; at++) {
        if (!append(&interval->ready, &interval->ready_count, interval->waiting[at]))
            return false;
        interval->emitted_until = interval->waiting[at].time;
    }
    interval->waiting_count = 0;
    return true;
}

void interval_close(Interval *interval)
{
    interval->counter_count = interval->peak_count = 0;
    interval->emitted_until = 0;
}

void interval_deliver(Interval *interval, Batch *batch, size_t capacity)
{
    while (interval->delivered < interval->ready_count && batch->count < capacity)
        batch_append(batch, interval->ready[interval->delivered++]);
}

void interval_free(Interval *interval)
{
    free(interval->counters);
    free(interval->peaks);
    free(interval->waiting);
    free(interval->ready);
}
