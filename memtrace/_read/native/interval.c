#include "interval.h"

#include "list.h"

/* While changes are sorted, the address of each is its sum's number, its sign and its position. */
#define SIGN_SHIFT 32
#define SUM_SHIFT 33

static bool append(Unpacked **events, size_t *count, Unpacked event)
{
    Unpacked *larger = list_with_room(*events, *count, sizeof event);
    if (larger)
        (*events = larger)[(*count)++] = event;
    return larger;
}

bool interval_add(Interval *interval, Unpacked event, size_t slot)
{
    if (event.kind == KIND_GPU_PEAK)
        interval->gpu_slot = slot;
    if (event.kind != KIND_INTERVAL_PEAK)
        return event.kind == KIND_GPU_PEAK ||
               append(&interval->waiting, &interval->waiting_count, event);
    Counter *larger = list_with_room(interval->counters, interval->counter_count, sizeof *larger);
    if (larger)
        (interval->counters = larger)[interval->counter_count++] = (Counter){event, .slot = slot};
    return larger;
}

static bool read_value(Slots *slots, size_t number, Kind kind, int64_t *value)
{
    const Event *slot = slot_at(slots, number);
    if (!slot || slot_kind(slot) != kind)
        return false;
    *value = (int64_t)(slot->tail << (64 - ADDRESS_FIELD_BITS)) >> (64 - ADDRESS_FIELD_BITS);
    return true;
}

/* Returns whether its peak has changed. */
static bool read_counter(Counter *counter, Slots *slots, size_t end)
{
    int64_t peak, old_peak = counter->peak;
    /* The process may have been killed between the two slots. */
    if (counter->slot + 1 < end && read_value(slots, counter->slot, KIND_INTERVAL_PEAK, &peak) &&
        read_value(slots, counter->slot + 1, KIND_INTERVAL_NET, &counter->net))
        counter->peak = peak;
    return counter->peak != old_peak;
}

static bool give(Interval *interval, Counter *counter, bool after_peak)
{
    int64_t change = (after_peak ? counter->net : counter->peak) - counter->given;
    counter->given += change;
    Unpacked event = counter->holder;
    Ledger ledger = (Ledger)event.size;
    int64_t sum = (after_peak * LEDGER_COUNT + ledger) * SPACE_COUNT + event.space;
    event.kind = (uint8_t)ledger_kind(ledger, change < 0);
    event.size = llabs(change);
    if (event.time < interval->given_until)
        event.time = interval->given_until;
    /* Within a sum the frees come first, so that no level on the way exceeds the true peak. */
    event.address = sum << SUM_SHIFT | (int64_t)(change > 0) << SIGN_SHIFT;
    event.address |= (int64_t)interval->ready_count;
    return !change || append(&interval->ready, &interval->ready_count, event);
}

static int by_address(const void *left, const void *right)
{
    return ((const Unpacked *)left)->address < ((const Unpacked *)right)->address ? -1 : 1;
}

static void order_changes(Unpacked *events, size_t count)
{
    if (count)
        qsort(events, count, sizeof *events, by_address);
    for (size_t at = 0; at < count; at++) {
        int64_t sum = events[at].address >> SUM_SHIFT;
        events[at].partial = at + 1 < count && sum == events[at + 1].address >> SUM_SHIFT;
        events[at].address = 0;
    }
}

static bool give_gpu_peak(Interval *interval, Slots *slots)
{
    Unpacked event = {.kind = KIND_GPU_PEAK, .time = interval->counters[0].holder.time};
    return !interval->gpu_slot ||
           !read_value(slots, interval->gpu_slot, KIND_GPU_PEAK, &event.address) ||
           append(&interval->ready, &interval->ready_count, event);
}

bool interval_settle(Interval *interval, Slots *slots, size_t end)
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
        if ((has_peak && !give(interval, counter, false)) || !give(interval, counter, true))
            return false;
    }
    order_changes(interval->ready, interval->ready_count);
    if (!give_gpu_peak(interval, slots))
        return false;
    for (size_t at = 0; at < interval->waiting_count; at++) {
        if (!append(&interval->ready, &interval->ready_count, interval->waiting[at]))
            return false;
        interval->given_until = interval->waiting[at].time;
    }
    interval->waiting_count = 0;
    return true;
}

void interval_close(Interval *interval)
{
    interval->counter_count = interval->gpu_slot = 0;
    interval->given_until = 0;
}

void interval_deliver(Interval *interval, Batch *batch, size_t capacity)
{
    while (interval->delivered < interval->ready_count && batch->count < capacity)
        batch_append(batch, interval->ready[interval->delivered++]);
}

void interval_free(Interval *interval)
{
    free(interval->counters);
    free(interval->waiting);
    free(interval->ready);
}
