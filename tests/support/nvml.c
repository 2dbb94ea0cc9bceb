/* NVML's calls, with answers and a delay that the traced program sets through ctypes. */
#include <unistd.h>

unsigned long long process_bytes, device_bytes;
unsigned lists_this_process = 1, delay_in_microseconds, questions;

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
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, Process *processes)
{
    questions++;
    usleep(delay_in_microseconds);
    processes[0] = (Process){getpid() + 1, 12345};
    processes[1] = (Process){getpid(), process_bytes};
    *count = 1 + lists_this_process;
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, Memory *memory)
{
    memory->used = device_bytes;
    return 0;
}
