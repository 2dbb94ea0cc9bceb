/* NVML is called from C because its Python binding would run bytecode inside an allocator, where
 * a signal handler's exception would be lost. */
#include "core/coarse.h"

#include <dlfcn.h>

#include "driver.h"
#include "core/segments.h"

/* A sample takes most of a millisecond. One is due each second, and when reserves grow by 3%. */
#define SAMPLE_PERIOD SECOND
#define GROWTH_DIVISOR 32
#define MOST_PROCESSES 256

/* NVML can be slow, and the program waits for it. So samples live on an allowance: one second to
 * begin with, and then a fiftieth of the time that passes. */
#define ALLOWANCE SECOND
#define TIME_DIVISOR 50

typedef struct {
    bool known;
    char uuid[48];
    void *handle;
    uint64_t next_time;
    uint64_t next_reserved;
} Device;

typedef struct {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
} NvmlProcess;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} NvmlMemory;

static Device devices[DEVICE_COUNT];
static TableName described; /* the devices whose identity the trace has */

static struct {
    bool tried;
    uint64_t repaid; /* the time at which the allowance will be whole again */
    int (*handle_by_uuid)(const char *, void **);
    int (*processes)(void *, unsigned *, NvmlProcess *);
    int (*memory)(void *, NvmlMemory *);
} nvml;

void *driver_function(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

static bool load_nvml(void)
{
    if (!nvml.tried) {
        nvml.tried = true;
        void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
        int (*start)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;
        if (start && start() == 0) {
            nvml.handle_by_uuid = dlsym(library, "nvmlDeviceGetHandleByUUID");
            nvml.processes = dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v3");
            nvml.memory = dlsym(library, "nvmlDeviceGetMemoryInfo_v2");
        }
    }
    return nvml.handle_by_uuid && nvml.processes && nvml.memory;
}

static void identify(Device *device, int number)
{
    device->known = true;
    int (*get_device)(int *, int) = driver_function("cuDeviceGet");
    int (*get_uuid)(unsigned char *, int) = driver_function("cuDeviceGetUuid");
    int handle;
    unsigned char uuid[16];
    if (!get_device || !get_uuid || get_device(&handle, number) || get_uuid(uuid, handle))
        return;
    char *at = stpcpy(device->uuid, "GPU");
    for (int index = 0; index < 16; index++) {
        bool starts_group = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
        at += sprintf(at, starts_group ? "-%02x" : "%02x", uuid[index]);
    }
    if (!load_nvml() || nvml.handle_by_uuid(device->uuid, &device->handle))
        device->handle = NULL;
}

/* Puts the bytes in `size`, and 1 in `id` where they are the whole device's. */
static bool read_figure(const Device *device, Fields *sample)
{
    static NvmlProcess processes[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    if (!device->handle)
        return false;
    if (nvml.processes(device->handle, &count, processes) == 0) {
        for (unsigned index = 0; index < count; index++) {
            if (processes[index].pid == (unsigned)getpid() && processes[index].used != ULLONG_MAX) {
                sample->size = processes[index].used;
                return true;
            }
        }
    }
    /* In a container, NVML may list processes under their outer ids, or not at all. */
    NvmlMemory memory = {.version = sizeof memory | 2u << 24};
    if (nvml.memory(device->handle, &memory))
        return false;
    sample->size = memory.used;
    sample->id = 1;
    return true;
}

static bool read_within_allowance(const Device *device, Fields *sample)
{
    uint64_t start = monotonic_time();
    if (nvml.repaid > start + TIME_DIVISOR * ALLOWANCE) {
        RECORD_GAP("NVML was slow, so samples were left out: the driver's figures may be stale.");
        return false;
    }
    bool sampled = read_figure(device, sample);
    uint64_t spent = monotonic_time() - start;
    nvml.repaid = (nvml.repaid > start ? nvml.repaid : start) + TIME_DIVISOR * spent;
    return sampled;
}

static void take_sample(int number, bool (*read)(const Device *, Fields *))
{
    Device *device = &devices[number];
    if (!recorders)
        return;
    if (!device->known)
        identify(device, number);
    Fields sample = {.device = (uint8_t)number};
    bool sampled = read(device, &sample);
    char note[80];
    size_t length = (size_t)snprintf(note, sizeof note, "gpu=%d %s", number, device->uuid) + 1;

    recorders_begin_event();
    EACH_RECORDER (recorder) {
        if (!recorder->state.opened)
            continue;
        bool is_new;
        table_number(recorder_table(recorder, &described), (uint64_t)number + 1, &is_new);
        if (device->uuid[0] && is_new)
            recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, note, length);
        if (sampled && recorder_traces(recorder, CUDA) && coarse_admits(recorder, KIND_DRIVER))
            recorder_emit(recorder, KIND_DRIVER, sample);
    }
    recorders_unlock();

    uint64_t reserved = segments_on_device(number);
    device->next_time = event_time + SAMPLE_PERIOD;
    if (reserved > device->next_reserved)
        device->next_reserved = reserved + reserved / GROWTH_DIVISOR;
}

void driver_sample(int number)
{
    take_sample(number, read_within_allowance);
}

void driver_observe(int number)
{
    const Device *device = &devices[number];
    if (event_time >= device->next_time || segments_on_device(number) > device->next_reserved)
        driver_sample(number);
}

/* Scopes can end any number of times, so theirs count against the allowance. */
static void sample_all(Recorder *Py_UNUSED(recorder), bool is_whole_process)
{
    for (int number = 0; number < DEVICE_COUNT; number++)
        if (devices[number].known)
            take_sample(number, is_whole_process ? read_figure : read_within_allowance);
}

static void sample_soon(Recorder *Py_UNUSED(recorder))
{
    for (int number = 0; number < DEVICE_COUNT; number++)
        devices[number].next_time = devices[number].next_reserved = 0;
}

static void forget(void)
{
    memset(devices, 0, sizeof devices);
    nvml.handle_by_uuid = NULL; /* NVML, once started, does not survive a fork */
}

LISTEN(.started = sample_soon, .finishing = sample_all, .forked = forget)
