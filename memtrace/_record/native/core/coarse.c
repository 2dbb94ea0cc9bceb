#include "coarse.h"

#define SHORTEST_PERIOD SECOND
#define LONGEST_PERIOD (60 * SECOND)
#define DRIVER_SAMPLES_PER_PERIOD 4
#define OTHER_EVENTS_PER_PERIOD 64

/* What one holder has gained or lost in the present interval. */
typedef struct {
    Fields holder; /* its size field names the ledger */
    size_t slot;   /* of its gain at the peak; its net gain is in the next */
    int64_t net;
    int64_t at_peak;
    bool moved;          /* since the interval's latest peak */
    uint32_t next_moved; /* numbered from 1, like the gains in `numbers` */
} Gain;

/* The level of one ledger and space, in the present interval. */
typedef struct {
    int64_t height; /* of the present level above the interval's peak; never positive for long */
    uint32_t first_moved;
} Level;

/* A period is the time for which coarse_admits counts. It has one interval or more. */
struct Coarse {
    uint64_t period_end;
    unsigned admitted[KIND_COUNT];
    bool in_interval;
    uint64_t interval_time;
    Level levels[LEDGER_COUNT][SPACE_COUNT];
    size_t gpu_slot; /* of the interval's peak of Gpu; 0 as long as it has none */
    int64_t gpu_peak;
    Table numbers;
    Gain *gains;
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
        free(coarse->gains);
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
    coarse->in_interval = false;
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
        coarse->in_interval = false; /* the reader needs the levels at this very moment */
    return true;
}

static Event gain_event(const Coarse *coarse, const Gain *gain, Kind kind)
{
    Fields fields = gain->holder;
    /* The value shares a word with the check byte, so a rewrite is one store and cannot tear. */
    fields.address = (uint64_t)(kind == KIND_INTERVAL_PEAK ? gain->at_peak : gain->net);
    return event_pack(kind, coarse->interval_time, fields);
}

static uint32_t gain_number(Recorder *recorder, Ledger ledger, Fields holder)
{
    Coarse *coarse = recorder->state.coarse;
    uint64_t key = (uint64_t)holder.id << 32 | (uint64_t)holder.device << 16 |
                   (uint64_t)holder.space << 8 | (ledger + 1);
    bool is_new;
    uint32_t number = table_number(&coarse->numbers, key, &is_new);
    if (!is_new)
        return number;
    if (number > coarse->capacity) {
        Gain *larger = realloc(coarse->gains, 2 * number * sizeof(Gain));
        if (!larger)
            return 0;
        coarse->gains = larger;
        coarse->capacity = 2 * number;
    }
    Gain *gain = &coarse->gains[number - 1];
    holder.size = ledger;
    *gain = (Gain){.holder = holder, .slot = recorder->sink.next};
    sink_append(&recorder->sink, gain_event(coarse, gain, KIND_INTERVAL_PEAK));
    sink_append(&recorder->sink, gain_event(coarse, gain, KIND_INTERVAL_NET));
    return number;
}

static void mark_peak(Recorder *recorder, Level *level)
{
    Coarse *coarse = recorder->state.coarse;
    /* Falls go first, so that a kill half way through cannot leave a peak that never was. */
    for (int rising = 0; rising < 2; rising++) {
        for (uint32_t number = level->first_moved; number;) {
            Gain *gain = &coarse->gains[number - 1];
            if (rising ? gain->net > gain->at_peak : gain->net < gain->at_peak) {
                gain->at_peak = gain->net;
                sink_write(&recorder->sink, gain->slot,
                           gain_event(coarse, gain, KIND_INTERVAL_PEAK));
            }
            gain->moved = false;
            number = gain->next_moved;
        }
    }
    *level = (Level){0};
}

/* The spaces of Gpu peak at different moments, so their gains do not give the peak of their sum. */
static void mark_gpu_peak(Recorder *recorder)
{
    Coarse *coarse = recorder->state.coarse;
    if (recorder->state.live[GPU] <= coarse->gpu_peak)
        return;
    coarse->gpu_peak = recorder->state.live[GPU];
    Event event = event_pack(KIND_GPU_PEAK, coarse->interval_time,
                             (Fields){.address = (uint64_t)coarse->gpu_peak});
    if (coarse->gpu_slot) {
        sink_write(&recorder->sink, coarse->gpu_slot, event);
    } else {
        coarse->gpu_slot = recorder->sink.next;
        sink_append(&recorder->sink, event);
    }
}

void coarse_add(Recorder *recorder, Ledger ledger, Fields block, int64_t change)
{
    Coarse *coarse = recorder->state.coarse;
    if (recorder->sink.stopped)
        return;
    uint64_t time = recorder_time(recorder);
    follow_clock(coarse, time);
    if (!coarse->in_interval) {
        coarse->in_interval = true;
        /* Readers tell intervals apart by their time. */
        coarse->interval_time =
            time >= coarse->interval_time + TIME_UNIT ? time : coarse->interval_time + TIME_UNIT;
        memset(coarse->levels, 0, sizeof coarse->levels);
        table_clear(&coarse->numbers);
        coarse->gpu_slot = 0;
        coarse->gpu_peak = 0;
    }

    uint32_t number = gain_number(recorder, ledger, block);
    if (!number) {
        sink_stop(&recorder->sink, ENOMEM);
        return;
    }
    Gain *gain = &coarse->gains[number - 1];
    Level *level = &coarse->levels[ledger][block.space];
    gain->net += change;
    sink_write(&recorder->sink, gain->slot + 1, gain_event(coarse, gain, KIND_INTERVAL_NET));
    if (!gain->moved) {
        gain->moved = true;
        gain->next_moved = level->first_moved;
        level->first_moved = number;
    }
    level->height += change;
    if (level->height > 0)
        mark_peak(recorder, level);
    if (ledger == LIVE && is_gpu_space(block.space) && change > 0)
        mark_gpu_peak(recorder);
}
