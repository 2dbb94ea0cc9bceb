/* Loads CUPTI and hands its callbacks and activity records on. */
#include "cupti.h"

#include <dlfcn.h>

#include "core/ledgers.h"
#include "cupy.h"
#include "driver.h"
#include "module.h"

#define DOMAIN_DRIVER 1
#define CALLBACK_ID_LIMIT 2048
#define FLUSH_FORCED 1
#define ERROR_TAKEN 39
#define BUFFER_BYTES (256 << 10)

/* The start of CUpti_CallbackData. */
typedef struct {
    uint32_t is_exit;
    const char *function_name;
    const uint64_t *arguments;
    const int *result;
    const char *symbol_name;
    void *context;
    uint32_t context_id;
    uint64_t *correlation_data;
    uint32_t correlation;
} CallbackData;

static struct {
    int (*Subscribe)(void **subscriber, void *callback, void *user_data);
    int (*Unsubscribe)(void *subscriber);
    int (*GetCallbackName)(int domain, uint32_t id, const char **name);
    int (*EnableCallback)(uint32_t enable, void *subscriber, int domain, uint32_t id);
    int (*GetResultString)(int result, const char **text);
    int (*GetTimestamp)(uint64_t *time);
    int (*ActivityRegisterCallbacks)(void *on_request, void *on_complete);
    int (*ActivityEnable)(int kind);
    int (*ActivityDisable)(int kind);
    int (*ActivityFlushAll)(uint32_t flags);
    int (*ActivityGetNextRecord)(uint8_t *buffer, size_t size, CopyActivity **record);
} cupti;

static void *subscriber;
static pid_t subscribed_process; /* CUPTI is of no use in a forked child */

static void on_foreign_allocated(DriverCall call)
{
    static int (*get_device)(int *);
    if (cupy_is_allocating())
        return;
    if (!get_device)
        get_device = driver_function("cuCtxGetDevice");
    int device = 0;
    if (get_device && call.api->space != CUDA_HOST_PINNED)
        get_device(&device);
    uint64_t address = *(const uint64_t *)call.arguments[0];
    uint64_t size = call.arguments[call.api->size - 1];
    if (call.api->source) /* pitched: the size above is a count of rows */
        size *= *(const size_t *)call.arguments[call.api->source - 1];
    if (address)
        record_allocation(FOREIGN, address,
                          &(Fields){address, size, 0, call.api->space, (uint8_t)device});
}

static void on_foreign_free(DriverCall call)
{
    if (call.arguments[0])
        record_free(FOREIGN, call.arguments[0]);
}

#define COPY(name, ...) {name, .before = on_copy_issued, __VA_ARGS__}
#define ALLOCATION(name, ...) {name, .after_success = on_foreign_allocated, __VA_ARGS__}

static const Api APIS[] = {
    COPY("cuMemcpy", .source = 2, .size = 3),
    COPY("cuMemcpyHtoD_v2", .source = 2, .size = 3),
    COPY("cuMemcpyDtoH_v2", .source = 2, .size = 3),
    COPY("cuMemcpyDtoD_v2", .source = 2, .size = 3),
    COPY("cuMemcpyPeer", .source = 3, .size = 5),
    COPY("cuMemcpyAsync", .source = 2, .size = 3, .stream = 4),
    COPY("cuMemcpyHtoDAsync_v2", .source = 2, .size = 3, .stream = 4),
    COPY("cuMemcpyDtoHAsync_v2", .source = 2, .size = 3, .stream = 4),
    COPY("cuMemcpyDtoDAsync_v2", .source = 2, .size = 3, .stream = 4),
    COPY("cuMemcpyPeerAsync", .source = 3, .size = 5, .stream = 6),
    ALLOCATION("cuMemAlloc_v2", .size = 2, .space = CUDA),
    ALLOCATION("cuMemAllocPitch_v2", .size = 4, .source = 2, .space = CUDA),
    ALLOCATION("cuMemAllocAsync", .size = 2, .space = CUDA),
    ALLOCATION("cuMemAllocFromPoolAsync", .size = 2, .space = CUDA),
    ALLOCATION("cuMemCreate", .size = 2, .space = CUDA),
    ALLOCATION("cuMemAllocManaged", .size = 2, .space = CUDA_UVM),
    ALLOCATION("cuMemHostAlloc", .size = 2, .space = CUDA_HOST_PINNED),
    ALLOCATION("cuMemAllocHost_v2", .size = 2, .space = CUDA_HOST_PINNED),
    {"cuMemFree_v2", .before = on_foreign_free},
    {"cuMemFreeAsync", .before = on_foreign_free},
    {"cuMemFreeHost", .before = on_foreign_free},
    {"cuMemRelease", .before = on_foreign_free},
};

/* Strided, batched and array copies, and graphs: their activity records say what was copied. */
static const Api LAUNCH = {"", .before = on_copies_launched};

static struct {
    const Api *api;
    bool per_thread_stream;
} callbacks[CALLBACK_ID_LIMIT];

