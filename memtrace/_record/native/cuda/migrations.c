/* Records the migrations of managed memory between the host and a device.
 *
 * CUPTI reports them by the thousand, as ranges of addresses, and often long after their block was
 * freed. So we keep a history of managed blocks to find each range's owner, and sum the bytes by
 * block and direction before writing them. The recorders' lock guards both. */
#include "core/coarse.h"

#include <stdatomic.h>

#include "base/exports.h"
#include "core/stacks.h"
#include "cupti.h"

#define HISTORY_BEFORE_THINNING 65536
#define WRITING_PERIOD SECOND

typedef struct {
    const Recorder *recorder; /* stacks have other ids in each */
    uint64_t time;
    Fields block;
} Allocation;

/* The addresses from `start` to `end` that had one owner, or none, after so many allocations. */
typedef struct {
    const Recorder *recorder;
    size_t allocations;
    uint64_t start, end;
    const Fields *owner;
} Range;

static struct {
    Allocation *items; /* oldest first */
    size_t count, capacity;
    Range last_found;
} history;

static TableName unwritten; /* sums, by block and direction */
static atomic_bool was_enabled;
static char refusal[200];

/* Drops from the older half the blocks whose address was given out again. */
static void thin_history(void)
{
    HashTable seen = {0};
    size_t kept_from = history.count;
    for (size_t index = history.count; index--;) {
        Allocation item = history.items[index];
        bool is_new;
        table_number(&seen, hash_mix((uintptr_t)item.recorder, item.block.address) | 1, &is_new);
        if (item.recorder && (is_new || index >= history.count / 2))
            history.items[--kept_from] = item;
    }
    table_clear(&seen);
    history.count -= kept_from;
    memmove(history.items, history.items + kept_from, history.count * sizeof(Allocation));
}

static void remember(Recorder *recorder, uint64_t Py_UNUSED(key), const Fields *block)
{
    if (block->space != CUDA_UVM || !recorder->copies)
        return;
    history.last_found = (Range){0};
    if (history.count == history.capacity) {
        if (history.count >= HISTORY_BEFORE_THINNING)
            thin_history();
        size_t capacity = history.count + history.count / 2 + 64;
        Allocation *items = realloc(history.items, capacity * sizeof *items);
        if (!items)
            return;
        history.items = items;
        history.capacity = capacity;
    }
    history.items[history.count++] = (Allocation){recorder, event_time, *block};
}

