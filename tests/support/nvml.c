/* NVML's calls, with answers and a delay that the traced program sets through ctypes. */
#include <string.h>
#include <unistd.h>

enum { NO_PERMISSION = 4, NOT_FOUND = 6 };

unsigned long long process_bytes, device_bytes;
unsigned lists_this_process = 1, delay_in_microseconds, questions;
unsigned is_mig_slice, refuses, has_wide_entries;

typedef struct {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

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

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, char *entries)
{
    questions++;
    usleep(delay_in_microseconds);
    size_t width = sizeof(Process) + 8 * has_wide_entries;
    memset(entries, 0, 3 * width);
    *(Process *)entries = (Process){getpid() + 1, 300 << 20, -1, -1};
    *(Process *)(entries + width) = (Process){getpid() + 2, 400 << 20, -1, -1};
    *(Process *)(entries + 2 * width) = (Process){getpid(), process_bytes, -1, -1};
    *count = 2 + lists_this_process;
    return refuses ? NO_PERMISSION : 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, Memory *memory)
{
    memory->used = device_bytes;
    return refuses ? NO_PERMISSION : 0;
}
