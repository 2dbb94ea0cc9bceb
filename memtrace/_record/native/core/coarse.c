#include "coarse.h"

#define SHORTEST_PERIOD SECOND
#define LONGEST_PERIOD (60 * SECOND)
#define DRIVER_SAMPLES_PER_PERIOD 4
#define OTHER_EVENTS_PER_PERIOD 64

/* What one holder has gained or lost. */
typedef struct {
    Fields holder;
    size_t slot;   /* the slot that has its gain at the peak, or 0 */
    uint64_t time; /* the time of the interval which has that slot */
    int64_t net;
    int64_t at_peak;
    bool moved;          /* since its level's latest peak */
    uint32_t next_moved; /* numbered from 1, like the gains in `numbers` */
} Gain;

typedef struct {
    Kind kind; /* of the slots that have the gains at a peak */
    HashTable numbers;
    Gain *items;
    size_t capacity;
} Gains;

/* The sum of some holders' gains. */
typedef struct {
    int64_t height; /* the current level minus its peak; a positive one is a new peak */
    uint32_t first_moved;
} GainSum;

/* A period is the time for which coarse_admits counts. It has one interval or more. */
struct Coarse {
    uint64_t period_end;
    unsigned admitted[KIND_COUNT];
    bool in_interval;
    uint64_t interval_time;
    /* Within the present interval. A holder's size field names its ledger. */
    Gains gains;
    GainSum levels[LEDGER_COUNT][SPACE_COUNT];
    size_t gpu_slot; /* of the interval's peak of Gpu; 0 as long as it has none */
    int64_t gpu_peak;
    /* Since the trace turned coarse. A holder's size field is a DevicePeak. */
    Gains device_gains;
    GainSum device_levels[LEVEL_COUNT][DEVICE_COUNT];
};

void coarse_begin(Recorder *recorder)
{
    Coarse *coarse = recorder->state.coarse = calloc(1, sizeof(Coarse));
    if (!coarse)
        return;
    coarse->gains.kind = KIND_INTERVAL_PEAK;
    coarse->device_gains.kind = KIND_DEVICE_PEAK;
    recorder_emit(recorder, KIND_COARSE, (Fields){.id = COARSE_WITH_DEVICE_PEAKS});
}

void coarse_free(Coarse *coarse)
{
    if (coarse) {
        table_clear(&coarse->gains.numbers);
        table_clear(&coarse->device_gains.numbers);
        free(coarse->gains.items);
        free(coarse->device_gains.items);
        free(coarse);
    }
}

static void start_period_if_due(Coarse *coarse, uint64_t time)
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
    start_period_if_due(coarse, recorder_time(recorder));
    unsigned most = kind == KIND_DRIVER ? DRIVER_SAMPLES_PER_PERIOD : OTHER_EVENTS_PER_PERIOD;
    if (coarse->admitted[kind] == most)
        return false;
    coarse->admitted[kind]++;
    if (kind == KIND_DRIVER || kind == KIND_FAILURE)
        coarse->in_interval = false; /* the reader needs the levels at this very moment */
    return true;
}

static Event gain_event(const Gain *gain, Kind kind)
{
    Fields fields = gain->holder;
    /* The value shares a word with the check byte, so a rewrite is one store and cannot tear. */
    fields.address = (uint64_t)(kind == KIND_INTERVAL_NET ? gain->net : gain->at_peak);
    return event_pack(kind, gain->time, fields);
}

/* Readers have already consumed the slots of earlier intervals, so those are never rewritten. */
static void write_at_peak(Recorder *recorder, Gain *gain, Kind kind)
{
    if (gain->slot && gain->time == recorder->state.coarse->interval_time) {
        sink_write(&recorder->sink, gain->slot, gain_event(gain, kind));
        return;
    }
    gain->slot = recorder->sink.next;
    gain->time = recorder->state.coarse->interval_time;
    sink_append(&recorder->sink, gain_event(gain, kind));
}

