/* A copy is written twice: when it is issued, in the thread that knows the Python line, and when
 * CUPTI has timed it on the device. After a kill the first is there even if the second is not. */
#include "cupti.h"

#include "core/coarse.h"
#include "driver.h"
#include "core/stacks.h"

#define ATTRIBUTE_MEMORY_TYPE 2
#define ATTRIBUTE_IS_MANAGED 8
#define ATTRIBUTE_DEVICE 9
#define MEMORY_TYPE_HOST 1
#define MEMORY_TYPE_DEVICE 2
#define STREAM_PER_THREAD 2
#define LAUNCHES_REMEMBERED 65536
#define DURATION_LIMIT ((UINT64_C(1) << 38) - 1)

static int (*get_attributes)(unsigned count, const int *which, void **values, uint64_t address);
static int (*is_capturing)(uint64_t stream, int *status);

/* By correlation id: copies that are not timed yet, and calls whose copies CUPTI will describe. */
static TableName untimed, launched;

/* One end of a copy. */
typedef struct {
    Space space; /* HOST is pageable memory */
    uint8_t device;
} End;

void copies_find_driver(void)
{
    get_attributes = driver_function("cuPointerGetAttributes");
    is_capturing = driver_function("cuStreamIsCapturing");
}

static End end_at(uint64_t address)
{
    static const int which[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_IS_MANAGED, ATTRIBUTE_DEVICE};
    int type = 0, managed = 0, device = 0;
    get_attributes(3, which, (void *[]){&type, &managed, &device}, address);
    Space space = managed                      ? CUDA_UVM
                  : type == MEMORY_TYPE_DEVICE ? CUDA
                  : type == MEMORY_TYPE_HOST   ? CUDA_HOST_PINNED
                                               : HOST;
    return (End){space, device > 0 ? (uint8_t)device : 0};
}

static bool on_host(End end)
{
    return end.space == HOST || end.space == CUDA_HOST_PINNED;
}

/* The space is that of the host's end. The address holds the direction and the target device. */
static Fields describe(End source, End target, uint64_t size)
{
    if (on_host(source))
        return (Fields){HOST_TO_DEVICE | target.device << 2, size, 0, source.space, target.device};
    if (on_host(target))
        return (Fields){DEVICE_TO_HOST | source.device << 2, size, 0, target.space, source.device};
    Direction direction = source.device == target.device ? DEVICE_TO_DEVICE : PEER_TO_PEER;
    Space space = source.space == CUDA_UVM || target.space == CUDA_UVM ? CUDA_UVM : CUDA;
    return (Fields){direction | target.device << 2, size, 0, space, source.device};
}

static bool takes_copies(Recorder *recorder)
{
    return recorder->copies && !coarse_check(recorder);
}

static uint64_t correlation_key(uint32_t correlation)
{
    return (uint64_t)correlation + 1;
}

/* A captured copy is not made now, but each time its graph is launched. */
static bool is_captured(DriverCall call)
{
    uint64_t stream = call.api->stream ? call.arguments[call.api->stream - 1] : 0;
    if (!stream && call.api->stream && call.per_thread_stream)
        stream = STREAM_PER_THREAD;
    int status = 0;
    return stream && is_capturing(stream, &status) == 0 && status;
}

void on_copy_issued(DriverCall call)
{
    if (!get_attributes || !is_capturing)
        copies_find_driver();
    uint64_t size = call.arguments[call.api->size - 1];
    if (!size || !get_attributes || !is_capturing || is_captured(call))
        return;
    End target = end_at(call.arguments[0]), source = end_at(call.arguments[call.api->source - 1]);
    if (on_host(source) && on_host(target))
        return;
    Fields copy = describe(source, target, size);

    recorders_begin_event();
    EACH_RECORDER (recorder) {
        if (!takes_copies(recorder))
            continue;
        Fields *pending =
            table_insert(recorder_table(recorder, &untimed), correlation_key(call.correlation));
        copy.id = stack_id(recorder);
        if (pending)
            *pending = copy;
        recorder->state.used = true;
        recorder_emit(recorder, KIND_COPY, copy);
    }
    recorders_unlock();
}

void on_copies_launched(DriverCall call)
{
    recorders_begin_event();
    EACH_RECORDER (recorder) {
        if (!takes_copies(recorder))
            continue;
        Table *launches = recorder_table(recorder, &launched);
        if (launches->count == LAUNCHES_REMEMBERED) /* nothing says when a launch is done with */
            table_clear(launches);
        Fields *launch = table_insert(launches, correlation_key(call.correlation));
        if (launch)
            launch->id = stack_id(recorder);
    }
    recorders_unlock();
}

/* `kind` is a CUpti_ActivityMemoryKind. */
static End end_of_kind(uint8_t kind, uint32_t device)
{
    enum { PAGEABLE = 1, PINNED = 2, MANAGED = 5 };
    Space space = kind == PAGEABLE  ? HOST
                  : kind == PINNED  ? CUDA_HOST_PINNED
                  : kind == MANAGED ? CUDA_UVM
                                    : CUDA;
    return (End){space, (uint8_t)device};
}

void on_copy_finished(const CopyActivity *activity, uint64_t clock_offset)
{
    bool is_peer = activity->kind == ACTIVITY_PEER_COPY;
    uint64_t key = correlation_key(is_peer ? activity->peer.correlation : activity->correlation);
    End source = end_of_kind(activity->source_kind,
                             is_peer ? activity->peer.source_device : activity->device);
    End target = end_of_kind(activity->target_kind,
                             is_peer ? activity->peer.target_device : activity->device);
    bool timed = activity->start && activity->end >= activity->start;
    uint64_t duration = activity->end - activity->start, start = activity->start + clock_offset;

    recorders_begin_event();
    EACH_RECORDER (recorder) {
        Fields copy;
        if (!table_remove(recorder_table(recorder, &untimed), key, &copy)) {
            const Fields *launch = table_find(recorder_table(recorder, &launched), key);
            if (!launch || !takes_copies(recorder) || (on_host(source) && on_host(target)))
                continue;
            copy = describe(source, target, activity->bytes);
            copy.id = launch->id;
            recorder->state.used = true;
            recorder_emit(recorder, KIND_COPY, copy);
        }
        if (timed) {
            uint64_t time = start > recorder->state.origin ? start - recorder->state.origin : 0;
            copy.address |= (duration < DURATION_LIMIT ? duration : DURATION_LIMIT) << 10;
            sink_append(&recorder->sink, event_pack(KIND_COPY_TIME, time, copy));
        }
    }
    recorders_unlock();
}
