#include "nvml.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/streams.h"
#include "nvidia.h"

#define MOST_PROCESSES 256
#define HIGHEST_PID (1u << 22)
#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))

static struct {
    bool tried, installed, started;
    int error;
    __typeof__(nvmlDeviceGetHandleByUUID) *handle_by_uuid;
    __typeof__(nvmlDeviceGetComputeRunningProcesses_v3) *processes;
    __typeof__(nvmlDeviceGetMemoryInfo_v2) *memory;
    __typeof__(nvmlErrorString) *error_text;
} nvml;

static void load(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (!library)
        return;
    nvml.installed = true;
    __typeof__(nvmlInit_v2) *start = FIND(nvmlInit_v2);
    nvml.error_text = FIND(nvmlErrorString);
    nvml.handle_by_uuid = FIND(nvmlDeviceGetHandleByUUID);
    nvml.memory = FIND(nvmlDeviceGetMemoryInfo_v2);
    nvml.processes = FIND(nvmlDeviceGetComputeRunningProcesses_v3);
    if (!nvml.processes) /* driver 535.98 has none */
        nvml.processes = FIND(nvmlDeviceGetComputeRunningProcesses_v2);
    bool is_complete = start && nvml.handle_by_uuid && nvml.memory && nvml.processes;
    unsigned reserved = streams_reserve(); /* NVML keeps descriptors open */
    nvml.error = is_complete ? start() : NVML_NO_FUNCTION;
    streams_release(reserved);
    nvml.started = !nvml.error;
}

bool nvml_is_installed(void)
{
    if (!nvml.tried)
        load();
    nvml.tried = true;
    return nvml.installed;
}

void *nvml_find(const char *uuid)
{
    void *handle = NULL;
    if (nvml_is_installed() && nvml.started) {
        unsigned reserved = streams_reserve();
        nvml.error = nvml.handle_by_uuid(uuid, &handle);
        streams_release(reserved);
    }
    return nvml.error ? NULL : handle;
}

static bool read_own_process(void *handle, NvmlReading *reading)
{
    static union {
        NvmlProcess narrow[MOST_PROCESSES];
        NvmlWideProcess wide[MOST_PROCESSES];
    } list;
    unsigned count = MOST_PROCESSES;
    memset(&list, 0, 2 * sizeof(NvmlWideProcess));
    if (nvml.processes(handle, &count, list.narrow))
        return false;
    /* The second entry shows the width: a wide list has its pid where a narrow one has a size. */
    bool is_wide = !list.narrow[1].pid && list.wide[1].process.pid - 1 < HIGHEST_PID;
    for (unsigned index = 0; index < count; index++) {
        const NvmlProcess *process = is_wide ? &list.wide[index].process : &list.narrow[index];
        if (process->pid == (unsigned)getpid() && process->used != ULLONG_MAX) {
            *reading = (NvmlReading){process->used, false};
            return true;
        }
    }
    return false;
}

static bool read_memory(void *handle, NvmlMemory *memory)
{
    *memory = (NvmlMemory){.version = NVML_MEMORY_VERSION};
    return !(nvml.error = nvml.memory(handle, memory));
}

bool nvml_read(void *handle, NvmlReading *reading)
{
    if (read_own_process(handle, reading))
        return true;
    /* In a container, NVML may list processes under their outer ids, or not at all. */
    NvmlMemory memory;
    bool is_read = read_memory(handle, &memory);
    *reading = (NvmlReading){memory.used, true};
    return is_read;
}

bool nvml_read_free(void *handle, uint64_t *bytes, uint64_t *total)
{
    NvmlMemory memory;
    bool is_read = read_memory(handle, &memory);
    *bytes = memory.free;
    *total = memory.free + memory.used;
    return is_read;
}

const char *nvml_error(void)
{
    return nvml.error_text ? nvml.error_text(nvml.error) : "unknown error";
}

void nvml_forget(void)
{
    if (nvml.started)
        nvml.installed = nvml.started = false;
}