/* Stops the trace and returns NULL for lack of memory. */
static Gain *gain_of(Recorder *recorder, Gains *gains, Fields holder)
{
    uint64_t key = (uint64_t)holder.id << 32 | (uint64_t)holder.device << 16 |
                   (uint64_t)holder.space << 8 | (holder.size + 1);
    bool is_new;
    uint32_t number = table_number(&gains->numbers, key, &is_new);
    if (number > gains->capacity) {
        Gain *larger = realloc(gains->items, 2 * number * sizeof(Gain));
        if (larger) {
            gains->items = larger;
            gains->capacity = 2 * number;
        }
    }
    if (!number || number > gains->capacity) {
        sink_stop(&recorder->sink, ENOMEM);
        return NULL;
    }
    if (is_new)
        gains->items[number - 1] = (Gain){.holder = holder};
    return &gains->items[number - 1];
}

static void mark_peak(Recorder *recorder, Gains *gains, GainSum *level)
{
    /* Decreases are written first, so that a kill half way through cannot leave a false peak. */
    for (int rising = 0; rising < 2; rising++) {
        for (uint32_t number = level->first_moved; number;) {
            Gain *gain = &gains->items[number - 1];
            if (rising ? gain->net > gain->at_peak : gain->net < gain->at_peak) {
                gain->at_peak = gain->net;
                write_at_peak(recorder, gain, gains->kind);
            }
            gain->moved = false;
            number = gain->next_moved;
        }
    }
    *level = (GainSum){0};
}

/* Updates a sum after one of its gains has changed. */
static void move_level(Recorder *recorder, Gains *gains, GainSum *level, Gain *gain, int64_t change)
{
    if (!gain->moved) {
        gain->moved = true;
        gain->next_moved = level->first_moved;
        level->first_moved = (uint32_t)(gain - gains->items) + 1;
    }
    level->height += change;
    if (level->height > 0)
        mark_peak(recorder, gains, level);
}

/* A device need not peak when its space does, so its own peak is kept apart. */
static void move_device(Recorder *recorder, int level, Fields holder, int64_t change)
{
    Coarse *coarse = recorder->state.coarse;
    Gain *gain = gain_of(recorder, &coarse->device_gains, holder);
    if (!gain)
        return;
    gain->net += change;
    move_level(recorder, &coarse->device_gains, &coarse->device_levels[level][holder.device], gain,
               change);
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
    start_period_if_due(coarse, time);
    if (!coarse->in_interval) {
        coarse->in_interval = true;
        /* Readers tell intervals apart by their time. */
        coarse->interval_time =
            time >= coarse->interval_time + TIME_UNIT ? time : coarse->interval_time + TIME_UNIT;
        memset(coarse->levels, 0, sizeof coarse->levels);
        table_clear(&coarse->gains.numbers);
        coarse->gpu_slot = 0;
        coarse->gpu_peak = 0;
    }

    block.size = ledger;
    Gain *gain = gain_of(recorder, &coarse->gains, block);
    if (!gain)
        return;
    if (!gain->slot) { /* its net gain is in the slot after its gain at the peak */
        write_at_peak(recorder, gain, KIND_INTERVAL_PEAK);
        sink_append(&recorder->sink, gain_event(gain, KIND_INTERVAL_NET));
    }
    gain->net += change;
    sink_write(&recorder->sink, gain->slot + 1, gain_event(gain, KIND_INTERVAL_NET));
    move_level(recorder, &coarse->gains, &coarse->levels[ledger][block.space], gain, change);
    if (ledger != LIVE || space_table.on_host >> block.space & 1)
        return;

    block.size = DEVICE_PEAK_OF_SPACE;
    move_device(recorder, block.space, block, change);
    if (!is_gpu_space(block.space))
        return;
    move_device(recorder, GPU, (Fields){.size = DEVICE_PEAK_OF_GPU, .device = block.device},
                change);
    if (change > 0)
        mark_gpu_peak(recorder);
}
