/* NVML's calls, with answers and a delay that the traced program sets through ctypes. */
#include <string.h>
#include <unistd.h>

#include "../../memtrace/_record/native/cuda/nvidia.h"

enum {
    NO_PERMISSION = 4, /* NVML_ERROR_NO_PERMISSION */
    NOT_FOUND = 6,     /* NVML_ERROR_NOT_FOUND */
};

unsigned long long process_bytes, device_bytes;
unsigned lists_this_process = 1, delay_in_microseconds, questions;
unsigned is_mig_slice, refuses, has_wide_entries;

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle)
{
    *handle = &questions;
    return strncmp(uuid, is_mig_slice ? "MIG-" : "GPU-", 4) ? NOT_FOUND : 0;
}

const char *nvmlErrorString(int error)
{
    return error == NO_PERMISSION ? "Insufficient Permissions" : "Not Found";
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, NvmlProcess *list)
{
    char *entries = (char *)list;
    questions++;
    usleep(delay_in_microseconds);
    size_t width = has_wide_entries ? sizeof(NvmlWideProcess) : sizeof(NvmlProcess);
    memset(entries, 0, 3 * width);
    *(NvmlProcess *)entries = (NvmlProcess){getpid() + 1, 300 << 20, -1, -1};
    *(NvmlProcess *)(entries + width) = (NvmlProcess){getpid() + 2, 400 << 20, -1, -1};
    *(NvmlProcess *)(entries + 2 * width) = (NvmlProcess){getpid(), process_bytes, -1, -1};
    *count = 2 + lists_this_process;
    return refuses ? NO_PERMISSION : 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, NvmlMemory *memory)
{
    memory->used = device_bytes;
    return refuses ? NO_PERMISSION : 0;
}