static size_t allocations_until(uint64_t time)
{
    size_t low = 0, high = history.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (history.items[middle].time <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* An address belongs to the latest block that had it, even a freed one: kernels run late. */
static Range range_around(const Recorder *recorder, size_t allocations, uint64_t address)
{
    Range range = history.last_found;
    if (range.recorder == recorder && range.allocations == allocations && address >= range.start &&
        address < range.end)
        return range;
    range = (Range){recorder, allocations, 0, UINT64_MAX, NULL};
    for (size_t index = allocations; index-- && !range.owner;) {
        const Fields *block = &history.items[index].block;
        if (history.items[index].recorder != recorder)
            continue;
        uint64_t edges[] = {block->address, block->address + block->size};
        for (int edge = 0; edge < 2; edge++) {
            if (edges[edge] <= address)
                range.start = Py_MAX(range.start, edges[edge]);
            else
                range.end = Py_MIN(range.end, edges[edge]);
        }
        if (address - block->address < block->size)
            range.owner = block;
    }
    return history.last_found = range;
}

static void add_to_sum(Recorder *recorder, Fields moved)
{
    uint64_t rest = (uint64_t)moved.id << 16 | (uint64_t)moved.device << 8 | moved.space;
    uint64_t key = hash_mix(hash_mix(0, moved.address), rest) | 1;
    Fields *sum = table_insert(recorder_table(recorder, &unwritten), key);
    if (sum) {
        moved.size += sum->size;
        *sum = moved;
    }
}

static void on_activity(const void *record, uint64_t clock_offset)
{
    const MigrationActivity *migration = record;
    if (migration->kind != ACTIVITY_UNIFIED_MEMORY)
        return;
    bool to_host = migration->counter == COUNTER_TO_HOST;
    uint8_t device = (uint8_t)(to_host ? migration->source_device : migration->target_device);
    uint64_t end = migration->address + migration->bytes;
    recorders_lock();
    size_t allocations = allocations_until(migration->end + clock_offset);
    EACH_RECORDER (recorder) {
        for (uint64_t address = migration->address; address < end;) {
            Range range = range_around(recorder, allocations, address);
            uint64_t bytes = Py_MIN(range.end, end) - address;
            if (range.owner)
                add_to_sum(recorder, (Fields){range.owner->address, bytes, range.owner->id,
                                              to_host ? HOST : CUDA, device});
            address += bytes;
        }
    }
    recorders_unlock();
}

static void write_sums(bool is_last)
{
    static uint64_t next_time;
    recorders_begin_event();
    bool is_due = is_last || event_time >= next_time;
    EACH_RECORDER (recorder) {
        HashTable *sums = recorder_table(recorder, &unwritten);
        if (!is_due || !sums->count)
            continue;
        next_time = event_time + WRITING_PERIOD;
        EACH_ENTRY (sum, sums) {
            if (sum->value.size && (is_last || coarse_admits(recorder, KIND_MIGRATION))) {
                for (; sum->value.size; sum->value.size -= Py_MIN(sum->value.size, SIZE_LIMIT))
                    recorder_emit(recorder, KIND_MIGRATION, sum->value);
            }
        }
        if (!coarse_check(recorder) || is_last) /* else some sums may have to wait */
            table_clear(sums);
    }
    recorders_unlock();
}

/* The first managed block turns the counters on, so programs without one get no warning. */
static void enable_counters(uint64_t Py_UNUSED(key), const Fields *block)
{
    static const CounterConfig counters[] = {{ALL_DEVICES, COUNTER_TO_DEVICE, 0, 1},
                                             {ALL_DEVICES, COUNTER_TO_HOST, 0, 1}};
    if (block->space != CUDA_UVM || atomic_exchange(&was_enabled, true))
        return;
    int error = cupti_configure_unified_memory(counters, 2);
    if (!error && !(error = cupti_enable_activity(ACTIVITY_UNIFIED_MEMORY)))
        return;
    snprintf(refusal, sizeof refusal,
             "Migrations of managed memory are not recorded: CUPTI refused (%s).",
             cupti_error_text(error));
    record_warning("migrations_unavailable", "", "%s", refusal);
}

static void remember_foreign(Fields block)
{
    if (block.space != CUDA_UVM)
        return;
    recorders_begin_event();
    EACH_RECORDER (recorder) {
        if (recorder->copies && recorder_traces(recorder, CUDA_UVM)) {
            block.id = stack_id(recorder);
            remember(recorder, 0, &block);
        }
    }
    recorders_unlock();
    enable_counters(0, &block);
}

static Listener block_listener = {
    .allocated = enable_counters, .foreign_allocated = remember_foreign, .recorded = remember};

static int start(void)
{
    was_enabled = false;
    refusal[0] = '\0';
    listener_add(&block_listener);
    return 0;
}

static void stop(void)
{
    listener_remove(&block_listener);
}

static void forget_history(void)
{
    free(history.items);
    memset(&history, 0, sizeof history);
}

static void forget_recorder(Recorder *recorder, bool Py_UNUSED(is_whole_process))
{
    bool is_needed = false;
    recorders_lock();
    history.last_found = (Range){0};
    for (size_t index = 0; index < history.count; index++) {
        Allocation *item = &history.items[index];
        if (item->recorder == recorder)
            item->recorder = NULL;
        is_needed |= item->recorder != NULL;
    }
    if (!is_needed)
        forget_history();
    recorders_unlock();
}

static void listen_if_wanted(Recorder *recorder)
{
    static const CuptiListener listener = {
        .start = start, .stop = stop, .on_activity = on_activity, .after_activities = write_sums};
    if (recorder->copies)
        cupti_listen(&listener);
}

LISTEN(.started = listen_if_wanted, .finishing = forget_recorder, .forked = forget_history)

static PyObject *migrations_refusal(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyUnicode_FromString(refusal);
}

PYTHON_FUNCTIONS({"migrations_refusal", migrations_refusal, METH_NOARGS, NULL})