/* Callback ids are looked up by name, less the ending that marks a per-thread default stream. */
static const Api *api_named(const char *name, bool *per_thread_stream)
{
    const char *ending = strstr(name, "_pt");
    size_t length = ending ? (size_t)(ending - name) : strlen(name);
    *per_thread_stream = ending != NULL;
    for (size_t index = 0; index < sizeof APIS / sizeof *APIS; index++)
        if (strlen(APIS[index].name) == length && !strncmp(APIS[index].name, name, length))
            return &APIS[index];
    bool launches = strstr(name, "cuMemcpy") == name || strstr(name, "cuGraphLaunch") == name;
    return launches ? &LAUNCH : NULL;
}

static void on_callback(void *Py_UNUSED(user_data), int domain, uint32_t id,
                        const CallbackData *data)
{
    if (domain != DOMAIN_DRIVER || id >= CALLBACK_ID_LIMIT || !callbacks[id].api || !recorders)
        return;
    const Api *api = callbacks[id].api;
    DriverCall call = {api, data->arguments, data->correlation, callbacks[id].per_thread_stream};
    if (!data->is_exit && api->before)
        api->before(call);
    else if (data->is_exit && api->after_success && *data->result == 0)
        api->after_success(call);
}

static void on_buffer_requested(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static void on_buffer_complete(void *Py_UNUSED(context), uint32_t Py_UNUSED(stream),
                               uint8_t *buffer, size_t Py_UNUSED(size), size_t filled)
{
    uint64_t cupti_time = 0;
    cupti.GetTimestamp(&cupti_time);
    uint64_t clock_offset = monotonic_time() - cupti_time;
    CopyActivity *record = NULL;
    while (filled && cupti.ActivityGetNextRecord(buffer, filled, &record) == 0)
        if (record->kind == ACTIVITY_COPY || record->kind == ACTIVITY_PEER_COPY)
            on_copy_finished(record, clock_offset);
    free(buffer);
}

static bool load(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY);
#define FIND(name) (cupti.name = dlsym(library, "cupti" #name))
    return library && FIND(Subscribe) && FIND(Unsubscribe) && FIND(GetCallbackName) &&
           FIND(EnableCallback) && FIND(GetResultString) && FIND(GetTimestamp) &&
           FIND(ActivityRegisterCallbacks) && FIND(ActivityEnable) && FIND(ActivityDisable) &&
           FIND(ActivityFlushAll) && FIND(ActivityGetNextRecord);
#undef FIND
}

static int enable(void)
{
    int result = 0;
    for (uint32_t id = 1; id < CALLBACK_ID_LIMIT && !result; id++) {
        const char *name = NULL;
        if (cupti.GetCallbackName(DOMAIN_DRIVER, id, &name) || !name)
            continue;
        callbacks[id].api = api_named(name, &callbacks[id].per_thread_stream);
        if (callbacks[id].api)
            result = cupti.EnableCallback(1, subscriber, DOMAIN_DRIVER, id);
    }
    if (!result)
        result = cupti.ActivityRegisterCallbacks(on_buffer_requested, on_buffer_complete);
    if (!result)
        result = cupti.ActivityEnable(ACTIVITY_COPY);
    if (!result)
        result = cupti.ActivityEnable(ACTIVITY_PEER_COPY);
    return result;
}

static PyObject *cupti_attach(PyObject *Py_UNUSED(module), PyObject *path)
{
    const char *name = PyBytes_AsString(path);
    if (!name)
        return NULL;
    if (subscriber)
        Py_RETURN_NONE;
    if (!load(name))
        return PyErr_Format(PyExc_FileNotFoundError, "%s", dlerror());

    int result = cupti.Subscribe(&subscriber, on_callback, NULL);
    if (!result && (result = enable()))
        cupti.Unsubscribe(subscriber);
    if (!result) {
        subscribed_process = getpid();
        copies_find_driver();
        Py_RETURN_NONE;
    }
    subscriber = NULL;
    const char *reason = "unknown error";
    cupti.GetResultString(result, &reason);
    if (result == ERROR_TAKEN)
        reason = "another profiler is using it";
    return PyErr_Format(PyExc_OSError, "%s", reason);
}

static PyObject *cupti_flush(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    if (subscriber && subscribed_process == getpid()) {
        Py_BEGIN_ALLOW_THREADS
        cupti.ActivityFlushAll(FLUSH_FORCED);
        Py_END_ALLOW_THREADS
    }
    Py_RETURN_NONE;
}

static void detach_with_last_user(Recorder *finishing, bool Py_UNUSED(is_whole_process))
{
    EACH_RECORDER (recorder)
        if (recorder != finishing && recorder->copies)
            return;
    if (subscriber && subscribed_process == getpid()) {
        cupti.ActivityDisable(ACTIVITY_COPY);
        cupti.ActivityDisable(ACTIVITY_PEER_COPY);
        cupti.Unsubscribe(subscriber);
        subscriber = NULL;
    }
}

LISTEN(.finishing = detach_with_last_user)

PYTHON_FUNCTIONS({"cupti_attach", cupti_attach, METH_O, NULL},
                 {"cupti_flush", cupti_flush, METH_NOARGS, NULL})
