#include "coarse.h"

#define SHORTEST_PERIOD SECOND
#define LONGEST_PERIOD (60 * SECOND)
#define DRIVER_SAMPLES_PER_PERIOD 4
#define OTHER_EVENTS_PER_PERIOD 64

typedef struct {
    Fields holder; /* its size field names the ledger */
    size_t slot;   /* of the tally at the peak; the net tally follows it */
    int64_t net;
    int64_t at_peak;
    bool moved;          /* since the tick's latest peak */
    uint32_t next_moved; /* numbered from 1, like the tallies in `numbers` */
} Tally;

typedef struct {
    int64_t height; /* of the present level above the tick's peak; never positive for long */
    uint32_t first_moved;
} Account;

struct Coarse {
    uint64_t period_end;
    unsigned admitted[KIND_END];
    bool in_tick;
    uint64_t tick_time;
    Account accounts[LEDGER_COUNT][SPACE_COUNT];
    Table numbers;
    Tally *tallies;
    size_t capacity;
};

void coarse_begin(Recorder *recorder)
{
    recorder->state.coarse = calloc(1, sizeof(Coarse));
    if (recorder->state.coarse)
        recorder_emit(recorder, KIND_COARSE, (Fields){0});
}

void coarse_free(Coarse *coarse)
{
    if (coarse) {
        table_clear(&coarse->numbers);
        free(coarse->tallies);
        free(coarse);
    }
}

static void follow_clock(Coarse *coarse, uint64_t time)
{
    if (time < coarse->period_end)
        return;
    uint64_t period = SHORTEST_PERIOD + time / 100;
    coarse->period_end = time + (period < LONGEST_PERIOD ? period : LONGEST_PERIOD);
    memset(coarse->admitted, 0, sizeof coarse->admitted);
    coarse->in_tick = false;
}

bool coarse_admits(Recorder *recorder, Kind kind)
{
    if (!coarse_check(recorder))
        return true;
    Coarse *coarse = recorder->state.coarse;
    follow_clock(coarse, recorder_time(recorder));
    unsigned most = kind == KIND_DRIVER ? DRIVER_SAMPLES_PER_PERIOD : OTHER_EVENTS_PER_PERIOD;
    if (coarse->admitted[kind] == most)
        return false;
    coarse->admitted[kind]++;
    if (kind == KIND_DRIVER || kind == KIND_FAILURE)
        coarse->in_tick = false; /* the reader needs the levels at this very moment */
    return true;
}

static Event tally_event(const Coarse *coarse, const Tally *tally, Kind kind)
{
    Fields fields = tally->holder;
    /* The value shares a word with the check byte, so a rewrite is one store and cannot tear. */
    fields.address = (uint64_t)(kind == KIND_TALLY_PEAK ? tally->at_peak : tally->net);
    return event_pack(kind, coarse->tick_time, fields);
}

static uint32_t tally_number(Recorder *recorder, Ledger ledger, Fields holder)
{
    Coarse *coarse = recorder->state.coarse;
    uint64_t key = (uint64_t)holder.id << 32 | (uint64_t)holder.device << 16 |
                   (uint64_t)holder.space << 8 | (ledger + 1);
    bool is_new;
    uint32_t number = table_number(&coarse->numbers, key, &is_new);
    if (!is_new)
        return number;
    if (number > coarse->capacity) {
        Tally *larger = realloc(coarse->tallies, 2 * number * sizeof(Tally));
        if (!larger)
            return 0;
        coarse->tallies = larger;
        coarse->capacity = 2 * number;
    }
    Tally *tally = &coarse->tallies[number - 1];
    holder.size = ledger;
    *tally = (Tally){.holder = holder, .slot = recorder->sink.next};
    sink_append(&recorder->sink, tally_event(coarse, tally, KIND_TALLY_PEAK));
    sink_append(&recorder->sink, tally_event(coarse, tally, KIND_TALLY_NET));
    return number;
}

static void mark_peak(Recorder *recorder, Account *account)
{
    Coarse *coarse = recorder->state.coarse;
    /* Falls go first, so that a kill half way through cannot leave a peak that never was. */
    for (int rising = 0; rising < 2; rising++) {
        for (uint32_t number = account->first_moved; number;) {
            Tally *tally = &coarse->tallies[number - 1];
            if (rising ? tally->net > tally->at_peak : tally->net < tally->at_peak) {
                tally->at_peak = tally->net;
                sink_write(&recorder->sink, tally->slot,
                           tally_event(coarse, tally, KIND_TALLY_PEAK));
            }
            tally->moved = false;
            number = tally->next_moved;
        }
    }
    *account = (Account){0};
}

void coarse_add(Recorder *recorder, Ledger ledger, Fields block, int64_t change)
{
    Coarse *coarse = recorder->state.coarse;
    if (recorder->sink.stopped)
        return;
    uint64_t time = recorder_time(recorder);
    follow_clock(coarse, time);
    if (!coarse->in_tick) {
        coarse->in_tick = true;
        /* Readers tell ticks apart by their time. */
        coarse->tick_time = time > coarse->tick_time ? time : coarse->tick_time + 1;
        memset(coarse->accounts, 0, sizeof coarse->accounts);
        table_clear(&coarse->numbers);
    }

    uint32_t number = tally_number(recorder, ledger, block);
    if (!number) {
        sink_stop(&recorder->sink, ENOMEM);
        return;
    }
    Tally *tally = &coarse->tallies[number - 1];
    Account *account = &coarse->accounts[ledger][block.space];
    tally->net += change;
    sink_write(&recorder->sink, tally->slot + 1, tally_event(coarse, tally, KIND_TALLY_NET));
    if (!tally->moved) {
        tally->moved = true;
        tally->next_moved = account->first_moved;
        account->first_moved = number;
    }
    account->height += change;
    if (account->height > 0)
        mark_peak(recorder, account);
}
